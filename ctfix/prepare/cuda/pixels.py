"""Launching preparation's Triton kernels.

Many threads do so. Each reads and uploads its own piece while the others' kernels run, all on
PyTorch's default stream and so in the order of their launch.
"""

import threading
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from ctfix.compute.gpu import small_tensor
from ctfix.prepare.cuda import gaps, kernels
from ctfix.prepare.kernels import FlatField, SignalLimits

PIXELS = 256  # of one Triton program
_LAUNCHING = threading.Lock()  # one thread at a time, since the first launch compiles


def normalise(
    block: Tensor, field: FlatField[Tensor], limits: SignalLimits
) -> tuple[Tensor, tuple[int, int, int]]:
    dark, gains, first_row, flats, flux = field
    per_view = np.stack([np.floor(flats), np.ceil(flats), flats % 1, flux], 1)
    out, counts = torch.empty_like(block), block.new_zeros(2, dtype=torch.int32)
    *levels, across_rows = limits
    tables = dark, gains, small_tensor(per_view, block.device), counts
    numbers = first_row, len(dark), *map(float, levels), bool(across_rows)
    _launch(kernels.to_transmission, block, out, tables, numbers)
    repaired = gaps.fill_gaps(out, 1.0)
    starved, saturated = counts.tolist()
    return out.log_().neg_(), (repaired, starved, saturated)


def resampled(
    block: Tensor, matrices: np.ndarray, x: np.ndarray, y: np.ndarray, squeeze: np.ndarray
) -> Tensor:
    out = block.new_empty((len(block), len(y), len(x)))
    tables = tuple(small_tensor(table, block.device) for table in (matrices, x, y, squeeze))
    _launch(kernels.resample, block.contiguous(), out, tables, block.shape[1:])
    return out


def _launch(
    kernel: Any, block: Tensor, out: Tensor, tables: tuple[Tensor, ...], numbers: tuple[float, ...]
) -> None:
    """Run a kernel over the pixels of ``out``."""
    with _LAUNCHING:
        programs = (triton.cdiv(out.numel(), PIXELS),)
        kernel[programs](block, out, *tables, out.numel(), *out.shape[1:], *numbers, PIXELS)
