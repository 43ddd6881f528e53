"""How much memory the process holds, or has been promised."""

import ctypes
import platform
import weakref

import numpy as np
import psutil


class Ledger:
    """Counts live arrays in full: until it is written, an array is not resident."""

    def __init__(self) -> None:
        self.most_bytes = self._start_bytes = _resident_bytes()  # that were seen to be resident
        self._arrays: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def enter(self, array: np.ndarray) -> np.ndarray:
        self._arrays[id(array)] = array
        return array

    def used_bytes(self) -> int:
        promised = sum(array.nbytes for array in list(self._arrays.values()))
        resident = _resident_bytes()
        self.most_bytes = max(self.most_bytes, resident)
        return max(resident, self._start_bytes + promised)


def give_back_freed() -> None:
    """glibc keeps what was freed between arrays that live on: hundreds of MB after a network."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss
