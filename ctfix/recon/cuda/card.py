"""The GPU's memory, and arrays that stay in it from one step to the next."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctfix.blocks.workspace import Store
from ctfix.data import Array, Index
from ctfix.recon.cuda.transfers import PIECE_BYTES, Transfers


def usable_bytes() -> int:
    """What other programs leave of the card, counting what this one holds."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()


def free_bytes() -> int:
    return usable_bytes() - torch.cuda.memory_allocated()


@dataclass(frozen=True)
class Resident:
    """A store on the GPU. It takes tensors as well as arrays."""

    tensor: Tensor

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Resident":
        return cls(torch.empty(shape, dtype=torch.float32, device="cuda"))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        return as_array(self.tensor[index])

    def __setitem__(self, index: Index, block: Array, /) -> None:
        self.tensor[index] = on_card(block)

    def unmoved(self, index: Index) -> Tensor:
        return self.tensor[index]


def on_card(block: Array) -> Tensor:
    with closing(Transfers()) as transfers:
        return transfers.upload(block)


def as_array(tensor: Tensor) -> np.ndarray:
    if not tensor.is_cuda:
        return tensor.numpy()
    array = np.empty(tensor.shape, np.float32)
    _download(tensor, array)
    return array


def write(store: Store, index: Index, block: Tensor) -> None:
    if isinstance(store, Resident):
        store[index] = block
    elif isinstance(store, np.ndarray) and block.is_cuda:
        _download(block, store[index])
    else:
        store[index] = as_array(block)


def _download(tensor: Tensor, out: np.ndarray) -> None:
    if tensor.nbytes < PIECE_BYTES // 2:  # not worth the threads
        out[...] = tensor.cpu().numpy()
        return
    with closing(Transfers()) as transfers:
        transfers.download(tensor.contiguous(), out)
