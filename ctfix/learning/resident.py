"""Keeping a correction's arrays on the GPU between its passes, while they fit there."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ctfix.blocks.workspace import Store, Workspace
from ctfix.data import Blocks, FilterName, Index, Projections, unmoved
from ctfix.geometry import Geometry
from ctfix.recon import projection
from ctfix.recon.cuda import card
from ctfix.recon.cuda.card import Resident
from ctfix.recon.fbp import reconstruct

_SHARE_OF_CARD = 1 / 24  # for one array: a correction holds about ten, and its networks' work
_SHARE_LEFT_FREE = 1 / 3  # for that work, even when the scan is on the card too


def allocate(shape: tuple[int, ...], work: Workspace) -> Store:
    return Resident.empty(shape) if _fits(shape, work) else work.allocate(shape)


def read(blocks: Blocks, index: Index, work: Workspace) -> Tensor:
    """The block on the models' device. It may share the blocks' memory: do not write to it."""
    block = unmoved(blocks, index)
    if isinstance(block, Tensor):
        return block.to(work.model_device)
    if work.model_device == "cpu":
        return torch.from_numpy(np.require(block, np.float32, "W"))
    return card.on_card(block)


def near_models(blocks: Blocks, work: Workspace) -> Blocks:
    """``blocks``, moved to the GPU if the models are there and it fits."""
    if isinstance(blocks, Resident) or not _fits(blocks.shape, work):
        return blocks
    return Resident(read(blocks, np.s_[:], work))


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
    volume = allocate(geometry.volume_shape, work)
    return reconstruct(Projections(rays, geometry, filter), work, volume).data


def _fits(shape: tuple[int, ...], work: Workspace) -> bool:
    """Whether such an array may stay on the card, and could pass through the host in one piece."""
    if work.model_device == "cpu":
        return False
    usable = card.usable_bytes()
    spare = card.free_bytes() - _SHARE_LEFT_FREE * usable
    return 4 * math.prod(shape) < min(_SHARE_OF_CARD * usable, spare, work.memory_bytes / 8)
