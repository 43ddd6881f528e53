"""The voxel grid, and the part of it that a scan can reconstruct."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class VolumeGrid:
    """A box of voxels. ``shape`` and ``spacing_mm`` are in the order slice, row, column."""

    shape: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    origin_mm: tuple[float, float, float]  # x, y and z of the first voxel's centre
    field_radius_mm: float = math.inf  # voxels further from the rotation axis are not reconstructed
    is_calibrated: bool = True  # False if the lengths are in pixels of unknown size

    @classmethod
    def centred(
        cls, shape: tuple[int, ...], spacing_mm: tuple[float, float, float], top_mm: float = 0.0
    ) -> Self:
        """A grid centred on the rotation axis, whose first slice is at the height ``top_mm``."""
        slices, rows, columns = shape
        origin = -(columns - 1) / 2 * spacing_mm[2], (rows - 1) / 2 * spacing_mm[1], top_mm
        return cls((slices, rows, columns), spacing_mm, origin)

    @property
    def slices(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        """The width of a slice, in voxels."""
        return self.shape[2]

    @property
    def slice_mm(self) -> float:
        return self.spacing_mm[0]

    @property
    def voxel_mm(self) -> float:
        """The width of a voxel."""
        return self.spacing_mm[2]

    @property
    def top_mm(self) -> float:
        return self.origin_mm[2]

    def resized(self, size: int, voxel_mm: float | None = None) -> Self:
        """The same slices as squares of ``size`` voxels, centred on the rotation axis."""
        spacing = self.slice_mm, voxel_mm or self.voxel_mm, voxel_mm or self.voxel_mm
        new = self.centred((self.slices, size, size), spacing, self.top_mm)
        return replace(self, shape=new.shape, spacing_mm=spacing, origin_mm=new.origin_mm)

    def take_slices(self, start: int, stop: int) -> Self:
        """The slab ``start:stop``, which may reach beyond the grid."""
        origin = *self.origin_mm[:2], self.top_mm - start * self.slice_mm
        return replace(self, shape=(stop - start, *self.shape[1:]), origin_mm=origin)

    def take_region(self, rows: slice, columns: slice) -> Self:
        """A rectangle of every slice. Both spans must give their start and stop."""
        (x, y, z), (_, row_mm, column_mm) = self.origin_mm, self.spacing_mm
        shape = self.slices, rows.stop - rows.start, columns.stop - columns.start
        origin = x + columns.start * column_mm, y - rows.start * row_mm, z
        return replace(self, shape=shape, origin_mm=origin)

    def slice_z_mm(self) -> np.ndarray:
        return self.top_mm - np.arange(self.slices) * self.slice_mm

    def voxel_radius_mm(self) -> np.ndarray:
        """Each voxel's distance from the middle of its slice, ``[row, column]``."""
        down, across = (
            (np.arange(count) - (count - 1) / 2) * step
            for count, step in zip(self.shape[1:], self.spacing_mm[1:], strict=True)
        )
        return np.hypot(down[:, None], across)


@dataclass(frozen=True)
class FieldOfView:
    """The region that every view sees: a cylinder, which a cone beam tapers at both ends."""

    radius_mm: float
    source_to_axis_mm: float = math.inf
    slopes: tuple[float, float] = (math.inf, math.inf)  # of the highest and the lowest ray

    def radii_mm(self, grid: VolumeGrid) -> np.ndarray:
        """The field's radius in each slice; negative where it has none."""
        z_mm = grid.slice_z_mm()
        from_source_mm = np.abs(z_mm) / np.where(z_mm > 0, *self.slopes)
        return np.minimum(self.radius_mm, self.source_to_axis_mm - from_source_mm)

    def squared_limits(self, grid: VolumeGrid) -> np.ndarray:
        """Per slice, the largest ``x**2 + y**2`` in the field, in half voxels; -1 if it is empty.

        These are whole numbers, so that every engine draws exactly the same edge.
        """
        radii = 2 * self.radii_mm(grid) / grid.voxel_mm
        return np.where(radii < 0, -1, np.floor(np.square(radii))).astype(np.int32)

    def mask(self, grid: VolumeGrid) -> np.ndarray:
        """Whether each voxel of a centred, square grid is in the field, in the grid's shape."""
        squares = np.square(np.arange(1 - grid.size, grid.size, 2, dtype=np.int32))
        return squares[:, None] + squares <= self.squared_limits(grid)[:, None, None]
