"""The one description of a scan's rays and of the voxel grid that they cross.

x points right, y away from the source at angle 0, z up from the plane of the source. At angle
``t`` the point (x, y) lies ``x cos t + y sin t`` along the columns and ``y cos t - x sin t`` behind
the axis. The detector is flat and upright: anything else is resampled before it gets here.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

Beam = Literal["parallel", "fan", "cone"]

# A detector whose short side is less than this share of its long side was offset on purpose.
OFFSET_DETECTOR_RATIO = 0.8
# A turn with a gap up to this wide was still meant to be a full one.
WIDEST_GAP_RAD = math.radians(45)


@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry:
    """Projections are ``[view, row, column]``, volumes ``[slice, row, column]``, both top first.

    In parallel and fan beam, slice ``i`` is detector row ``i``.
    """

    beam: Beam
    angles_rad: np.ndarray  # grows as the sample turns clockwise, seen from above
    rows: int
    columns: int
    row_mm: float
    column_mm: float
    axis_column: float
    centre_row: float
    source_to_axis_mm: float  # infinite in parallel beam
    source_to_detector_mm: float

    size: int
    voxel_mm: float
    slices: int
    slice_mm: float
    top_mm: float  # z of slice 0
    field_radius_mm: float  # voxels further from the axis are 0
    added_columns: tuple[int, int] = (0, 0)  # left and right of those that were measured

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
        size: int | None = None,
        voxel_mm: float | None = None,
    ) -> Self:
        """A scan whose grid, unless given, covers its field of view at the pitch at the axis."""
        if beam == "parallel":
            source_to_axis_mm = source_to_detector_mm = math.inf
        rays = cls(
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
            size=0,
            voxel_mm=0,
            slices=0,
            slice_mm=0,
            top_mm=0,
            field_radius_mm=0,
        )
        return rays.with_grid(size, voxel_mm)

    def with_grid(self, size: int | None = None, voxel_mm: float | None = None) -> Self:
        """The same rays with a new grid, centred on the axis and on the middle detector row."""
        voxel_mm = voxel_mm or self.pitch_at_axis_mm
        coarseness = voxel_mm / self.pitch_at_axis_mm if self.beam == "cone" else 1.0
        row_at_axis_mm = self.row_mm / self.magnification
        slices, slice_mm = max(1, round(self.rows / coarseness)), row_at_axis_mm * coarseness
        middle_mm = (self.centre_row - (self.rows - 1) / 2) * row_at_axis_mm
        return replace(
            self,
            size=size or max(1, round(2 * self.seen_radius_mm / voxel_mm)),
            voxel_mm=voxel_mm,
            slices=slices,
            slice_mm=slice_mm,
            top_mm=middle_mm + (slices - 1) / 2 * slice_mm,
            field_radius_mm=self.seen_radius_mm,
        )

    @property
    def views(self) -> int:
        return len(self.angles_rad)

    @property
    def projection_shape(self) -> tuple[int, int, int]:
        return self.views, self.rows, self.columns

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        return self.slices, self.size, self.size

    @property
    def magnification(self) -> float:
        if self.beam == "parallel":
            return 1.0
        return self.source_to_detector_mm / self.source_to_axis_mm

    @property
    def pitch_at_axis_mm(self) -> float:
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
        """Whether a full turn widens the field to the detector's long side."""
        short, long = sorted(self.reach_columns)
        return self.is_nearly_full_turn and short < OFFSET_DETECTOR_RATIO * long

    @property
    def seen_radius_mm(self) -> float:
        """Radius of the circle in which every line is measured."""
        reach = max(self.reach_columns) if self.is_offset_detector else min(self.reach_columns)
        return float(self.ray_offset_mm(self.axis_column + reach))

    def fan_angle_rad(self, column: np.ndarray | float) -> np.ndarray:
        """Angle from the central ray. The ray is the parallel one of view angle minus this."""
        return np.arctan((column - self.axis_column) * self.column_mm / self.source_to_detector_mm)

    def ray_offset_mm(self, column: np.ndarray | float) -> np.ndarray:
        """Signed distance at which a column's ray passes the axis."""
        along_mm = (column - self.axis_column) * self.pitch_at_axis_mm
        return along_mm * np.cos(self.fan_angle_rad(column))

    def column_at(self, ray_offset_mm: np.ndarray | float) -> np.ndarray:
        """The inverse of `ray_offset_mm`."""
        cosine = np.sqrt(1 - np.square(ray_offset_mm / self.source_to_axis_mm))
        return self.axis_column + ray_offset_mm / cosine / self.pitch_at_axis_mm

    def slice_z_mm(self) -> np.ndarray:
        return self.top_mm - np.arange(self.slices) * self.slice_mm

    def voxel_radius_mm(self) -> np.ndarray:
        """Each voxel's distance from the axis, as one slice."""
        offset = (np.arange(self.size) - (self.size - 1) / 2) * self.voxel_mm
        return np.hypot(offset[:, None], offset)

    def seen_radii_mm(self) -> np.ndarray:
        """Per slice, the radius of the field of view; a cone narrows it at the top and bottom."""
        radii = np.full(self.slices, self.field_radius_mm)
        if self.beam != "cone":
            return radii
        z_mm = self.slice_z_mm()
        edge_rows = np.where(z_mm > 0, self.centre_row + 0.5, self.rows - 0.5 - self.centre_row)
        edge_mm = np.maximum(edge_rows, 1e-9) * self.row_mm
        nearest_mm = np.abs(z_mm) * self.source_to_detector_mm / edge_mm
        return np.minimum(radii, self.source_to_axis_mm - nearest_mm)

    def take_slices(self, start: int, stop: int) -> Self:
        """Part of the grid. Pair it with `take_rows` of `rows_needed`."""
        return replace(self, slices=stop - start, top_mm=self.top_mm - start * self.slice_mm)

    def take_rows(self, start: int, stop: int) -> Self:
        """Part of the detector. Pair it with `take_slices` of `slices_crossed`."""
        return replace(self, rows=stop - start, centre_row=self.centre_row - start)

    def rows_needed(self, start: int, stop: int) -> tuple[int, int]:
        """The range of detector rows that slices ``start:stop`` are backprojected from."""
        if self.beam != "cone":
            return start, stop
        z_mm = self.top_mm - np.array([start, stop - 1]) * self.slice_mm
        scale = self.source_to_detector_mm / self._source_distances_mm() / self.row_mm
        return _covering_range(self.centre_row - np.outer(z_mm, scale), self.rows)

    def slices_crossed(self, start: int, stop: int) -> tuple[int, int]:
        """The range of slices that the rays of rows ``start:stop`` pass through."""
        if self.beam != "cone":
            return start, stop
        height_mm = (self.centre_row - np.array([start, stop - 1])) * self.row_mm
        z_mm = np.outer(height_mm, self._source_distances_mm() / self.source_to_detector_mm)
        return _covering_range((self.top_mm - z_mm) / self.slice_mm, self.slices)

    def widened(self, left: int, right: int) -> Self:
        """The detector with columns added; the grid and its field of view stay."""
        return replace(
            self,
            columns=self.columns + left + right,
            axis_column=self.axis_column + left,
            added_columns=(self.added_columns[0] + left, self.added_columns[1] + right),
        )

    def _source_distances_mm(self) -> np.ndarray:
        """How near to and how far from the source a voxel can be."""
        radius_mm = min(self.field_radius_mm, self.size * self.voxel_mm / math.sqrt(2))
        return self.source_to_axis_mm + np.array([-1, 1]) * (radius_mm + self.voxel_mm)


