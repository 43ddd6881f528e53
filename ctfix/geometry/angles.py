"""View angles in any order: in sequence, wrapped, interlaced or by the golden ratio."""

import math

import numpy as np

# A stage that moves further than this between two views is not sweeping through them in order.
LARGEST_SEQUENTIAL_STEP_DEG = 45.0
MOST_ARC_DEG = 3600  # a longer sweep interlaces its views, and is taken as one turn
WIDEST_GAP_RAD = math.radians(45)  # a turn with a gap up to this wide was meant to be a full one


def unwrapped_deg(angles_deg: np.ndarray) -> np.ndarray:
    """The same directions as one unbroken range, with the first angle unchanged.

    A sequential scan keeps its count of turns. Views in any other order are placed within one
    turn, which starts after the widest gap between them.
    """
    turned = np.unwrap(angles_deg, period=360)
    largest_step = np.abs(np.diff(turned)).max(initial=0)
    if (
        largest_step <= LARGEST_SEQUENTIAL_STEP_DEG
        and np.ptp(turned) + largest_step < MOST_ARC_DEG + 1e-7
    ):
        return turned
    around = np.sort(angles_deg % 360)
    lowest = around[np.diff(around, prepend=around[-1] - 360).argmax()]
    placed = (angles_deg % 360 - lowest) % 360
    return placed - placed[0] + angles_deg[0]


def mean_step_deg(angles_deg: np.ndarray) -> float:
    """The mean distance between neighbouring angles; repeated angles count once."""
    distinct = np.unique(unwrapped_deg(angles_deg).round(6))
    return float(np.ptp(distinct)) / max(len(distinct) - 1, 1)


def arc_deg(angles_deg: np.ndarray) -> float:
    """The range that the views cover plus one step; negative for a scan that counts down."""
    turned = unwrapped_deg(angles_deg)
    steps = np.diff(turned)
    is_descending = np.sum(steps < 0) > 3 * np.sum(steps > 0)
    arc = round(float(np.ptp(turned)) + mean_step_deg(angles_deg), 6)
    return -arc if is_descending else arc


def angular_gaps(angles_rad: np.ndarray, period: float = math.tau) -> np.ndarray:
    """Find where views are more than a few steps apart: ``[gap, (start, width)]``, widest first."""
    around = np.unique(np.round(angles_rad % period, 7))
    widths = np.diff(around, append=around[0] + period)
    order = np.argsort(-widths, kind="stable")
    # The median is weighted by width, so that views repeated at nearly one angle do not lower it.
    others = widths[order[1:]]
    usual = others[np.searchsorted(np.cumsum(others), others.sum() / 2)] if others.size else 0
    usual = min(usual, 4 * period / len(around))
    gaps = order[widths[order] > max(3 * usual, math.radians(5)) + 1e-6]
    return np.stack([around[gaps], widths[gaps]], axis=1)


def closes_circle(angles_rad: np.ndarray) -> bool:
    """Whether the views cover a full turn, with no gap beyond a few steps."""
    return not len(angular_gaps(angles_rad))


def nearly_closes_circle(angles_rad: np.ndarray) -> bool:
    """Whether the views cover a full turn, though some may be missing."""
    return bool((angular_gaps(angles_rad)[:, 1] <= WIDEST_GAP_RAD).all())
