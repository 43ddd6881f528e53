"""Profiles, ``[sector, row, column]``: the mean of the views in each sector of the orbit."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.prepare.filters import correlated, median_of_nine

SECTORS = 12
# In scatters: by how much noise alone may make the weakest sectors fall short of the median.
ALLOWANCE = 1.5


@dataclass(frozen=True)
class SectorStatistics:
    """What the sectors share, ``[row, column]``. The sample's own detail moves on."""

    median: np.ndarray
    error: np.ndarray  # of the median, one standard error
    lasting: np.ndarray  # as much of the median as every sector shows
    swing: np.ndarray  # from the fourth lowest sector to the fourth highest
    usual_scatter: np.ndarray  # of the sectors about their median, in the columns nearby

    @classmethod
    def of(cls, details: np.ndarray, least_error: np.ndarray | float = 0.0) -> Self:
        order = ranked(details)
        median = _middle(order)
        scatter = ranked(np.abs(details - median))[-3]
        pooled = np.sqrt(correlated(scatter**2, np.full(3, 1 / 3)))
        error = 1.1 * np.maximum(pooled, 0.8 * scatter) / math.sqrt(SECTORS) + least_error
        usual = np.abs(median_of_nine(scatter, stride=3)) + least_error
        lowest = order[:2].mean(axis=0) + ALLOWANCE * usual
        highest = order[-2:].mean(axis=0) - ALLOWANCE * usual
        lasting = np.clip(median, np.minimum(highest, 0), np.maximum(lowest, 0))
        return cls(median, error, lasting, order[-4] - order[3], usual)

    @property
    def trusted(self) -> np.ndarray:
        """The lasting part, shrunk towards zero where it is mostly noise."""
        power = self.lasting**2
        return self.lasting * (power / (power + self.error**2 + 1e-30))


def sectors_of(angles_rad: np.ndarray) -> list[np.ndarray]:
    """The views of each sector, in order along the arc."""
    turned = angles_rad % math.tau
    order = np.argsort(turned)
    gaps = np.diff(turned[order], prepend=turned.max() - math.tau)
    first = gaps.argmax() if gaps.max() > math.tau / SECTORS else 0
    return np.array_split(np.roll(order, -first), SECTORS)


def sector_median(profiles: np.ndarray) -> np.ndarray:
    return _middle(ranked(profiles))


def _middle(order: np.ndarray) -> np.ndarray:
    return (order[SECTORS // 2 - 1] + order[SECTORS // 2]) / 2


@partial(compiled, fastmath=True)
def ranked(profiles: np.ndarray) -> np.ndarray:
    """Sorted along the sectors, by exchanges of whole lines, which vectorise."""
    order = profiles.copy()
    for row in range(order.shape[1]):
        for unsorted in range(len(order) - 1, 0, -1):
            for sector in range(unsorted):
                low, high = order[sector, row], order[sector + 1, row]
                for column in range(len(low)):
                    one, other = low[column], high[column]
                    low[column], high[column] = min(one, other), max(one, other)
    return order
