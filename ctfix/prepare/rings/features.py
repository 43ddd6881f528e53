"""Signs that a row's narrow, steady detail is the sample. Masks are ``[row, column]``.

``limit`` is the size that the row's usual stripes and noise do not reach.
"""

import numpy as np

from ctfix.prepare.filters import correlated, largest_at, largest_opposite, widened
from ctfix.prepare.rings.sectors import SectorStatistics

MARGIN = 3  # columns beside a feature's peak that belong to it
# A thin wall's peak depends on where the pixels sample it, so its mirror image may be this weak.
WEAKEST_ECHO = 0.15
# Responds to a step between three columns to the left and to the right, but not to a slope.
_STEP = (0.5, *(0,) * 5, -1.5, *(0,) * 5, 1.5, *(0,) * 5, -0.5)
# A crack's step is at least this share of its peak, and correlates this well over the sectors.
TAIL_SHARE, TAIL_CORRELATION = 0.3, 0.85
UNUSUAL_SWING = 4  # scatters; noise alone makes 0.9


def has_mirror_image(
    steady: SectorStatistics, edge: np.ndarray, axis: float, limit: np.ndarray
) -> np.ndarray:
    """What is centred shows on both sides of the axis. A detector's fault does not."""
    value, strength = steady.median, np.abs(steady.median)
    echo = np.where(value > 0, largest_opposite(value, axis), largest_opposite(-value, axis))
    # With nothing opposite to compare, what is real shows by an edge or by having company.
    echo = np.where(np.isnan(echo), np.maximum(3 * edge, largest_at(strength, (3, 4, 5))), echo)
    is_peak = (strength > limit) & (echo > np.maximum(limit / 2, WEAKEST_ECHO * strength))
    return widened(is_peak, MARGIN)


def has_tail(broad: np.ndarray, detail: np.ndarray, axis: float, limit: np.ndarray) -> np.ndarray:
    """Rays just inside a real ring or arc still cross it, so its peak trails towards the axis."""
    step = correlated(broad, np.array(_STEP))
    peak, tail, both = (np.mean(x, axis=0) for x in (detail**2, step**2, detail * step))
    both *= np.sign(axis - np.arange(broad.shape[2]))
    is_strong = (peak > np.maximum(limit**2, widened(peak, MARGIN) / 2)) & (tail > limit**2 / 2)
    least = np.maximum(TAIL_SHARE * peak, TAIL_CORRELATION * np.sqrt(peak) * np.sqrt(tail))
    return widened(is_strong & (both > least), MARGIN)


def comes_and_goes(steady: SectorStatistics, limit: np.ndarray) -> np.ndarray:
    """A crack that follows the sample's curve stays at one column, but not in every sector.

    Stripes cancel between sectors, so this shows cracks too faint for the other signs. A strong
    stripe drifts and depends on the brightness, and is not meant.
    """
    strength = np.abs(steady.median)
    is_unusual = steady.swing > np.maximum(UNUSUAL_SWING * steady.usual_scatter, strength / 2)
    return widened(is_unusual & (strength < 2 * limit), MARGIN - 1)
