"""Signs that a row's narrow, steady detail is the sample. Masks are ``[row, column]``.

``limit`` is the size that the row's usual stripes and noise do not reach.
"""

import numpy as np

from ctfix.prepare.filters import correlate, max_at_distances, max_opposite, running_max
from ctfix.prepare.rings.sectors import SectorStatistics

MARGIN = 3  # columns beside a feature's peak that belong to it
# A thin wall's peak depends on where the pixels sample it, so its mirror image may be this weak.
WEAKEST_MIRROR = 0.15
# Responds to a step between three columns to the left and to the right, but not to a slope.
_STEP = (0.5, *(0,) * 5, -1.5, *(0,) * 5, 1.5, *(0,) * 5, -0.5)
# A crack's step is at least this share of its peak, and correlates this well over the sectors.
TAIL_SHARE, TAIL_CORRELATION = 0.3, 0.85
UNUSUAL_SWING = 4  # times the sectors' usual scatter; noise alone makes 0.9


def has_mirror_image(
    stats: SectorStatistics, edge: np.ndarray, axis: float, limit: np.ndarray
) -> np.ndarray:
    """Mask of peaks that show on both sides of the axis, as only centred features do."""
    value, strength = stats.median, np.abs(stats.median)
    opposite = np.where(value > 0, max_opposite(value, axis), max_opposite(-value, axis))
    # With nothing opposite to compare, what is real shows by an edge or by peaks nearby.
    nearby = np.maximum(3 * edge, max_at_distances(strength, (3, 4, 5)))
    opposite = np.where(np.isnan(opposite), nearby, opposite)
    is_peak = (strength > limit) & (opposite > np.maximum(limit / 2, WEAKEST_MIRROR * strength))
    return running_max(is_peak, MARGIN)


def has_tail(broad: np.ndarray, detail: np.ndarray, axis: float, limit: np.ndarray) -> np.ndarray:
    """Mask of peaks that trail off towards the axis, as a circular crack's projection does."""
    step = correlate(broad, np.array(_STEP))
    peak, tail, both = (np.mean(x, axis=0) for x in (detail**2, step**2, detail * step))
    both *= np.sign(axis - np.arange(broad.shape[2]))
    is_strong = (peak > np.maximum(limit**2, running_max(peak, MARGIN) / 2)) & (tail > limit**2 / 2)
    least = np.maximum(TAIL_SHARE * peak, TAIL_CORRELATION * np.sqrt(peak) * np.sqrt(tail))
    return running_max(is_strong & (both > least), MARGIN)


def is_intermittent(stats: SectorStatistics, limit: np.ndarray) -> np.ndarray:
    """Mask of columns whose detail shows in some sectors only, as a crack along an arc does.

    Stripes cancel between sectors, so this shows cracks too faint for the other signs. A strong
    stripe drifts and depends on the brightness, and is not meant.
    """
    strength = np.abs(stats.median)
    is_unusual = stats.swing > np.maximum(UNUSUAL_SWING * stats.usual_scatter, strength / 2)
    return running_max(is_unusual & (strength < 2 * limit), MARGIN - 1)
