"""What flows between the stages: line integrals, volumes, and what a stage has to say."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from ctfix.compute.blocks import Blocks
from ctfix.compute.cropped import crop
from ctfix.geometry import CircularGeometry, FieldOfView, VolumeGrid

if TYPE_CHECKING:
    from ctfix.stack.padding import Encoding

FilterName = Literal["ramp", "shepp-logan", "cosine", "hamming", "hann"]
Spacing = tuple[float, float, float] | None  # of slices, rows and columns; None if unknown
Unit = Literal["1/mm", "1/pixel", "HU", "unknown"]


@dataclass(frozen=True)
class Projections:
    """Line integrals ``[view, row, column]``, and the grid and filter to reconstruct them with."""

    data: Blocks
    geometry: CircularGeometry
    grid: VolumeGrid
    filter: FilterName = "ramp"
    unit: Unit = "1/mm"  # of the reconstruction
    air_error: float = 0.0  # how far from zero air may read; infinite if its level is unknown

    @property
    def spacing_mm(self) -> Spacing:
        """The reconstruction's voxel size, or None if the detector's pitch is unknown."""
        return None if self.unit == "1/pixel" else self.grid.spacing_mm

    def take_slices(self, start: int, stop: int) -> Self:
        """That slab of the grid, with only the detector rows that it is reconstructed from."""
        rows = self.geometry.rows_needed(self.grid, start, stop)
        data, grid = crop(self.data, slice(None), slice(*rows)), self.grid.take_slices(start, stop)
        return replace(self, data=data, geometry=self.geometry.take_rows(*rows), grid=grid)


@dataclass(frozen=True)
class Volume:
    """Slices ``[slice, row, column]`` on their grid."""

    data: Blocks
    grid: VolumeGrid
    unit: Unit = "unknown"
    field_of_view: FieldOfView | None = None  # unknown for slices that ctfix did not reconstruct
    air: float | None = None  # what air reads, if that was found while a stack was read
    encoding: "Encoding | None" = None  # the offset and padding that a stack's source had

    def __post_init__(self) -> None:
        if tuple(self.data.shape) != self.grid.shape:
            raise ValueError(f"the data are {self.data.shape}, but the grid is {self.grid.shape}")

    @classmethod
    def of(cls, data: Blocks, spacing_mm: Spacing = None, unit: Unit = "unknown") -> Self:
        """Slices from elsewhere, on a centred grid whose first slice is at z = 0."""
        grid = VolumeGrid.centred(data.shape, spacing_mm or (1.0, 1.0, 1.0))
        return cls(data, replace(grid, is_calibrated=bool(spacing_mm)), unit)

    @property
    def spacing_mm(self) -> Spacing:
        return self.grid.spacing_mm if self.grid.is_calibrated else None

    def field_mask(self, slices: slice) -> np.ndarray:
        """Which voxels of those slices are image, and not filler outside the field of view.

        Slices from elsewhere do not say, so there the filler is what equals the first corner.
        """
        if self.field_of_view is None:
            images = self.data[slices]
            return images != images[:, :1, :1]
        return self.field_of_view.mask(self.grid.take_slices(*slices.indices(self.grid.slices)[:2]))

    def take_slices(self, start: int, stop: int) -> Self:
        data = crop(self.data, slice(start, stop))
        return replace(self, data=data, grid=self.grid.take_slices(start, stop))


@dataclass(frozen=True)
class Finding:
    """One plain sentence for the report; the worst level is the verdict."""

    level: Literal["info", "warn", "fail"]
    text: str


@dataclass(frozen=True)
class Outcome:
    """What a correction did."""

    correction: str
    method: str
    applied: bool
    findings: tuple[Finding, ...] = ()
    measures: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, str] = field(default_factory=dict)  # file name to SHA-256
    denoised: bool = False  # whether it also removed noise
