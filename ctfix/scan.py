"""What a reader finds at a path: raw projections, or slices that are already reconstructed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from ctfix.compute.blocks import ArrayT, Index, both_axes
from ctfix.data import Finding, Volume
from ctfix.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

    from ctfix.settings.profile import Profile

MAX_SIDE = 32_768
MAX_VIEWS = 200_000
MAX_FRAME_PIXELS = 1 << 28
BATCH_PIXELS = 1 << 25


def check_size(path: Path, count: int, rows: int, columns: int) -> None:
    """Refuse what a header claims before anything of that size is allocated."""
    if min(count, rows, columns) < 1:
        raise InputError(f"{path}: holds no data ({count} images of {columns} x {rows} pixels).")
    if count > MAX_VIEWS or max(rows, columns) > MAX_SIDE or rows * columns > MAX_FRAME_PIXELS:
        raise InputError(
            f"{path}: claims {count} images of {columns} x {rows} pixels. The limits are "
            f"{MAX_VIEWS} images, {MAX_SIDE} pixels a side and {MAX_FRAME_PIXELS} an image."
        )


@dataclass(frozen=True)
class Frames(Generic[ArrayT]):
    """Images ``[frame, row, column]`` that stay on disk until asked for.

    ``read(indices, rows)`` returns a new array of the stored type. Threads may call it at once.
    Once frames are being prepared on a GPU, it returns tensors.
    """

    shape: tuple[int, int, int]
    read: Callable[[np.ndarray, slice], ArrayT]
    chunk_frames: int = 1  # this many frames are compressed together, and best read together
    reads_whole_frames: bool = False  # a few rows cost as much as many, as when they are compressed
    fewest_rows: int = 1  # that it holds to make any, as when the detector is tilted
    binned_pixels: int = 1  # how many stored pixels are read for each of these
    files: tuple[Path, ...] = ()  # that it reads from

    @staticmethod
    def of(array: np.ndarray) -> "Frames":
        count, rows, columns = array.shape
        return Frames((count, rows, columns), lambda indices, rows: array[indices, rows])

    @staticmethod
    def joined(parts: "Sequence[Frames]") -> "Frames":
        """One after another. They must be of one size."""
        if len(parts) == 1:
            return parts[0]
        places = [(part, index) for part in parts for index in range(len(part))]

        def read(indices: np.ndarray, rows: slice) -> np.ndarray:
            chosen = (places[index] for index in indices)
            return np.concatenate([part.read(np.array([at]), rows) for part, at in chosen])

        files = tuple(file for part in parts for file in part.files)
        return Frames((len(places), *parts[0].shape[1:]), read, files=files)

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, chosen: np.ndarray) -> "Frames[ArrayT]":
        shape = (len(chosen), *self.shape[1:])
        return replace(self, shape=shape, read=lambda some, rows: self.read(chosen[some], rows))

    def images(self: "Frames") -> Iterator[np.ndarray]:
        """Each whole frame in turn, read together with those that share its chunks."""
        step = max(1, min(self.chunk_frames, BATCH_PIXELS // (self.shape[1] * self.shape[2])))
        for indices in np.split(np.arange(len(self)), range(step, len(self), step)):
            yield from self.read(indices, slice(None))

    def __getitem__(self: "Frames", index: Index, /) -> np.ndarray:
        frames, rows = both_axes(index)
        return self.read(np.arange(len(self))[frames], rows).astype(np.float32, copy=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan:
    """Raw projections and what the scanner recorded about them."""

    path: Path
    format: str
    frames: Frames
    angles_deg: np.ndarray | None = None
    angles_file: Path | None = None  # where they were read, if not in the scan itself
    flats: Mapping[float, Frames] = field(default_factory=dict)  # by the view they were taken at
    darks: Frames | None = None
    flat_exposure: float = 1.0  # the flats' exposure time over the views'
    # What may be "flats" or "darks" but could not be taken as such, in words for the user.
    unused_references: Mapping[str, str] = field(default_factory=dict)
    companions: tuple[Path, ...] = ()  # the files outside `path` with its angles, flats or darks
    # If "flats" or "darks" were looked for beside it, what was named so; used or not.
    sought: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)  # profile keys
    hints: Mapping[str, Any] = field(default_factory=dict)  # profile keys that yield to a profile
    convention: tuple[str, ...] = ()  # the keys of those two that the maker's habit gives
    stored_axis_column: float | None = None  # only a starting point
    # Per view, the 3 x 3 matrix from (column, row, 1) on a steady detector to the stored frame.
    warps: np.ndarray | None = None
    absent_views: tuple[int, ...] = ()  # counted in `frames`, but not on disk
    missing: tuple[str, ...] = ()  # the same for people
    own_profile: "Profile | None" = None  # NAME.yaml beside the scan
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Stack:
    """Reconstructed slices. From DICOM, each has a single-frame header without its pixels."""

    path: Path
    format: str
    volume: Volume
    headers: "tuple[Dataset, ...]" = ()
    padding_value: float | None = None  # that the source declares for what is not image
    metadata: Mapping[str, Any] = field(default_factory=dict)  # profile keys
    own_profile: "Profile | None" = None  # NAME.yaml beside the stack
    findings: tuple[Finding, ...] = ()
