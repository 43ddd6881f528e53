"""Running tensor functions over arrays that may not fit in memory."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ctfix.blocks.spans import split
from ctfix.blocks.workspace import Workspace
from ctfix.data import Blocks
from ctfix.learning.resident import allocate, read
from ctfix.recon.cuda.card import usable_bytes, write

_WORKING_BYTES = 600  # that a network needs for each pixel of one image
_ROWS_AT_ONCE = 32  # a scratch file gives up rows in short runs, so read several together


def batch_length(pixels_each: int, work: Workspace) -> int:
    """One image at a time keeps a CPU's caches warm; a GPU needs many."""
    if work.model_device == "cpu":
        return 1
    return max(1, min(usable_bytes() // 4 // _WORKING_BYTES, 1 << 23) // pixels_each)


@torch.no_grad()
def map_slices(name: str, step: Callable[..., Tensor], work: Workspace, *volumes: Blocks) -> Blocks:
    """Apply ``step`` to the same slices ``[batch, row, column]`` of each volume."""
    slices, rows, columns = volumes[0].shape
    result = allocate(volumes[0].shape, work)
    for batch in work.steps(name, slices, batch_length(rows * columns, work)):
        write(result, batch, step(*(read(volume, batch, work) for volume in volumes)))
    return result


@torch.no_grad()
def map_rows(name: str, step: Callable[..., Tensor], work: Workspace, *scans: Blocks) -> Blocks:
    """Apply ``step`` to the same sinograms ``[batch, view, column]`` of each scan."""
    views, rows, columns = scans[0].shape
    result = allocate(scans[0].shape, work)
    affordable = work.block_length(4 * views * columns * (len(scans) + 2), share=0.25)
    for span in work.steps(name, rows, min(affordable, _ROWS_AT_ONCE)):
        blocks = [read(scan, np.s_[:, span], work).transpose(0, 1) for scan in scans]
        batches = split(len(blocks[0]), batch_length(views * columns, work))
        done = [step(*(block[batch].contiguous() for block in blocks)) for batch in batches]
        write(result, np.s_[:, span], torch.cat([part.transpose(0, 1) for part in done], 1))
    return result
