"""What engines share whose arrays are NumPy's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import scipy.fft

from ctfix.blocks.spans import split
from ctfix.blocks.threads import in_threads
from ctfix.blocks.workspace import Store
from ctfix.data import Blocks, FilterName
from ctfix.geometry import Geometry
from ctfix.recon.filters import RowFilter

FILTERED_AT_ONCE = 1 << 17  # samples; with their spectra they fit a core's cache

StoreSlab = Callable[[Store, slice], None]  # puts finished slices into ``volume[slab]``


class HostEngine(ABC):
    concatenate = staticmethod(np.concatenate)

    def __init__(self) -> None:
        self._storer = ThreadPoolExecutor(1)
        self._storing: list[Future[None]] = []

    def close(self) -> None:
        with self._storer:
            self.drop_slab()

    def drop_slab(self) -> None:
        while self._storing:
            self._storing.pop().result()

    @abstractmethod
    def sum_views(
        self, chunks: Iterable[tuple[slice, np.ndarray]], geometry: Geometry
    ) -> StoreSlab: ...

    def backproject(
        self,
        chunks: Iterable[tuple[slice, np.ndarray]],
        geometry: Geometry,
        volume: Store,
        slab: slice,
    ) -> None:
        store_slab = self.sum_views(chunks, geometry)
        self.drop_slab()
        self._storing.append(self._storer.submit(store_slab, volume, slab))

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.empty(shape, np.float32)

    def row_filter(self, geometry: Geometry, name: FilterName) -> RowFilter:
        return RowFilter.create(geometry, name, lambda array: array.astype(np.float32), scipy.fft)

    def filter(self, scan: Blocks, rows: slice, row_filter: RowFilter, out: np.ndarray) -> None:
        block, row_filter = scan[:, rows], row_filter.take(rows=rows)

        def filter_views(views: slice) -> None:
            for few in split(block.shape[1], FILTERED_AT_ONCE // row_filter.length):
                out[views, few] = row_filter.take(views, few)(block[views, few])

        at_once = FILTERED_AT_ONCE // (block.shape[1] * row_filter.length)
        in_threads(filter_views, split(len(block), at_once))
