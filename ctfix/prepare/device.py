"""The steps of preparation that touch every pixel, on the CPU or on a GPU.

All that is decided from a sample of the scan is decided on the CPU, whichever device does these.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

import numpy as np

from ctfix.blocks.workspace import Store, Workspace
from ctfix.data import Array, Index
from ctfix.prepare import kernels, resample
from ctfix.prepare.kernels import Counting, FlatField


class Device(Protocol):
    """Blocks are its own kind of array, ``[view, row, column]``."""

    piece_bytes: int  # that it likes to work on at once

    def room(self, work: Workspace) -> int:
        """The bytes that its pieces may take."""

    def allocate(self, shape: tuple[int, ...], work: Workspace) -> Store: ...

    def holds(self, store: Store) -> bool: ...

    def load(self, array: Array) -> Array:
        """As contiguous float32, copied only if need be."""

    def write(self, store: Store, index: Index, block: Array) -> None: ...

    def flip(self, block: Array, axes: tuple[int, ...]) -> Array: ...

    def normalise(
        self, block: Array, field: FlatField, counting: Counting
    ) -> tuple[Array, tuple[int, int, int]]:
        """The negative logarithm of `kernels.to_transmission`, and its counts. Spoils ``block``."""

    def fill_gaps(self, block: Array, blank: float) -> int:
        """`kernels.fill_gaps` of each frame."""

    def resample(
        self, block: Array, matrices: np.ndarray, x: np.ndarray, y: np.ndarray, squeeze: np.ndarray
    ) -> Array:
        """`resample.resample` of each frame, by its own matrix."""

    def means(self, block: Array, groups: list[np.ndarray]) -> np.ndarray:
        """The mean frame of each group of views."""

    def jitters(self, block: Array, groups: np.ndarray, steady_bend: np.ndarray) -> np.ndarray:
        """For each group, how far the curvature along the columns strays from its steady value."""


class Host:
    piece_bytes = 2 << 20  # stays in the processor's cache
    flip = staticmethod(np.flip)

    def room(self, work: Workspace) -> int:
        return work.free_bytes

    def allocate(self, shape: tuple[int, ...], work: Workspace) -> Store:
        return work.allocate(shape)

    def holds(self, store: Store) -> bool:
        return True

    def load(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array, np.float32)

    def write(self, store: Store, index: Index, block: np.ndarray) -> None:
        store[index] = block

    def normalise(
        self, block: np.ndarray, field: FlatField, counting: Counting
    ) -> tuple[np.ndarray, tuple[int, int, int]]:
        counts = kernels.to_transmission(block, field, counting)
        return np.negative(np.log(block, out=block), out=block), counts

    def fill_gaps(self, block: np.ndarray, blank: float) -> int:
        return sum(kernels.fill_gaps(frame, blank) for frame in block)

    def resample(
        self,
        block: np.ndarray,
        matrices: np.ndarray,
        x: np.ndarray,
        y: np.ndarray,
        squeeze: np.ndarray,
    ) -> np.ndarray:
        out = np.empty((len(block), len(y), len(x)), np.float32)
        for frame, matrix, result in zip(block, matrices, out, strict=True):
            resample.resample(frame, matrix, x, y, result, squeeze)
        return out

    def means(self, block: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
        totals = np.zeros((len(groups), *block.shape[1:]), np.float32)
        for total, views in zip(totals, groups, strict=True):
            kernels.add_views(block, views, total)
            total /= len(views)
        return totals

    def jitters(self, block: np.ndarray, groups: np.ndarray, steady_bend: np.ndarray) -> np.ndarray:
        return kernels.jitters(block, groups, steady_bend)


HOST: Device = Host()


@contextmanager
def opened(name: str) -> Iterator[Device]:
    """PyTorch and Triton are imported only for a GPU."""
    if name == "cpu":
        yield HOST
        return
    from ctfix.prepare.cuda.device import CudaDevice

    with closing(CudaDevice()) as device:
        yield device
