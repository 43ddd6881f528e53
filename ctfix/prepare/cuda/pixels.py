"""The GPU's side of `ctfix.prepare.pixels`, which describes each function.

Many threads call these. Each reads and uploads its own piece while the others' kernels run, all on
PyTorch's default stream and so in the order of their launch.
"""

import threading
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from ctfix.compute.gpu import small_tensor
from ctfix.prepare.cuda import kernels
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
    repaired = fill_gaps(out, 1.0)
    starved, saturated = counts.tolist()
    return out.log_().neg_(), (repaired, starved, saturated)


def resample(
    block: Tensor, matrices: np.ndarray, x: np.ndarray, y: np.ndarray, squeeze: np.ndarray
) -> Tensor:
    out = block.new_empty((len(block), len(y), len(x)))
    tables = tuple(small_tensor(table, block.device) for table in (matrices, x, y, squeeze))
    _launch(kernels.resample, block.contiguous(), out, tables, block.shape[1:])
    return out


def fill_gaps(block: Tensor, blank: float) -> int:
    """Interpolate what is not finite. Only the gaps' indices are worked on, so few cost little."""
    pixels, (_, rows, columns) = block.view(-1), block.shape
    gaps = (~pixels.isfinite()).nonzero()[:, 0]
    if not len(gaps):
        return 0
    line = gaps // columns
    # The same number for all of a run of gaps in one row, and rising from run to run.
    run = gaps + line - torch.arange(len(gaps), device=gaps.device)
    before = gaps[torch.searchsorted(run, run)] - 1
    after = gaps[torch.searchsorted(run, run, right=True) - 1] + 1
    left = _value(pixels, before, before >= line * columns)
    right = _value(pixels, after, after < (line + 1) * columns)
    between = left + (gaps - before) / (after - before) * (right - left)
    pixels[gaps] = between.where(~between.isnan(), torch.fmax(left, right))

    lost = gaps[pixels[gaps].isnan()]  # whole rows
    if len(lost):
        row = lost // columns % rows
        above = _value(pixels, lost - columns, row > 0)
        below = _value(pixels, lost + columns, row < rows - 1)
        pixels[lost] = torch.stack([above, below]).nanmean(0).nan_to_num(blank)
    return len(gaps)


def _value(pixels: Tensor, places: Tensor, exists: Tensor) -> Tensor:
    """The pixels at ``places``, or NaN where there is none."""
    return pixels[places * exists].masked_fill_(~exists, torch.nan)


def _launch(
    kernel: Any, block: Tensor, out: Tensor, tables: tuple[Tensor, ...], numbers: tuple[float, ...]
) -> None:
    """Run a kernel over the pixels of ``out``."""
    with _LAUNCHING:
        programs = (triton.cdiv(out.numel(), PIXELS),)
        kernel[programs](block, out, *tables, out.numel(), *out.shape[1:], *numbers, PIXELS)
