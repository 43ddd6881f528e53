"""Keeping a correction's arrays on the GPU between its passes, while they fit there."""

import math
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ctfix.blocks.spans import split
from ctfix.blocks.workspace import Store, Workspace
from ctfix.data import Blocks, FilterName, Index, Projections
from ctfix.geometry import Geometry
from ctfix.recon import projection
from ctfix.recon.cuda.transfers import Transfers
from ctfix.recon.fbp import reconstruct

_SHARE_OF_CARD = 1 / 24  # for one array: a correction holds about ten, and its networks' work


@dataclass(frozen=True)
class Resident:
    """Blocks that live on the GPU."""

    tensor: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        return as_array(self.tensor[index])


def as_tensor(block: np.ndarray, work: Workspace) -> Tensor:
    """``block`` on the models' device. On the CPU this shares its memory: do not write to it."""
    if work.model_device == "cpu":
        return torch.from_numpy(np.require(block, np.float32, "W"))
    with closing(Transfers()) as transfers:
        return transfers.upload(block)


def as_array(tensor: Tensor) -> np.ndarray:
    if not tensor.is_cuda:
        return tensor.numpy()
    array = np.empty(tensor.shape, np.float32)
    with closing(Transfers()) as transfers:
        transfers.download(tensor.contiguous(), array)
    return array


def allocate(shape: tuple[int, ...], work: Workspace) -> Store | Resident:
    return (
        Resident(torch.empty(shape, device="cuda")) if _fits(shape, work) else work.allocate(shape)
    )


def read(blocks: Blocks, index: Index, work: Workspace) -> Tensor:
    return blocks.tensor[index] if isinstance(blocks, Resident) else as_tensor(blocks[index], work)


def write(store: Store | Resident, index: Index, block: Tensor) -> None:
    if isinstance(store, Resident):
        store.tensor[index] = block
    else:
        store[index] = as_array(block)


def near_models(blocks: Blocks, work: Workspace) -> Blocks:
    """``blocks``, moved to the GPU if the models are there and it fits."""
    if isinstance(blocks, Resident) or not _fits(blocks.shape, work):
        return blocks
    return Resident(as_tensor(blocks[:], work))


def on_host(blocks: Blocks) -> Blocks:
    return blocks[:] if isinstance(blocks, Resident) else blocks


def project(volume: Blocks, geometry: Geometry, work: Workspace) -> Blocks:
    if not (
        isinstance(volume, Resident)
        and work.engine == "cuda"
        and _fits(geometry.projection_shape, work)
    ):
        return projection.project(volume, geometry, work)
    from ctfix.recon.cuda import engine

    return Resident(engine.project(volume.tensor, replace(geometry, field_radius_mm=math.inf)))


def fbp(rays: Blocks, geometry: Geometry, filter: FilterName, work: Workspace) -> Blocks:
    if not (
        isinstance(rays, Resident) and work.engine == "cuda" and _fits(geometry.volume_shape, work)
    ):
        return reconstruct(Projections(rays, geometry, filter), work).data
    from ctfix.recon.cuda import engine

    with closing(engine.CudaEngine()) as gpu:
        row_filter, volume = gpu.row_filter(geometry, filter), gpu.empty(geometry.volume_shape)
    parts = split(geometry.views, engine.FILTERED_AT_ONCE // (geometry.rows * row_filter.length))
    filtered = torch.cat([row_filter.take(views)(rays.tensor[views]) for views in parts])
    engine.backproject([(slice(0, geometry.views), filtered)], row_filter.geometry, volume)
    return Resident(volume)


def _fits(shape: tuple[int, ...], work: Workspace) -> bool:
    """Whether such an array may stay on the card, and could come back to the host in one piece."""
    if work.model_device == "cpu":
        return False
    card_bytes = torch.cuda.get_device_properties(0).total_memory
    return 4 * math.prod(shape) < min(_SHARE_OF_CARD * card_bytes, work.memory_bytes / 8)
