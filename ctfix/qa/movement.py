"""Whether the sample moved, sideways or along the axis."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ctfix.compute.blocks import read_in_place
from ctfix.compute.spans import spread
from ctfix.data import Projections
from ctfix.geometry.angles import angular_gaps, closes_circle

RUN = 5  # views that must agree on each side of a jump, so that one bad frame is no jump
EXPLAINED = 0.6  # the share of a view's mismatch that a shift must remove
AXIAL_VIEWS, FEWEST_ROWS = 96, 32  # whole views to read, and rows needed, for axial movement
MOST_ANGLE_ERROR = math.radians(30)  # a mismatch that this explains is no movement


def measure_movement(scan: Projections, sinogram: np.ndarray) -> float | None:
    """The largest jump of the sample's shadow, in pixels.

    Each view follows from its neighbours; after a jump it does so only when shifted. A full turn
    also ends where it began, so there a slow creep shows as a jump from the last view to the first.
    """
    geometry = scan.geometry
    angles, views = np.unique(geometry.angles_rad - geometry.angles_rad.min(), return_index=True)
    if len(views) < 8 * RUN:
        return None
    # The later turns of a long scan may hold a jump too.
    jump = _largest_jump(sinogram[views], angles, None) if angles[-1] > 1.1 * math.tau else 0.0
    is_in_first_turn = angles < math.tau - np.median(np.diff(angles)) / 2
    angles, views = angles[is_in_first_turn], views[is_in_first_turn]
    if len(views) < 4 * RUN:
        return jump
    period = math.tau if closes_circle(angles) else None
    jump = max(jump, _largest_jump(sinogram[views], angles, period))
    if geometry.rows < FEWEST_ROWS:
        return jump
    if geometry.beam == "parallel" and not period and not len(angular_gaps(angles, math.pi)):
        # Mirroring leaves each row's mean as it is, so half a turn ends where it began.
        period, is_in_half = math.pi, angles < math.pi - np.median(np.diff(angles)) / 2
        angles, views = angles[is_in_half], views[is_in_half]
    chosen = spread(len(views), AXIAL_VIEWS)
    frames = (read_in_place(scan.data, np.s_[view : view + 1])[0] for view in views[chosen])
    row_means = np.array([frame.mean(1).tolist() for frame in frames], np.float32)
    return max(jump, _largest_jump(row_means, angles[chosen], period))


def _largest_jump(shadows: np.ndarray, angles: np.ndarray, period: float | None) -> float:
    """The largest lasting shift in ``[view, pixel]``, sorted by angles that may have a period."""
    last = len(shadows) - 1
    if period:
        shadows = np.concatenate([shadows, shadows[: 2 * RUN]])
        angles = np.append(angles, angles[: 2 * RUN] + period)
    # Gradients are compared, since they do not change when the source dims.
    width = shadows.shape[1]
    slopes = ndimage.gaussian_filter1d(shadows, max(2, width / 50), order=1, mode="nearest")
    steps = np.diff(angles).astype(np.float32)[:, None]
    rates = np.diff(slopes, axis=0) / steps
    usual_rates = ndimage.median_filter(rates, (RUN, 1), mode="mirror")
    expected = slopes[:-1] + steps * usual_rates
    # A flat wall that passes edge-on changes the shadow quickly too, but over several views.
    change = np.square(rates).sum(1)
    is_sudden = change > 2 * ndimage.rank_filter(change, -3, 2 * RUN - 1, mode="mirror")
    shifts = np.zeros(len(slopes))
    for view in np.flatnonzero(is_sudden):
        # A whole turn's creep, or a helix's rise, can be far larger than a jump.
        reaches = (width // 10, width // 3) if view == last else (width // 10,)
        pair = expected[view], slopes[view + 1], usual_rates[view]
        shifts[view + 1] = max((_find_shift(*pair, max(reach, 2)) for reach in reaches), key=abs)
    positions = np.median(sliding_window_view(np.cumsum(shifts), RUN), axis=1)
    return float(np.abs(positions[RUN:] - positions[:-RUN]).max(initial=0))


def _find_shift(expected: np.ndarray, actual: np.ndarray, rate: np.ndarray, reach: int) -> float:
    """By how many pixels, up to ``reach``, ``actual`` is shifted; 0 if it differs in another way.

    One other way is a wrong angle, which changes the shadow in proportion to its ``rate``.
    """
    shifted = sliding_window_view(actual, len(actual) - 2 * reach)
    errors = np.square(shifted - expected[reach:-reach]).sum(1)
    best = int(errors[1:-1].argmin()) + 1
    gap, rate = (actual - expected)[reach:-reach], rate[reach:-reach]
    angle = np.clip(gap @ rate / (rate @ rate + 1e-30), -MOST_ANGLE_ERROR, MOST_ANGLE_ERROR)
    if np.square(gap - angle * rate).sum() < errors[best] + 0.05 * errors[reach]:
        return 0
    # The second bound keeps noise from matching by chance where the shadow has no features.
    if not errors[best] < (1 - EXPLAINED) * min(errors[reach], np.square(shifted[best]).sum() / 2):
        return 0
    # The vertex of a parabola through three errors gives the fraction of a pixel.
    before, least, after = errors[best - 1 : best + 2]
    curvature = max(before - 2 * least + after, abs(before - after) / 2)
    return float(best - reach + (before - after) / (2 * curvature)) if curvature else best - reach
