"""A circular scan and its grid as the kernels take them: plain numbers, with lengths in voxels.

A voxel that lies ``along`` the columns and ``behind`` the axis is magnified, relative to the axis,
by ``scale = 1 / (1 + divergence * behind)``. It projects onto column
``axis_column + columns_per_voxel * scale * along`` and, if it is ``k`` slices below the source,
onto row ``centre_row + rows_per_slice * scale * k``.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ctfix.geometry import CircularGeometry, VolumeGrid


class KernelGeometry(NamedTuple):
    size: int
    columns: int
    axis_column: float
    columns_per_voxel: float
    divergence: float
    voxel_mm: float
    centre_row: float
    centre_slice: float  # level with the source
    rows_per_slice: float

    @classmethod
    def of(cls, geometry: CircularGeometry, grid: VolumeGrid) -> Self:
        return cls(
            int(grid.size),
            int(geometry.columns),
            float(geometry.axis_column),
            float(grid.voxel_mm / geometry.pitch_at_axis_mm),
            float(grid.voxel_mm / geometry.source_to_axis_mm),
            float(grid.voxel_mm),
            float(geometry.centre_row),
            float(grid.top_mm / grid.slice_mm),
            float(grid.slice_mm * geometry.magnification / geometry.row_mm),
        )


def cosines_and_sines(geometry: CircularGeometry) -> np.ndarray:
    """``[2, view]``, of the view angles."""
    return np.array([np.cos(geometry.angles_rad), np.sin(geometry.angles_rad)], np.float32)


def field_limit(geometry: CircularGeometry, grid: VolumeGrid) -> int:
    """The largest ``x**2 + y**2`` in any slice's field of view, in half voxels."""
    return int(geometry.field_of_view(grid).squared_limits(grid).max())


def cone_lengthening(geometry: CircularGeometry) -> np.ndarray:
    """How much longer each ray of a cone is than its footprint on a slice, ``[row, column]``."""
    return replace(geometry, beam="fan").ray_cosines() / geometry.ray_cosines()


def row_steps(geometry: CircularGeometry, grid: VolumeGrid) -> np.ndarray:
    """The fewest and the most rows between the projections of neighbouring slices."""
    scan = KernelGeometry.of(geometry, grid)
    reach = scan.divergence * math.sqrt(max(field_limit(geometry, grid), 0)) / 2
    return scan.rows_per_slice / np.array([1 + reach, 1 - reach])


def slice_steps(geometry: CircularGeometry, grid: VolumeGrid) -> np.ndarray:
    """The fewest and the most slices between the rays of neighbouring rows."""
    scan = KernelGeometry.of(geometry, grid)
    reach = scan.divergence * (scan.size + 1) / math.sqrt(2)
    return np.array([max(1 - reach, 0), 1 + reach]) / scan.rows_per_slice


def reached(steps: np.ndarray, own_centre: float, other_centre: float, count: int) -> range:
    """The rows that ``count`` slices interpolate from, or the reverse; some may not exist."""
    ends = other_centre + np.outer(steps, np.array([0, count - 1]) - own_centre)
    return range(math.floor(ends.min() - 0.5), math.floor(ends.max() + 0.5) + 2)
