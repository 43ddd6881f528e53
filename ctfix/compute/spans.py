"""Splitting and sampling a count of views, rows or slices."""

import numpy as np


def split(count: int, step: int) -> list[slice]:
    """Consecutive slices of at most ``step`` items."""
    return pieces_of(slice(0, count), step)


def pieces_of(span: slice, step: int) -> list[slice]:
    step = max(step, 1)
    starts = range(span.start, span.stop, step)
    return [slice(start, min(start + step, span.stop)) for start in starts]


def spread(count: int, most: int) -> np.ndarray:
    """Up to ``most`` indices below ``count``, evenly apart."""
    taken = min(count, most)
    return (np.arange(taken) * count + count // 2) // taken
