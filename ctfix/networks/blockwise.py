"""Running tensor functions over arrays that may not fit in memory."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ctfix.compute import gpu
from ctfix.compute.arrays import write
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks, Index, read_in_place
from ctfix.compute.spans import split

_WORKING_BYTES = 600  # that a network needs for each pixel of one image
_ROWS_AT_ONCE = 32  # reading single rows from a scratch file is slow


def read_tensor(blocks: Blocks, index: Index, backend: Backend) -> Tensor:
    """Read a block onto the models' device. Do not write to it: it may share ``blocks``' memory."""
    block = read_in_place(blocks, index)
    if backend.model_device == "cuda":
        return gpu.upload(block)
    if isinstance(block, Tensor):
        return block.cpu()
    return torch.from_numpy(np.require(block, np.float32, "W"))


def batch_length(pixels_each: int, backend: Backend) -> int:
    """How many images a network gets at once: one keeps a CPU's caches warm; a GPU needs many."""
    if backend.model_device == "cpu":
        return 1
    return max(1, min(backend.room("cuda") // _WORKING_BYTES, 1 << 23) // pixels_each)


@torch.no_grad()
def map_slices(
    name: str, step: Callable[..., Tensor], backend: Backend, *volumes: Blocks
) -> Blocks:
    """Apply ``step`` to the same slices ``[batch, row, column]`` of each volume."""
    slices, rows, columns = volumes[0].shape
    result = backend.allocate(volumes[0].shape, backend.model_device)
    for batch in backend.steps(name, slices, batch_length(rows * columns, backend)):
        write(result, batch, step(*(read_tensor(volume, batch, backend) for volume in volumes)))
    return result


@torch.no_grad()
def map_rows(name: str, step: Callable[..., Tensor], backend: Backend, *scans: Blocks) -> Blocks:
    """Apply ``step`` to the same sinograms ``[batch, view, column]`` of each scan."""
    views, rows, columns = scans[0].shape
    result = backend.allocate(scans[0].shape, backend.model_device)
    affordable = backend.block_length(4 * views * columns * (len(scans) + 2), share=0.25)
    for span in backend.steps(name, rows, min(affordable, _ROWS_AT_ONCE)):
        blocks = [read_tensor(scan, np.s_[:, span], backend).transpose(0, 1) for scan in scans]
        batches = split(len(blocks[0]), batch_length(views * columns, backend))
        done = [step(*(block[batch].contiguous() for block in blocks)) for batch in batches]
        write(result, np.s_[:, span], torch.cat([part.transpose(0, 1) for part in done], 1))
    return result
