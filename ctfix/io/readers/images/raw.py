"""Uncompressed pixels at a known place in a file: raw frames, and most TIFF pages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import RAW
from ctfix.scan import Frames, check_size
from ctfix.settings.profile import Keys

# For a series with one frame a file: rows and columns, ``read(path, rows)``, and whether that has
# to decode the whole frame.
SeriesReader = tuple[tuple[int, int], Callable[[Path, slice], np.ndarray], bool]


@dataclass(frozen=True)
class RawLayout:
    """The type, size and position of the frames in a file."""

    dtype: np.dtype
    rows: int
    columns: int
    header_bytes: int = 0

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * self.dtype.itemsize

    def count_frames(self, path: Path) -> int:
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

    def read_only_frame(self, path: Path, rows: slice) -> np.ndarray:
        if self.count_frames(path) > 1:
            raise InputError(f"{path}: holds several frames. Check rows, columns and raw_type.")
        return self.read(path, 0, rows)

    def frames(self, path: Path, count: int) -> Frames:
        return Frames.one_at_a_time((count, self.rows, self.columns), partial(self.read, path))


def raw_layout(path: Path, keys: Keys) -> RawLayout | None:
    """The layout that the keys give for a headerless file; None for a file of another format."""
    if path.suffix.lower() not in RAW:
        return None
    if not (keys.raw_type and keys.rows and keys.columns):
        raise InputError(
            f"{path}: raw frames have no header. Describe them in a profile, or add: "
            "--set raw_type=uint16 --set rows=N --set columns=N"
        )
    check_size(path, 1, keys.rows, keys.columns)
    dtype = np.dtype(keys.raw_type).newbyteorder(keys.raw_byte_order)
    return RawLayout(dtype, keys.rows, keys.columns, keys.raw_header_bytes)
