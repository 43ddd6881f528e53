"""`ctfix.prepare.kernels.fill_gaps` for a whole block of tensors, in time linear in the gaps."""

import torch
from torch import Tensor


def fill_gaps(block: Tensor, blank: float) -> int:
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
    return pixels[places * exists].masked_fill_(~exists, torch.nan)
