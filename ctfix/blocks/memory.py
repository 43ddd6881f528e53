"""How much memory the process holds, or has been promised."""

import weakref

import numpy as np
import psutil


class Ledger:
    """Counts live arrays in full: until it is written, an array is not resident."""

    def __init__(self) -> None:
        self._start_bytes = _resident_bytes()
        self._arrays: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def enter(self, array: np.ndarray) -> np.ndarray:
        self._arrays[id(array)] = array
        return array

    def used_bytes(self) -> int:
        promised = sum(array.nbytes for array in list(self._arrays.values()))
        return max(_resident_bytes(), self._start_bytes + promised)


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss
