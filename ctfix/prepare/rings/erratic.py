"""Columns that do not follow their neighbours from view to view: stuck, or not linear."""

import numpy as np

from ctfix.compute.blocks import Array
from ctfix.compute.spans import spread
from ctfix.geometry import CircularGeometry
from ctfix.prepare import pixels
from ctfix.prepare.filters import curvature, largest_at, largest_opposite, widened
from ctfix.prepare.rings.sectors import SECTORS, ranked, sector_median

VIEWS_PER_SECTOR = 16
FACTOR = 3  # over the columns nearby, the mirror image, and what the sample explains
PEAK_SHARE = 0.75  # a faulty column bends its two neighbours half as much as itself


def erratic_columns(
    block: Array,
    sectors: list[np.ndarray],
    profiles: np.ndarray,
    geometry: CircularGeometry,
    sample_jitter: np.ndarray,
) -> np.ndarray:
    """A mask ``[row, column]`` for the block ``[view, row, column]``."""
    steady_bend, taken = sector_median(curvature(profiles)), len(sectors[-1])
    views = np.stack([each[spread(taken, VIEWS_PER_SECTOR)] for each in sectors])
    jitters = pixels.jitters(block, views, steady_bend)
    sectors_apart = np.count_nonzero(jitters > FACTOR * largest_at(jitters, (3, 4)), axis=0)
    order = ranked(jitters)

    def is_erratic(sector_count: int, unmirrored: float) -> np.ndarray:
        jitter = order[-sector_count]
        echo = np.nan_to_num(largest_opposite(jitter, geometry.axis_column), nan=unmirrored)
        is_peak = (sectors_apart >= sector_count) & (jitter > PEAK_SHARE * widened(jitter, 1))
        return is_peak & (jitter > FACTOR * np.maximum(echo, sample_jitter))

    # In a full turn all that is real comes by the mirror image too, so a brief fault is plain.
    return is_erratic(SECTORS // 2, 0) | (geometry.is_full_turn and is_erratic(2, np.inf))