def angular_gaps(angles_rad: np.ndarray, period: float = math.tau) -> np.ndarray:
    """``[gap, (start, width)]``, widest first: where views are more than a few steps apart."""
    around = np.unique(np.round(angles_rad % period, 7))
    widths = np.diff(around, append=around[0] + period)
    order = np.argsort(-widths, kind="stable")
    # The median is weighted by width, so that views repeated at nearly one angle do not lower it.
    others = widths[order[1:]]
    usual = others[np.searchsorted(np.cumsum(others), others.sum() / 2)] if others.size else 0
    usual = min(usual, 4 * period / len(around))
    gaps = order[widths[order] > max(3 * usual, math.radians(5)) + 1e-6]
    return np.stack([around[gaps], widths[gaps]], axis=1)


def closes_circle(angles_rad: np.ndarray) -> bool:
    """Whether the distinct views leave no gap in the circle beyond a few steps."""
    return not len(angular_gaps(angles_rad))


def nearly_closes_circle(angles_rad: np.ndarray) -> bool:
    """Whether this is a full turn, though some views may be lacking."""
    return bool((angular_gaps(angles_rad)[:, 1] <= WIDEST_GAP_RAD).all())


def _covering_range(positions: np.ndarray, count: int) -> tuple[int, int]:
    """The indices that linear interpolation at ``positions`` reads; never empty."""
    start = min(max(math.floor(positions.min()), 0), count - 1)
    return start, max(min(math.floor(positions.max()) + 2, count), start + 1)
