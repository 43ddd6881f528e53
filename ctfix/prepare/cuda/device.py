"""The GPU behind the `Device` interface.

Many threads call it. Each reads and uploads its own piece while the others' kernels run, all on
PyTorch's default stream and so in the order of their launch.
"""

import math
import threading
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from ctfix.blocks.workspace import Store, Workspace
from ctfix.data import Array
from ctfix.prepare.cuda import gaps, kernels
from ctfix.prepare.kernels import Counting, FlatField
from ctfix.recon.cuda import card
from ctfix.recon.cuda.transfers import Transfers
from ctfix.recon.tensors import place

PIXELS = 256  # of one program
SCAN_SHARE = 1 / 3  # of the free memory; the rest is for corrections and slabs


class CudaDevice:
    piece_bytes = 32 << 20
    fill_gaps = staticmethod(gaps.fill_gaps)
    flip = staticmethod(torch.flip)
    write = staticmethod(card.write)

    def __init__(self) -> None:
        self._transfers, self._launching = Transfers(), threading.Lock()

    def close(self) -> None:
        self._transfers.close()

    def room(self, work: Workspace) -> int:
        """On the card, a piece that is all gaps takes three times the usual copies."""
        return min(work.free_bytes, card.free_bytes() // 3)

    def allocate(self, shape: tuple[int, ...], work: Workspace) -> Store:
        fits = 4 * math.prod(shape) < SCAN_SHARE * card.free_bytes()
        return card.Resident.empty(shape) if fits else work.allocate(shape)

    def holds(self, store: Store) -> bool:
        return isinstance(store, card.Resident)

    def load(self, array: Array) -> Tensor:
        return self._transfers.upload(array).contiguous()

    def normalise(
        self, block: Tensor, field: FlatField, counting: Counting
    ) -> tuple[Tensor, tuple[int, int, int]]:
        dark, gains, first_row, flats, flux = field
        per_view = np.stack([np.floor(flats), np.ceil(flats), flats % 1, flux], 1)
        out, counts = torch.empty_like(block), block.new_zeros(2, dtype=torch.int32)
        *levels, across_rows = counting
        self._launch(
            kernels.to_transmission,
            (block, out, dark, gains, place(per_view, block.device), counts),
            (first_row, len(dark), *map(float, levels), bool(across_rows)),
        )
        repaired = gaps.fill_gaps(out, 1.0)
        starved, saturated = counts.tolist()
        return out.log_().neg_(), (repaired, starved, saturated)

    def resample(
        self, block: Tensor, matrices: np.ndarray, x: np.ndarray, y: np.ndarray, squeeze: np.ndarray
    ) -> Tensor:
        out = block.new_empty((len(block), len(y), len(x)))
        tables = (place(table, block.device) for table in (matrices, x, y, squeeze))
        self._launch(kernels.resample, (block.contiguous(), out, *tables), block.shape[1:])
        return out

    def means(self, block: Tensor, groups: list[np.ndarray]) -> np.ndarray:
        """One index for all groups, since each is sent to the card and waited for."""
        grouped = block[np.concatenate(groups)].split([len(views) for views in groups])
        return card.as_array(torch.stack([frames.mean(0) for frames in grouped]))

    def jitters(self, block: Tensor, groups: np.ndarray, steady_bend: np.ndarray) -> np.ndarray:
        frames = block[groups]
        bend = frames.diff(2, prepend=frames[..., :1], append=frames[..., -1:])
        return card.as_array(bend.sub_(place(steady_bend, block.device)).abs_().mean(1))

    def _launch(self, kernel: Any, tensors: tuple[Tensor, ...], numbers: tuple[Any, ...]) -> None:
        """Over the pixels of the second tensor. One thread at a time, since the first compiles."""
        pixels, (_, rows, columns) = tensors[1].numel(), tensors[1].shape
        with self._launching:
            kernel[(triton.cdiv(pixels, PIXELS),)](
                *tensors, pixels, rows, columns, *numbers, PIXELS
            )
