"""An array in a nameless file, which the system removes however the process ends."""

import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ctfix.data import Index
from ctfix.errors import InputError


class ScratchArray:
    """Float32, read and written in blocks: pages of a mapped file would count as memory."""

    def __init__(self, shape: tuple[int, ...], folder: Path | None) -> None:
        self.shape = shape
        folder, size = folder or Path(tempfile.gettempdir()), 4 * math.prod(shape)
        free = shutil.disk_usage(folder).free
        if size > free:
            raise InputError(
                f"{folder}: {size / 1e9:.1f} GB of scratch space is needed and {free / 1e9:.1f} GB "
                "is free. Make room there, or raise --memory."
            )
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed with the array)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        if size and hasattr(os, "posix_fallocate"):  # so that the next array sees what is left
            os.posix_fallocate(self._file.fileno(), 0, size)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        block = np.empty(block_shape(self.shape, index), np.float32)
        with self._lock:
            for plane in self._seek_planes(index):
                self._file.readinto(block[plane].data)
        return block

    def __setitem__(self, index: Index, block: np.ndarray, /) -> None:
        block = np.broadcast_to(block, block_shape(self.shape, index))
        with self._lock:
            for plane in self._seek_planes(index):
                self._file.write(np.ascontiguousarray(block[plane], np.float32).data)

    def _seek_planes(self, index: Index) -> Iterator[int]:
        """Count through a block's planes, with the file at the start of each."""
        planes, rows = index_ranges(self.shape, index)
        if rows.step != 1:
            raise IndexError("the rows of a block must be consecutive")
        for count, plane in enumerate(planes):
            self._file.seek(4 * (plane * self.shape[1] + rows.start) * math.prod(self.shape[2:]))
            yield count


def index_ranges(shape: tuple[int, ...], index: Index) -> tuple[range, range]:
    """What ``index`` selects along the first two axes."""
    planes, rows = index if isinstance(index, tuple) else (index, slice(None))
    return range(shape[0])[planes], range(shape[1])[rows]


def block_shape(shape: tuple[int, ...], index: Index) -> tuple[int, ...]:
    return *map(len, index_ranges(shape, index)), *shape[2:]
