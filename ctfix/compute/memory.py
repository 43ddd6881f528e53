"""How much memory the process uses."""

import ctypes
import platform
import weakref

import numpy as np
import psutil


class MemoryUse:
    """Resident memory, or more if tracked arrays are allocated but not yet written."""

    def __init__(self) -> None:
        self.peak_bytes = self._start_bytes = _resident_bytes()
        self._arrays: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def track(self, array: np.ndarray) -> np.ndarray:
        self._arrays[id(array)] = array
        return array

    def used_bytes(self) -> int:
        tracked = sum(array.nbytes for array in list(self._arrays.values()))
        resident = _resident_bytes()
        self.peak_bytes = max(self.peak_bytes, resident)
        return max(resident, self._start_bytes + tracked)


def release_freed_memory() -> None:
    """Make glibc return freed memory to the system. It keeps hundreds of MB after a network."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss
