"""The interface of an output format, and what the formats share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ctfix.data import Unit

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True, kw_only=True)
class Description:
    """What files say about a volume, besides its grid and its voxels."""

    name: str  # of the sample, which stands in for the patient when the source is not DICOM
    derivation: str  # what was done to it, in words
    unit: Unit  # of the voxels, both ranges and the padding
    value_range: tuple[float, float]
    display_range: tuple[float, float]
    padding: float | None = None  # the value of what is not image; ``value_range`` leaves it out
    kvp: float | None = None
    water_per_mm: float | None = None
    sources: "Sequence[Dataset]" = ()  # each slice's header, if the source is DICOM

    @property
    def full_range(self) -> tuple[float, float]:
        """The lowest and highest value, padding included."""
        values = (*self.value_range, *([] if self.padding is None else [self.padding]))
        return min(values), max(values)


class Sink(Protocol):
    """Writes one volume in one format. It is given the grid and the description when it is made."""

    def write(self, first: int, slab: np.ndarray) -> None:
        """Store ``[slice, row, column]`` from slice ``first`` on; from any thread, in any order."""

    def close(self) -> dict[str, Any]:
        """Finish once every slice is written, and return the entry for the report's ``series``."""


class SliceFiles(Sink):
    """A sink that fills a folder with one file for each slice."""

    def __init__(self, folder: Path, suffix: str, slices: int, **record: object) -> None:
        self._folder, self._suffix = folder, suffix
        self._record = {"folder": folder.name, "suffix": suffix, "slices": slices, **record}
        folder.mkdir(parents=True, exist_ok=True)

    @abstractmethod
    def encode(self, index: int, image: np.ndarray) -> Sequence[bytes | memoryview]:
        """The file of slice ``index``, in pieces so that the pixels need not be copied."""

    def path(self, index: int) -> Path:
        return self._folder / slice_name(index, self._suffix)

    def write(self, first: int, slab: np.ndarray) -> None:
        for index, image in enumerate(slab, first):
            with self.path(index).open("wb") as file:
                file.writelines(self.encode(index, image))

    def close(self) -> dict[str, Any]:
        return self._record


def slice_name(index: int, suffix: str) -> str:
    return f"slice_{index:05d}{suffix}"
