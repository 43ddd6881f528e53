"""What flows between the stages: line integrals, volumes, and what a stage has to say."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from ctfix.geometry import Geometry

FilterName = Literal["ramp", "shepp-logan", "cosine", "hamming", "hann"]
Index = slice | tuple[slice, slice]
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


@dataclass(frozen=True)
class Projections:
    """Line integrals ``[view, row, column]`` and how to reconstruct them."""

    data: Blocks
    geometry: Geometry
    filter: FilterName = "ramp"
    unit: Unit = "1/mm"  # of the reconstruction


@dataclass(frozen=True)
class Volume:
    """Slices ``[slice, row, column]``; the spacing is in the same order, and None if unknown."""

    data: Blocks
    spacing_mm: tuple[float, float, float] | None = None
    unit: Unit = "unknown"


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
    preceded_by: "Outcome | None" = None  # another correction, without which this one would err
