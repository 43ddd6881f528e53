"""An array in a nameless file, which the system removes however the process ends."""

import math
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from ctfix.compute.blocks import Index, block_shape, index_ranges
from ctfix.errors import InputError


class ScratchArray:
    """A `Store` on disk. It is not memory-mapped, since mapped pages would count as memory."""

    def __init__(self, shape: tuple[int, ...], folder: Path | None) -> None:
        self.shape = shape
        size = 4 * math.prod(shape)
        check_scratch(folder, size)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed with the array)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        if size and hasattr(os, "posix_fallocate"):  # so that the next array sees what is left
            os.posix_fallocate(self._file.fileno(), 0, size)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        block, offsets = np.empty(block_shape(self.shape, index), np.float32), self._offsets(index)
        if block.shape[1] < self.shape[1] and block.size and hasattr(os, "posix_fadvise"):
            # The disk then fetches all runs at once, and the next rows while these are used.
            for offset in offsets:
                os.posix_fadvise(
                    self._file.fileno(), offset, 2 * block[0].nbytes, os.POSIX_FADV_WILLNEED
                )
        with self._lock:
            for offset, plane in zip(offsets, block, strict=True):
                self._file.seek(offset)
                self._file.readinto(plane.data)
        return block

    def __setitem__(self, index: Index, block: np.ndarray, /) -> None:
        block = np.broadcast_to(block, block_shape(self.shape, index))
        with self._lock:
            for offset, plane in zip(self._offsets(index), block, strict=True):
                self._file.seek(offset)
                self._file.write(np.ascontiguousarray(plane, np.float32).data)

    def _offsets(self, index: Index) -> list[int]:
        """Where in the file each plane of a block starts."""
        planes, rows = index_ranges(self.shape, index)
        if rows.step != 1:
            raise IndexError("the rows of a block must be consecutive")
        row_bytes = 4 * math.prod(self.shape[2:])
        return [(plane * self.shape[1] + rows.start) * row_bytes for plane in planes]


def check_scratch(folder: Path | None, size: int) -> None:
    folder = folder or Path(tempfile.gettempdir())
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{folder}: {size / 1e9:.1f} GB of scratch space is needed and {free / 1e9:.1f} GB "
            "is free. Make room there, or raise --memory."
        )
