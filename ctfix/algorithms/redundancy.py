"""Redundancy weights: what each ray counts for, so that every line through the field counts once.

The arithmetic on whole arrays uses operators alone, so it serves NumPy and PyTorch alike.
"""

import math
from collections.abc import Callable

import numpy as np

from ctfix.compute.blocks import Array
from ctfix.geometry import CircularGeometry
from ctfix.geometry.angles import angular_gaps

Place = Callable[[np.ndarray], Array]  # makes a float32 array where the work is done

SAME_ANGLE = 0.1  # of the mean step
SHORT_SCAN_TAPER_RAD = math.radians(30)
GAP_TAPER_RAD = math.radians(15)


def redundancy_weights(geometry: CircularGeometry, place: Place) -> Array:
    """Each ray's weight in radians, ``[view, column]``. A column's weights add up to about pi."""
    left, right = geometry.added_columns
    measured = geometry.widened(-left, -right)
    if measured.is_offset_detector:
        return _offset_detector(geometry, *measured.reach_columns, place)
    if geometry.beam == "parallel" or measured.is_full_turn:
        period = math.tau if measured.is_full_turn else math.pi
        _, steps = _angular_steps(geometry.angles_rad, period)
        return place(steps * math.pi / steps.sum())[:, None] * place(np.ones(geometry.columns))
    return _short_scan(geometry, place)


def _angular_steps(
    angles_rad: np.ndarray, period: float, is_bridged: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each view's angle from the start of the arc, and the angular step that it stands for.

    Views at the same angle share one step. The arc starts after the widest gap. If that gap is
    too wide to be a step, it is given to the views beside it only if it ``is_bridged``.
    """
    order = np.argsort(angles_rad % period)
    around = angles_rad[order] % period
    gaps = np.diff(around, prepend=around[-1] - period)  # each before its view
    order, gaps = (np.roll(array, -gaps.argmax()) for array in (order, gaps))
    group = np.cumsum(gaps > SAME_ANGLE * period / len(gaps)) - 1
    usual = (period - gaps[0]) / group[-1] if group[-1] else period
    if not is_bridged and gaps[0] > max(3 * usual, math.radians(5)):
        gaps[0] = usual
    steps = np.bincount(group, (gaps + np.roll(gaps, -1)) / 2) / np.bincount(group)
    back = np.argsort(order)
    return (np.cumsum(gaps) - gaps[0] / 2)[back], steps[group][back]


def _offset_detector(geometry: CircularGeometry, left: float, right: float, place: Place) -> Array:
    """Half-fan weights. Missing views are made up for by opposite ones, or else by neighbours."""
    _, steps = _angular_steps(geometry.angles_rad, math.tau, is_bridged=True)
    taper = place(_offset_taper(geometry, left, right))
    if geometry.is_full_turn:
        return place(steps)[:, None] * taper
    gaps = angular_gaps(geometry.angles_rad).tolist()

    def in_gap(angle: Array) -> Array | float:
        """1 in a gap, falling to 0 away from it."""
        clear: Array | float = 1
        for start, width in gaps:
            apart = abs((angle - start - width / 2 + math.pi) % math.tau - math.pi)
            clear = clear * _smooth_step((apart - width / 2) / GAP_TAPER_RAD)
        return 1 - clear

    columns = np.arange(geometry.columns)
    own = place(geometry.angles_rad % math.tau)[:, None]
    near = in_gap(own)
    opposite = in_gap(own + math.pi - 2 * place(geometry.fan_angle_rad(columns)))
    inside = 1 - np.abs(columns - geometry.axis_column) / max(min(left, right), 0.5)
    shared = _smooth_step(place(3 * inside))
    # Where both sides see a line, a ray beside a gap hands its weight to the opposite ray.
    handed = (1 - taper) * opposite * (1 - near) - taper * near * (1 - opposite)
    return place(steps)[:, None] * (taper + shared * handed)


def _smooth_step(position: Array) -> Array:
    inside = position.clip(0, 1)
    return inside * inside * (3 - 2 * inside)


def _offset_taper(geometry: CircularGeometry, left: float, right: float) -> np.ndarray:
    """Rises from 0 to 1 across the columns that see each line twice (Wang, Med. Phys. 29, 2002)."""
    towards_long_side = (np.arange(geometry.columns) - geometry.axis_column) * np.sign(right - left)
    overlap = max(min(left, right), 0.5)
    return (1 + np.sin(np.pi / 2 * np.clip(towards_long_side / overlap, -1, 1))) / 2


def _short_scan(geometry: CircularGeometry, place: Place) -> Array:
    """Parker-like short-scan weights for any arc (Noo et al., Phys. Med. Biol. 47, 2002)."""
    angles, steps = _angular_steps(geometry.angles_rad, math.tau)
    arc = float(angles.max() + angles.min())

    def window(angle: Array) -> Array:
        from_middle: Array = abs(angle - arc / 2)  # type: ignore[assignment]
        return _smooth_step((arc / 2 - from_middle) / SHORT_SCAN_TAPER_RAD)

    own = place(angles)[:, None]
    fan = place(geometry.fan_angle_rad(np.arange(geometry.columns)))
    opposite = (own + math.pi - 2 * fan) % math.tau
    weights = place(steps)[:, None] * window(own) / (window(own) + window(opposite) + 1e-30)
    # Where the arc is too short, the rays that were measured stand in for those that were not.
    return weights * (math.pi / weights.sum(0))
