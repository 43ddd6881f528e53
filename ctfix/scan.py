"""What a reader finds at a path: raw projections, or slices that are already reconstructed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

import numpy as np

from ctfix.compute.blocks import ArrayT, Index, both_axes
from ctfix.compute.spans import split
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
    """Refuse an empty or absurd size in a file's header, before anything is allocated for it."""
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
    reads_whole_frames: bool = False  # a few rows cost as much as all, as in a compressed frame
    fewest_rows: int = 1  # stored rows needed for one row; many while a tilt is corrected
    binned_pixels: int = 1  # stored pixels that are read for each pixel of these frames
    files: tuple[Path, ...] = ()  # the files that `read` opens

    @staticmethod
    def of(array: np.ndarray) -> "Frames":
        count, rows, columns = array.shape
        return Frames((count, rows, columns), lambda indices, rows: array[indices, rows])

    @staticmethod
    def one_at_a_time(
        shape: tuple[int, int, int], read_one: Callable[[int, slice], np.ndarray]
    ) -> "Frames":
        """Frames from ``read_one(index, rows)``, which may return either byte order."""

        def read(indices: np.ndarray, rows: slice) -> np.ndarray:
            images = [read_one(index, rows) for index in indices.tolist()]
            block = images[0][None] if len(images) == 1 else np.stack(images)
            return np.require(block, block.dtype.newbyteorder("="), ["C", "W"])

        return Frames(shape, read)

    @staticmethod
    def from_sinograms(sinograms: "Frames") -> "Frames":
        """Projections ``[view, row, column]`` from frames stored as ``[row, view, column]``."""
        rows, count, columns = sinograms.shape

        def read(views: np.ndarray, chosen: slice) -> np.ndarray:
            span = slice(views.min(), views.max() + 1)
            lines = (sinograms.read(np.array([row]), span)[0] for row in range(rows)[chosen])
            return np.stack([line[views - span.start] for line in lines], axis=1)

        shape = count, rows, columns
        return Frames(shape, read, count, reads_whole_frames=True, files=sinograms.files)

    @staticmethod
    def joined(groups: "Sequence[Frames]") -> "Frames":
        """Concatenate groups of frames of one size."""
        if len(groups) == 1:
            return groups[0]
        places = [(group, index) for group in groups for index in range(len(group))]

        def read(indices: np.ndarray, rows: slice) -> np.ndarray:
            chosen = (places[index] for index in indices)
            return np.concatenate([group.read(np.array([at]), rows) for group, at in chosen])

        files = tuple(file for group in groups for file in group.files)
        return Frames((len(places), *groups[0].shape[1:]), read, files=files)

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, chosen: np.ndarray) -> "Frames[ArrayT]":
        shape = (len(chosen), *self.shape[1:])
        return replace(self, shape=shape, read=lambda some, rows: self.read(chosen[some], rows))

    def images(self: "Frames") -> Iterator[np.ndarray]:
        """Each whole frame in turn, read together with those that share its chunks."""
        step = min(self.chunk_frames, BATCH_PIXELS // (self.shape[1] * self.shape[2]))
        for span in split(len(self), step):
            yield from self.read(np.arange(span.start, span.stop), slice(None))

    def __getitem__(self: "Frames", index: Index, /) -> np.ndarray:
        frames, rows = both_axes(index)
        return self.read(np.arange(len(self))[frames], rows).astype(np.float32, copy=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Input:
    path: Path
    format: str
    metadata: Mapping[str, Any] = field(default_factory=dict)  # profile keys that the files state
    own_profile: "Profile | None" = None  # NAME.yaml beside the input
    findings: tuple[Finding, ...] = ()

    def with_finding(self, level: Literal["info", "warn"], text: str) -> Self:
        return replace(self, findings=(*self.findings, Finding(level, text)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan(_Input):
    """Raw projections and what the scanner recorded about them."""

    frames: Frames
    angles_deg: np.ndarray | None = None
    angles_file: Path | None = None  # where the angles were read, if not in the scan itself
    flats: Mapping[float, Frames] = field(default_factory=dict)  # by the view they were taken at
    darks: Frames | None = None
    flat_exposure: float = 1.0  # the flats' exposure time over the views'
    # By "flats" or "darks": words for the user on a file that is named so but could not be used.
    unused_flat_dark: Mapping[str, str] = field(default_factory=dict)
    companions: tuple[Path, ...] = ()  # the files outside `path` with its angles, flats or darks
    # By "flats" or "darks", if they were looked for beside the scan: all files with matching names.
    sought: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    hints: Mapping[str, Any] = field(default_factory=dict)  # profile keys that a profile overrules
    convention: tuple[str, ...] = ()  # the keys of metadata and hints that are assumed for a vendor
    stored_axis_column: float | None = None  # the scanner's centre of rotation; a first guess only
    # Per view, the 3 x 3 matrix from (column, row, 1) on an ideal detector to the stored frame.
    warps: np.ndarray | None = None
    absent_views: tuple[int, ...] = ()  # counted in `frames`, but not on disk
    missing: tuple[str, ...] = ()  # the absent views, in words for the user


@dataclass(frozen=True, kw_only=True, eq=False)
class Stack(_Input):
    """Reconstructed slices."""

    volume: Volume
    headers: "tuple[Dataset, ...]" = ()  # from DICOM: a single-frame header for each slice
    padding_value: float | None = None  # what the source declares for pixels that are not image
