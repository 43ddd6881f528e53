"""Sectors of the orbit. *Profiles*, ``[sector, row, column]``, are the mean view of each."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.prepare.filters import correlate, median_of_nine

SECTORS = 12
# By this many times their usual scatter, noise may make the weakest sectors fall below the median.
ALLOWANCE = 1.5


@dataclass(frozen=True)
class SectorStatistics:
    """Each pixel's narrow detail over the sectors. A stripe persists, while the sample moves on."""

    median: np.ndarray  # [row, column], as are all
    error: np.ndarray  # of the median, one standard error
    persistent: np.ndarray  # as much of the median as every sector shows
    swing: np.ndarray  # from the fourth lowest sector to the fourth highest
    usual_scatter: np.ndarray  # of the sectors about their median, in the columns nearby

    @classmethod
    def of(cls, details: np.ndarray, least_error: np.ndarray | float = 0.0) -> Self:
        order = sort_sectors(details)
        median = _middle(order)
        scatter = sort_sectors(np.abs(details - median))[-3]
        pooled = np.sqrt(correlate(scatter**2, np.full(3, 1 / 3)))
        error = 1.1 * np.maximum(pooled, 0.8 * scatter) / math.sqrt(SECTORS) + least_error
        usual = np.abs(median_of_nine(scatter, stride=3)) + least_error
        lowest = order[:2].mean(axis=0) + ALLOWANCE * usual
        highest = order[-2:].mean(axis=0) - ALLOWANCE * usual
        persistent = np.clip(median, np.minimum(highest, 0), np.maximum(lowest, 0))
        return cls(median, error, persistent, order[-4] - order[3], usual)

    @property
    def shrunk(self) -> np.ndarray:
        """The persistent part, shrunk towards zero where it is mostly noise."""
        power = self.persistent**2
        return self.persistent * (power / (power + self.error**2 + 1e-30))


def split_into_sectors(angles_rad: np.ndarray) -> list[np.ndarray]:
    """The views of each sector, in order along the arc."""
    turned = angles_rad % math.tau
    order = np.argsort(turned)
    gaps = np.diff(turned[order], prepend=turned.max() - math.tau)
    first = gaps.argmax() if gaps.max() > math.tau / SECTORS else 0
    return np.array_split(np.roll(order, -first), SECTORS)


def sector_median(profiles: np.ndarray) -> np.ndarray:
    return _middle(sort_sectors(profiles))


def _middle(order: np.ndarray) -> np.ndarray:
    return (order[SECTORS // 2 - 1] + order[SECTORS // 2]) / 2


@partial(compiled, fastmath=True)
def sort_sectors(profiles: np.ndarray) -> np.ndarray:
    """As ``np.sort(profiles, axis=0)``, but 1.8 times as fast: it swaps whole rows at a time."""
    order = profiles.copy()
    for row in range(order.shape[1]):
        for unsorted in range(len(order) - 1, 0, -1):
            for sector in range(unsorted):
                low, high = order[sector, row], order[sector + 1, row]
                for column in range(len(low)):
                    one, other = low[column], high[column]
                    low[column], high[column] = min(one, other), max(one, other)
    return order
