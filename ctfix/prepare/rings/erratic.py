"""Erratic columns, which do not follow their neighbours from view to view: stuck or non-linear."""

import numpy as np

from ctfix.compute.blocks import Array
from ctfix.compute.spans import spread
from ctfix.geometry import CircularGeometry
from ctfix.prepare import pixels
from ctfix.prepare.filters import curvature, max_at_distances, max_opposite, running_max
from ctfix.prepare.rings.sectors import SECTORS, sector_median, sort_sectors

VIEWS_PER_SECTOR = 16
FACTOR = 3  # over the columns nearby, the mirror image, and what the sample explains
PEAK_SHARE = 0.75  # a faulty column bends its two neighbours half as much as itself


def find_erratic_columns(
    block: Array,
    sectors: list[np.ndarray],
    profiles: np.ndarray,
    geometry: CircularGeometry,
    sample_jitter: np.ndarray,
) -> np.ndarray:
    """Mask ``[row, column]`` of the pixels whose jitter far exceeds what the sample explains.

    Jitter is how much a pixel's difference from its neighbours changes between views.
    """
    steady_curvature, taken = sector_median(curvature(profiles)), len(sectors[-1])
    views = np.stack([each[spread(taken, VIEWS_PER_SECTOR)] for each in sectors])
    jitters = pixels.jitters(block, views, steady_curvature)
    sectors_apart = np.count_nonzero(jitters > FACTOR * max_at_distances(jitters, (3, 4)), axis=0)
    order = sort_sectors(jitters)

    def is_erratic(sector_count: int, unmirrored: float) -> np.ndarray:
        jitter = order[-sector_count]
        opposite = np.nan_to_num(max_opposite(jitter, geometry.axis_column), nan=unmirrored)
        is_peak = (sectors_apart >= sector_count) & (jitter > PEAK_SHARE * running_max(jitter, 1))
        return is_peak & (jitter > FACTOR * np.maximum(opposite, sample_jitter))

    # In a full turn, real detail also passes the mirrored column, so two faulty sectors suffice.
    return is_erratic(SECTORS // 2, 0) | (geometry.is_full_turn and is_erratic(2, np.inf))
