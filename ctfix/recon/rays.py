"""A geometry as the kernels take it: plain numbers, with lengths in voxels.

A voxel at ``along`` and ``behind`` (see `ctfix.geometry`) is magnified, relative to the axis, by
``scale = 1 / (1 + divergence * behind)``. It lands on column
``axis_column + columns_per_voxel * scale * along`` and, ``k`` slices below the source, on row
``centre_row + rows_per_slice * scale * k``.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ctfix.geometry import Geometry

# Whatever the field, voxels beyond this share of the way to the source are not reconstructed.
FURTHEST_VOXEL = 0.9


class Rays(NamedTuple):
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
    def of(cls, geometry: Geometry) -> Self:
        return cls(
            int(geometry.size),
            int(geometry.columns),
            float(geometry.axis_column),
            float(geometry.voxel_mm / geometry.pitch_at_axis_mm),
            float(geometry.voxel_mm / geometry.source_to_axis_mm),
            float(geometry.voxel_mm),
            float(geometry.centre_row),
            float(geometry.top_mm / geometry.slice_mm),
            float(geometry.slice_mm * geometry.magnification / geometry.row_mm),
        )


def directions(geometry: Geometry) -> np.ndarray:
    """Cosines and sines of the views, ``[2, view]``."""
    return np.array([np.cos(geometry.angles_rad), np.sin(geometry.angles_rad)], np.float32)


def furthest_voxel_mm(geometry: Geometry) -> float:
    """How far from the axis a reconstructed voxel can be."""
    corner_mm = geometry.size * geometry.voxel_mm / math.sqrt(2)
    return min(geometry.field_radius_mm, corner_mm, FURTHEST_VOXEL * geometry.source_to_axis_mm)


def field_limits(geometry: Geometry) -> np.ndarray:
    """Per slice, the largest ``x**2 + y**2`` in the field, in half voxels; -1 if there is none.

    Whole numbers, so that every engine draws the same edge.
    """
    radii_mm = np.minimum(geometry.seen_radii_mm(), furthest_voxel_mm(geometry))
    radii = 2 * radii_mm / geometry.voxel_mm
    return np.where(radii < 0, -1, np.floor(np.square(radii))).astype(np.int32)


def squared_radii(size: int) -> np.ndarray:
    """What `field_limits` are compared with, as one slice."""
    squares = np.square(np.arange(1 - size, size, 2, dtype=np.int32))
    return squares[:, None] + squares


def row_steps(geometry: Geometry) -> np.ndarray:
    """The fewest and the most rows between the shadows of two slices, over the field."""
    rays = Rays.of(geometry)
    reach = rays.divergence * math.sqrt(max(field_limits(geometry).max(), 0)) / 2
    return rays.rows_per_slice / np.array([1 + reach, 1 - reach])


def slice_steps(geometry: Geometry) -> np.ndarray:
    """The fewest and the most slices between the rays of two rows, over the grid."""
    rays = Rays.of(geometry)
    reach = rays.divergence * (rays.size + 1) / math.sqrt(2)
    return np.array([max(1 - reach, 0), 1 + reach]) / rays.rows_per_slice


def reached(steps: np.ndarray, own_level: float, other_level: float, count: int) -> range:
    """The rows that ``count`` slices read, or the reverse, whether or not they exist."""
    ends = other_level + np.outer(steps, np.array([0, count - 1]) - own_level)
    return range(math.floor(ends.min() - 0.5), math.floor(ends.max() + 0.5) + 2)
