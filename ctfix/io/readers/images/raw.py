"""Pixels that lie in a file just as they do in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.scan import Frames, check_size
from ctfix.settings.profile import Keys

ReadOne = Callable[[int, slice], np.ndarray]


@dataclass(frozen=True)
class RawLayout:
    """What a headerless file cannot say for itself."""

    dtype: np.dtype
    rows: int
    columns: int
    header_bytes: int = 0

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * self.dtype.itemsize

    def frames_in(self, path: Path) -> int:
        size = path.stat().st_size
        count, rest = divmod(size - self.header_bytes, self.frame_bytes)
        if rest or count < 1:
            raise InputError(
                f"{path}: its {size} bytes are not whole frames of {self.columns} x {self.rows} "
                f"{self.dtype.name}. Check that it is complete, and that the size is right."
            )
        return count

    def read(self, path: Path, index: int, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(self.rows)
        image = np.empty((stop - start, self.columns), self.dtype)
        with path.open("rb") as file:
            file.seek(self.header_bytes + index * self.frame_bytes + start * image.strides[0])
            if file.readinto(image.data) < image.nbytes:
                raise EOFError("the file ends early")
        return image[::step]

    def frames(self, path: Path, count: int) -> Frames:
        return one_by_one((count, self.rows, self.columns), partial(self.read, path))


def raw_layout(path: Path, keys: Keys) -> RawLayout:
    """The layout that the keys give for the headerless file at ``path``."""
    if not (keys.raw_type and keys.rows and keys.columns):
        raise InputError(
            f"{path}: raw frames have no header. Describe them in a profile, or add: "
            "--set raw_type=uint16 --set rows=N --set columns=N"
        )
    check_size(path, 1, keys.rows, keys.columns)
    dtype = np.dtype(keys.raw_type).newbyteorder(keys.raw_byte_order)
    return RawLayout(dtype, keys.rows, keys.columns, keys.raw_header_bytes)


def one_by_one(
    shape: tuple[int, int, int], read_one: ReadOne, reads_whole_frames: bool = False
) -> Frames:
    """Frames from a function that reads some rows of one, in any byte order."""

    def read(indices: np.ndarray, rows: slice) -> np.ndarray:
        images = [read_one(index, rows) for index in indices.tolist()]
        block = images[0][None] if len(images) == 1 else np.stack(images)
        return np.require(block, block.dtype.newbyteorder("="), ["C", "W"])

    return Frames(shape, read, reads_whole_frames=reads_whole_frames)
