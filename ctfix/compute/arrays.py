"""Moving blocks between NumPy on the CPU and PyTorch on the GPU.

PyTorch takes seconds to import, so that happens only when a block goes to the GPU.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import numpy as np

from ctfix.compute.blocks import Array, ArrayT, Index, Store, block_shape

if TYPE_CHECKING:
    from torch import Tensor
    from typing_extensions import TypeIs

Device = Literal["cpu", "cuda"]


def is_tensor(array: object) -> "TypeIs[Tensor]":
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def to_numpy(array: Array) -> np.ndarray:
    """The array itself, or a tensor's values; those are copied only if they are on the GPU."""
    if isinstance(array, np.ndarray):
        return array
    if not array.is_cuda:
        return array.numpy()
    result = np.empty(array.shape, np.float32)
    write(result, np.s_[:], array)
    return result


def to_device(array: Array, device: Device) -> Array:
    """As contiguous float32: a NumPy array for the CPU, a tensor for the GPU."""
    if device == "cpu":
        return np.ascontiguousarray(to_numpy(array), np.float32)
    from ctfix.compute import gpu

    return gpu.upload(array).contiguous()


def write(store: Store, index: Index, block: Array) -> None:
    """``store[index] = block``, wherever either of them is."""
    if isinstance(block, np.ndarray) or not block.is_cuda:
        store[index] = to_numpy(block)
    else:
        from ctfix.compute import gpu

        gpu.write(store, index, block)


@contextmanager
def writing(store: Store, index: Index) -> Iterator[np.ndarray]:
    """An array to fill that becomes ``store[index]``; no copy is made if the store is in memory."""
    if isinstance(store, np.ndarray):
        yield store[index]
    else:
        yield (block := np.empty(block_shape(store.shape, index), np.float32))
        store[index] = block


def empty_store(shape: tuple[int, ...], device: Device) -> Store:
    """Uninitialised storage on that device, for a block that is known to fit there."""
    if device == "cpu":
        return np.empty(shape, np.float32)
    from ctfix.compute.gpu import GpuArray

    return GpuArray.empty(shape)


def concatenate(first: Array, second: Array, axis: int) -> Array:
    if isinstance(first, np.ndarray):
        return np.concatenate([first, second], axis)
    return sys.modules["torch"].cat([first, second], axis)


def flip(array: ArrayT, axes: tuple[int, ...]) -> ArrayT:
    return np.flip(array, axes) if isinstance(array, np.ndarray) else array.flip(axes)


def beside(block: ArrayT, table: np.ndarray) -> ArrayT:
    """A small table as float32 in the place where ``block`` is, to do arithmetic with it."""
    if isinstance(block, np.ndarray):
        return np.ascontiguousarray(table, np.float32)
    from ctfix.compute.gpu import small_tensor

    return small_tensor(table, block.device)
