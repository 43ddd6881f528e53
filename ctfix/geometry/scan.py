"""The scanner: a pose of source and detector for each view, and the circular orbit."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ctfix.geometry.angles import closes_circle, nearly_closes_circle
from ctfix.geometry.grid import FieldOfView, VolumeGrid

Beam = Literal["parallel", "fan", "cone"]

# A detector whose short side is less than this share of its long side was offset on purpose.
OFFSET_DETECTOR_RATIO = 0.8
# Voxels beyond this share of the way from the axis to the source are never reconstructed.
FURTHEST_VOXEL = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class ScanGeometry(ABC):
    """A flat detector of ``rows`` by ``columns`` pixels, and its pose in each view."""

    beam: Beam
    rows: int
    columns: int

    @abstractmethod
    def poses_mm(self) -> np.ndarray:
        """``[view, 4, xyz]``: the source, the detector's middle, a column's step and a row's.

        In parallel beam, the direction of the rays stands in place of the source.
        """

    @property
    def views(self) -> int:
        return len(self.poses_mm())

    @property
    def projection_shape(self) -> tuple[int, int, int]:
        return self.views, self.rows, self.columns


@dataclass(frozen=True, kw_only=True, eq=False)
class PoseGeometry(ScanGeometry):
    """A cone or parallel beam on any trajectory, given by its `ScanGeometry.poses_mm`."""

    poses: np.ndarray

    def __post_init__(self) -> None:
        if self.beam not in ("cone", "parallel"):  # a fan's rows each have a source of their own
            raise ValueError(f"poses describe a 'cone' or 'parallel' beam, not {self.beam!r}")
        if self.poses.shape[1:] != (4, 3) or not np.isfinite(self.poses).all():
            raise ValueError("poses must be finite and of the shape [view, 4, 3]")

    def poses_mm(self) -> np.ndarray:
        return self.poses


@dataclass(frozen=True, kw_only=True, eq=False)
class CircularGeometry(ScanGeometry):
    """An upright detector on a circular orbit about the z axis, with the source at z = 0.

    At angle ``t`` the point (x, y) lies ``x cos t + y sin t`` along the columns and
    ``y cos t - x sin t`` behind the axis. In fan and parallel beam, slice ``i`` is row ``i``.
    """

    angles_rad: np.ndarray  # grow as the sample turns clockwise, seen from above
    row_mm: float
    column_mm: float
    axis_column: float  # the centre of rotation
    centre_row: float  # level with the source
    source_to_axis_mm: float  # infinite in parallel beam
    source_to_detector_mm: float
    added_columns: tuple[int, int] = (0, 0)  # padding, left and right of the measured columns

    @classmethod
    def create(
        cls,
        beam: Beam,
        *,
        angles_rad: np.ndarray,
        columns: int,
        rows: int = 1,
        column_mm: float = 1.0,
        row_mm: float | None = None,
        axis_column: float | None = None,
        centre_row: float | None = None,
        source_to_axis_mm: float = math.inf,
        source_to_detector_mm: float = math.inf,
    ) -> Self:
        """A scanner whose detector is centred and has square pixels, unless told otherwise."""
        if beam == "parallel":
            source_to_axis_mm = source_to_detector_mm = math.inf
        elif beam not in ("fan", "cone"):
            raise ValueError(f"the beam is 'parallel', 'fan' or 'cone', not {beam!r}")
        elif not all(0 < mm < math.inf for mm in (source_to_axis_mm, source_to_detector_mm)):
            raise ValueError(f"a {beam} beam needs source_to_axis_mm and source_to_detector_mm")
        return cls(
            beam=beam,
            angles_rad=np.asarray(angles_rad, np.float64),
            rows=rows,
            columns=columns,
            row_mm=row_mm or column_mm,
            column_mm=column_mm,
            axis_column=(columns - 1) / 2 if axis_column is None else axis_column,
            centre_row=(rows - 1) / 2 if centre_row is None else centre_row,
            source_to_axis_mm=source_to_axis_mm,
            source_to_detector_mm=source_to_detector_mm,
        )

    def poses_mm(self) -> np.ndarray:
        cos, sin, zero = np.cos(self.angles_rad), np.sin(self.angles_rad), np.zeros(self.views)
        behind, along = np.stack([-sin, cos, zero], 1), np.stack([cos, sin, zero], 1)
        across, down = self.column_mm * along, np.tile([0, 0, -self.row_mm], (self.views, 1))
        middle = ((self.columns - 1) / 2 - self.axis_column) * across
        middle += ((self.rows - 1) / 2 - self.centre_row) * down
        if self.beam == "parallel":
            return np.stack([behind, middle, across, down], 1)
        source = -self.source_to_axis_mm * behind
        middle += source + self.source_to_detector_mm * behind
        return np.stack([source, middle, across, down], 1)

    @property
    def views(self) -> int:
        return len(self.angles_rad)

    @property
    def magnification(self) -> float:
        is_parallel = self.beam == "parallel"
        return 1.0 if is_parallel else self.source_to_detector_mm / self.source_to_axis_mm

    @property
    def pitch_at_axis_mm(self) -> float:
        """The width of a pixel, scaled back to the rotation axis."""
        return self.column_mm / self.magnification

    @cached_property
    def is_full_turn(self) -> bool:
        return closes_circle(self.angles_rad)

    @cached_property
    def is_nearly_full_turn(self) -> bool:
        return nearly_closes_circle(self.angles_rad)

    @property
    def reach_columns(self) -> tuple[float, float]:
        """Columns from the axis to the detector's left and right edges."""
        return self.axis_column + 0.5, self.columns - 0.5 - self.axis_column

    @property
    def is_offset_detector(self) -> bool:
        """Whether this is a half-fan scan, whose full turn widens the field to the long side."""
        short, long = sorted(self.reach_columns)
        return self.is_nearly_full_turn and short < OFFSET_DETECTOR_RATIO * long

    @property
    def seen_radius_mm(self) -> float:
        """The radius of the circle in which every line is measured."""
        reach = max(self.reach_columns) if self.is_offset_detector else min(self.reach_columns)
        return float(self.ray_offset_mm(self.axis_column + reach))

    def fan_angle_rad(self, column: np.ndarray | float) -> np.ndarray:
        """A column's angle to the central ray. Its ray is parallel to that of view angle - this."""
        return np.arctan((column - self.axis_column) * self.column_mm / self.source_to_detector_mm)

    def ray_offset_mm(self, column: np.ndarray | float) -> np.ndarray:
        """The signed distance at which a column's ray passes the axis."""
        along_mm = (column - self.axis_column) * self.pitch_at_axis_mm
        return along_mm * np.cos(self.fan_angle_rad(column))

    def column_at(self, ray_offset_mm: np.ndarray | float) -> np.ndarray:
        """The inverse of `ray_offset_mm`."""
        cosine = np.sqrt(1 - np.square(ray_offset_mm / self.source_to_axis_mm))
        return self.axis_column + ray_offset_mm / cosine / self.pitch_at_axis_mm

    def ray_cosines(self) -> np.ndarray:
        """The cosine of each ray's angle to the central ray, ``[row, column]``."""
        across = (np.arange(self.columns) - self.axis_column) * self.column_mm
        up = (np.arange(self.rows) - self.centre_row) * self.row_mm
        off_centre = np.square(across) + np.square(up * (self.beam == "cone"))[:, None]
        return 1 / np.sqrt(1 + off_centre / self.source_to_detector_mm**2)

    def take_views(self, views: slice | np.ndarray) -> Self:
        return replace(self, angles_rad=self.angles_rad[views])

    def take_rows(self, start: int, stop: int) -> Self:
        return replace(self, rows=stop - start, centre_row=self.centre_row - start)

    def widened(self, left: int, right: int) -> Self:
        """The detector padded with that many columns on each side, or cropped if negative."""
        return replace(
            self,
            columns=self.columns + left + right,
            axis_column=self.axis_column + left,
            added_columns=(self.added_columns[0] + left, self.added_columns[1] + right),
        )

    def default_grid(self, size: int | None = None, voxel_mm: float | None = None) -> VolumeGrid:
        """A grid over the field of view, centred on the axis and on the middle detector row."""
        voxel_mm = voxel_mm or self.pitch_at_axis_mm
        size = size or max(1, round(2 * self.seen_radius_mm / voxel_mm))
        coarseness = voxel_mm / self.pitch_at_axis_mm if self.beam == "cone" else 1.0
        row_at_axis_mm = self.row_mm / self.magnification
        slices, slice_mm = max(1, round(self.rows / coarseness)), row_at_axis_mm * coarseness
        middle_mm = (self.centre_row - (self.rows - 1) / 2) * row_at_axis_mm
        top_mm = middle_mm + (slices - 1) / 2 * slice_mm
        grid = VolumeGrid.centred((slices, size, size), (slice_mm, voxel_mm, voxel_mm), top_mm)
        return replace(grid, field_radius_mm=self.seen_radius_mm)

    def field_of_view(self, grid: VolumeGrid) -> FieldOfView:
        """The part of ``grid`` that is reconstructed. All other voxels are 0."""
        radius_mm = min(_outer_radius_mm(grid), FURTHEST_VOXEL * self.source_to_axis_mm)
        if self.beam != "cone":
            return FieldOfView(radius_mm)
        above, below = (
            max(rows, 1e-9) * self.row_mm / self.source_to_detector_mm
            for rows in (self.centre_row + 0.5, self.rows - 0.5 - self.centre_row)
        )
        return FieldOfView(radius_mm, self.source_to_axis_mm, (above, below))

    def rows_needed(self, grid: VolumeGrid, start: int, stop: int) -> tuple[int, int]:
        """The range of detector rows that slices ``start:stop`` are backprojected from."""
        if self.beam != "cone":
            return start, stop
        z_mm = grid.top_mm - np.array([start, stop - 1]) * grid.slice_mm
        scale = self.source_to_detector_mm / self._source_distances_mm(grid) / self.row_mm
        return _covering_range(self.centre_row - np.outer(z_mm, scale), self.rows)

    def row_through(self, grid: VolumeGrid, index: int) -> int:
        """The detector row in the middle of those that a slice is backprojected from."""
        return sum(self.rows_needed(grid, index, index + 1)) // 2

    def slices_crossed(self, grid: VolumeGrid, start: int, stop: int) -> tuple[int, int]:
        """The range of slices that the rays of rows ``start:stop`` pass through."""
        if self.beam != "cone":
            return start, stop
        height_mm = (self.centre_row - np.array([start, stop - 1])) * self.row_mm
        z_mm = np.outer(height_mm, self._source_distances_mm(grid) / self.source_to_detector_mm)
        return _covering_range((grid.top_mm - z_mm) / grid.slice_mm, grid.slices)

    def _source_distances_mm(self, grid: VolumeGrid) -> np.ndarray:
        """The least and the greatest distance of a voxel from the source."""
        return self.source_to_axis_mm + np.array([-1, 1]) * (_outer_radius_mm(grid) + grid.voxel_mm)


def binned_position(position: float, binning: int) -> float:
    """Where a column or row lies once pixels are binned; whole numbers are pixel centres."""
    return (position + 0.5) / binning - 0.5


def _outer_radius_mm(grid: VolumeGrid) -> float:
    return min(grid.field_radius_mm, grid.size * grid.voxel_mm / math.sqrt(2))


def _covering_range(positions: np.ndarray, count: int) -> tuple[int, int]:
    """The indices that linear interpolation at ``positions`` reads; never empty."""
    start = min(max(math.floor(positions.min()), 0), count - 1)
    return start, max(min(math.floor(positions.max()) + 2, count), start + 1)
