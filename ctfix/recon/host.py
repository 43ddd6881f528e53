"""What engines share whose arrays are NumPy's."""

import numpy as np
import scipy.fft

from ctfix.blocks.spans import split
from ctfix.blocks.threads import in_threads
from ctfix.data import FilterName
from ctfix.geometry import Geometry
from ctfix.recon.filters import RowFilter

FILTERED_AT_ONCE = 1 << 17  # samples; with their spectra they fit a core's cache


class HostEngine:
    concatenate = staticmethod(np.concatenate)

    def close(self) -> None:
        """Nothing runs in the background."""

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.empty(shape, np.float32)

    def row_filter(self, geometry: Geometry, name: FilterName) -> RowFilter:
        return RowFilter.create(geometry, name, lambda array: array.astype(np.float32), scipy.fft)

    def filter(self, block: np.ndarray, row_filter: RowFilter, out: np.ndarray) -> None:
        def filter_views(views: slice) -> None:
            for rows in split(block.shape[1], FILTERED_AT_ONCE // row_filter.length):
                out[views, rows] = row_filter.take(views, rows)(block[views, rows])

        at_once = FILTERED_AT_ONCE // (block.shape[1] * row_filter.length)
        in_threads(filter_views, split(len(block), at_once))
