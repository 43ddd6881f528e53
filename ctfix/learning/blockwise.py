"""Running tensor functions over arrays that may not fit in memory."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ctfix.blocks.threads import split
from ctfix.blocks.workspace import Workspace
from ctfix.data import Blocks

_GPU_BATCH_PIXELS = 1 << 23
_WORKING_BYTES = 400  # that a network needs for each pixel of one image


def as_tensor(block: np.ndarray, work: Workspace) -> Tensor:
    """``block`` on the models' device. On the CPU this shares its memory: do not write to it."""
    return torch.from_numpy(np.require(block, np.float32, "W")).to(work.model_device)


def batches(count: int, pixels_each: int, work: Workspace) -> Iterator[slice]:
    """One image at a time keeps a CPU's caches warm; a GPU needs many."""
    on_cpu = work.model_device == "cpu"
    return iter(split(count, 1 if on_cpu else max(1, _GPU_BATCH_PIXELS // pixels_each)))


@torch.no_grad()
def map_slices(name: str, step: Callable[..., Tensor], work: Workspace, *volumes: Blocks) -> Blocks:
    """Apply ``step`` to the same slices ``[batch, row, column]`` of each volume."""
    slices, rows, columns = volumes[0].shape
    result = work.allocate(volumes[0].shape)
    for batch in batches(slices, rows * columns, work):
        work.progress(name, batch.start, slices)
        result[batch] = step(*(as_tensor(v[batch], work) for v in volumes)).cpu().numpy()
    work.progress(name, slices, slices)
    return result


@torch.no_grad()
def map_rows(name: str, step: Callable[..., Tensor], work: Workspace, *scans: Blocks) -> Blocks:
    """Apply ``step`` to the same sinograms ``[batch, view, column]`` of each scan."""
    views, rows, columns = scans[0].shape
    result = work.allocate(scans[0].shape)
    bytes_each = 4 * views * columns * (len(scans) + 1)
    spare_rows = _WORKING_BYTES // (4 * (len(scans) + 1))
    step_rows = min(max(1, work.block_length(bytes_each) - spare_rows), 32)
    for span in work.steps(name, rows, step_rows):
        blocks = [as_tensor(scan[:, span], work).transpose(0, 1) for scan in scans]
        done = np.empty((views, span.stop - span.start, columns), np.float32)
        for batch in batches(done.shape[1], views * columns, work):
            sinograms = step(*(block[batch].contiguous() for block in blocks))
            done[:, batch] = sinograms.transpose(0, 1).cpu().numpy()
        result[:, span] = done
    return result
