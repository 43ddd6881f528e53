"""What flows between the stages: line integrals, volumes, and what a stage has to say."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from ctfix.geometry import Geometry

if TYPE_CHECKING:
    from ctfix.padding import Encoding

Array = Any  # NumPy's or PyTorch's
FilterName = Literal["ramp", "shepp-logan", "cosine", "hamming", "hann"]
Index = slice | tuple[slice, slice]
Spacing = tuple[float, float, float] | None  # of slices, rows and columns; None if unknown
Unit = Literal["1/mm", "1/pixel", "HU", "unknown"]


def on_both_axes(index: Index) -> tuple[slice, slice]:
    return index if isinstance(index, tuple) else (index, slice(None))


class Blocks(Protocol):
    """A 3-D float32 array, perhaps too large for memory, read by slicing its first two axes.

    A NumPy array is one. What a read returns must not be written to.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Index, /) -> np.ndarray: ...


def unmoved(blocks: Blocks, index: Index) -> Array:
    """``blocks[index]``, but as a tensor if it is held or made as one, so that it stays on a GPU.

    Such blocks have a method of this name.
    """
    return getattr(blocks, "unmoved", blocks.__getitem__)(index)


@dataclass(frozen=True)
class Projections:
    """Line integrals ``[view, row, column]`` and how to reconstruct them."""

    data: Blocks
    geometry: Geometry
    filter: FilterName = "ramp"
    unit: Unit = "1/mm"  # of the reconstruction
    air_error: float = 0.0  # how far from zero air may read; infinite if its level is unknown

    @property
    def spacing_mm(self) -> Spacing:
        """Of the reconstruction."""
        grid = self.geometry
        return None if self.unit == "1/pixel" else (grid.slice_mm, grid.voxel_mm, grid.voxel_mm)


@dataclass(frozen=True)
class Volume:
    """Slices ``[slice, row, column]``."""

    data: Blocks
    spacing_mm: Spacing = None
    unit: Unit = "unknown"
    air: float | None = None  # if it was found while the stack was read; see `air_value`
    encoding: "Encoding | None" = None  # of the stack's source, if that is not the same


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
    preceded_by: "Outcome | None" = None  # another correction, without which this one would err
