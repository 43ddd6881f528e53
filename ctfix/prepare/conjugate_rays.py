"""Conjugate rays: the same line measured from both sides, mirrored about the rotation axis."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctfix.geometry.angles import WIDEST_GAP_RAD, closes_circle

_FEWEST_VIEWS = 7  # with fewer, a gap of a few steps may be half the circle
# Half a turn less this much still has ends that can be extrapolated to meet.
_LARGEST_SHORTFALL_RAD = math.radians(6)
# Each end is extrapolated from the views in which the field's edge moves a few columns,
_END_COLUMNS = 3
# but from no less than this angle, and for coarse columns from no more than these.
_SHORTEST_END_RAD, _LONGEST_END_RAD, _END_VIEWS = math.radians(1.2), math.radians(12), 16


@dataclass(frozen=True)
class Orbit:
    """A scan's distinct views in order around the circle, starting after its largest gap."""

    views: np.ndarray
    angles: np.ndarray  # in radians, rising from 0
    is_closed: bool  # whether they go all the way round

    @classmethod
    def of(cls, angles_rad: np.ndarray) -> Self:
        around, views = np.unique(np.round(angles_rad % math.tau, 7), return_index=True)
        gaps = np.diff(around, append=around[0] + math.tau)
        first = int(gaps.argmax() + 1) % len(views)
        angles = (np.roll(around, -first) - around[first]) % math.tau
        return cls(np.roll(views, -first), angles, closes_circle(angles_rad))

    @property
    def overlap(self) -> float:
        """How far the scan goes beyond half a turn."""
        return math.pi if self.is_closed else float(self.angles[-1]) - math.pi

    @property
    def is_nearly_closed(self) -> bool:
        return self.overlap >= math.pi - WIDEST_GAP_RAD

    @property
    def has_opposites(self) -> bool:
        if len(self.views) < _FEWEST_VIEWS:
            return False
        return -self.overlap < max(_LARGEST_SHORTFALL_RAD, 1.5 * np.diff(self.angles).min())

    def paired(self, fan_rad: float, most: int) -> Self:
        """Up to ``most`` of the views that hold conjugate rays, in a fan of that full angle."""
        reach = max(self.overlap, 0) + fan_rad + _SHORTEST_END_RAD
        is_near_end = (self.angles <= reach) | (self.angles >= self.angles[-1] - reach)
        is_near_end[:_END_VIEWS] = is_near_end[-_END_VIEWS:] = True
        near = np.flatnonzero(is_near_end)
        # Around a closed orbit, an even number of steps puts each view opposite another.
        last = len(near) if self.is_closed else len(near) - 1
        places = np.linspace(0, last, min(most, len(near)), endpoint=not self.is_closed)
        chosen = near[(places + 0.499).astype(int)]
        return type(self)(self.views[chosen], self.angles[chosen], self.is_closed)


@dataclass(frozen=True)
class ConjugatePairs:
    """Parallel projections ``[pair, row, column]`` that mirror each other about the axis."""

    front: np.ndarray
    back: np.ndarray
    front_seen: np.ndarray  # [pair, 1, column]: whether the scan holds that ray
    back_seen: np.ndarray


def conjugate_pairs(
    images: np.ndarray, orbit: Orbit, fan_angles: np.ndarray, most: int
) -> ConjugatePairs:
    """Rebin the orbit's ``images`` to up to ``most`` pairs of parallel views half a turn apart."""
    angles, overlap = orbit.angles, orbit.overlap
    if orbit.is_closed:
        images = np.concatenate([images, images[:1]])
        angles = np.append(angles, math.tau)
    elif overlap < _SHORTEST_END_RAD:
        # Carry both ends on until they meet.
        beyond = max(-overlap, 0) / 2 + 1e-6
        before = _extrapolated(images, angles, -beyond)
        after = _extrapolated(images[::-1], angles[::-1], angles[-1] + beyond)
        images = np.concatenate([before, images, after])
        angles = np.concatenate([[-beyond], angles, [angles[-1] + beyond]])
    # A ray and its opposite lie on either side of the axis, so their fan angles cancel.
    reach = 0 if orbit.is_closed else np.abs(fan_angles).max()
    low, high = angles[0] - reach, angles[-1] - math.pi + reach
    step = float(np.median(np.diff(orbit.angles)))
    count = int(np.clip((high - low) / step, 1, most))
    directions = low + (np.arange(count) + 0.5) * (high - low) / count

    def rebinned(turned: float) -> tuple[np.ndarray, np.ndarray]:
        wanted = directions[:, None] + turned + fan_angles
        wanted = wanted % math.tau if orbit.is_closed else wanted
        place = np.interp(wanted, angles, np.arange(len(angles)))
        index = np.minimum(place.astype(int), len(angles) - 2)[:, None]
        first, second = (np.take_along_axis(images, index + i, axis=0) for i in (0, 1))
        share = (place[:, None] - index).astype(np.float32)
        is_seen = (wanted >= angles[0]) & (wanted <= angles[-1])
        return first + share * (second - first), is_seen[:, None]

    (front, front_seen), (back, back_seen) = rebinned(0), rebinned(math.pi)
    return ConjugatePairs(front, back, front_seen, back_seen)


def _extrapolated(images: np.ndarray, angles: np.ndarray, angle: float) -> np.ndarray:
    """Extrapolate the first few images linearly to ``angle``."""
    span = np.clip(2 * _END_COLUMNS / images.shape[2], _SHORTEST_END_RAD, _LONGEST_END_RAD)
    count = max(2, np.count_nonzero(np.abs(angles - angles[0]) <= span))
    weights = np.linalg.pinv(np.vander(angles[:count] - angle, 2))[1]
    return np.tensordot(weights.astype(np.float32), images[:count], 1)[None]
