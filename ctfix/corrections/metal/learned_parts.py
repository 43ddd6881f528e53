"""The networks for parts made of metal, run over a whole scene."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ctfix.compute.arrays import to_numpy, write
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.corrections.metal import erased
from ctfix.corrections.metal.dual_domain import TRAINING_VOXEL_MM, DualDomain
from ctfix.corrections.metal.networks import PartModel
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.virtual import virtual_projector
from ctfix.networks.blockwise import batch_length, map_rows, map_slices, read_tensor
from ctfix.networks.weights import Weights

# A stack's rays were not measured, and lack what its reconstruction threw outside the field.
_LARGEST_DEPARTURE, _LARGEST_VIRTUAL_DEPARTURE = 0.03, 0.07
_TILE = 16  # voxels; the network's coarsest pixel
_FILLED_TILE, _SOLID_VOXEL = 0.008, 0.6  # times the main material


@torch.no_grad()
def denoised(
    scene: Scene, images: Blocks, level: float, slices: list[int], weights: Weights
) -> tuple[Blocks | None, float]:
    """The part cleared of noise and streaks, and how far the network departs from the rays.

    If it departs too far on ``slices``, it has met something it does not know, and gives None.
    """
    backend = scene.backend
    clear = partial(_cleared, weights.load_into(PartModel(), backend.model_device))
    before = [read_tensor(images, np.s_[index : index + 1], backend) / level for index in slices]
    after = [clear(image) for image in before]
    departure = _departure(torch.cat(before), torch.cat(after))
    if departure > (_LARGEST_VIRTUAL_DEPARTURE if scene.is_virtual else _LARGEST_DEPARTURE):
        return None, departure
    tried = {(index, index + 1): image for index, image in zip(slices, after, strict=True)}

    def cleared(span: slice, batch: Tensor) -> Tensor:
        known = tried.pop((span.start, span.stop), None)
        return clear(batch) if known is None else known

    del before, after
    return _without_loss(cleared, images, level, backend), departure


def _cleared(model: PartModel, batch: Tensor) -> Tensor:
    """The network makes air 0, so it runs only on the box that holds the sample."""
    filled = (functional.avg_pool2d(batch, _TILE, ceil_mode=True) > _FILLED_TILE) | (
        functional.max_pool2d(batch, _TILE, ceil_mode=True) > _SOLID_VOXEL
    )
    result, tiles = torch.zeros_like(batch), filled.any(0).nonzero()
    kept = torch.zeros_like(batch, dtype=torch.bool)
    if len(tiles):
        first, stop = tiles.amin(0) * _TILE, (tiles.amax(0) + 1) * _TILE

        def box(margin: int) -> tuple[slice, ...]:
            ends = (first - margin).clamp_min(0).tolist(), (stop + margin).tolist()
            return slice(None), *map(slice, *ends)

        result[box(_TILE)] = model(batch[box(_TILE)])
        kept[box(_TILE // 2)] = True  # the network draws a faint line along its border
    return result * (kept & (batch != 0))


def _without_loss(
    clear: Callable[[slice, Tensor], Tensor], images: Blocks, level: float, backend: Backend
) -> Blocks:
    """Clear the slices, and give each its due once its neighbours are cleared as well."""
    count, *size = images.shape
    result, done = backend.allocate(images.shape, backend.model_device), 0
    nothing = torch.zeros(1, *size, device=backend.model_device)
    beyond = erased.in_cells(nothing).expand(erased.REACH, -1, -1)
    waiting, near = nothing[:0], beyond
    for span in backend.steps("Clearing streaks", count, batch_length(math.prod(size), backend)):
        before = read_tensor(images, span, backend) / level
        after = clear(span, before)
        write(result, span, after)
        waiting = torch.cat([waiting, erased.taken(before, after)])
        near = torch.cat([near, erased.in_cells(waiting[-len(after) :])])
        if span.stop == count:
            near = torch.cat([near, beyond])
        while (ready := min(len(near) - 2 * erased.REACH, len(after))) > 0:
            these, evidence = np.s_[done : done + ready], near[: ready + 2 * erased.REACH]
            restored = erased.restored(
                read_tensor(result, these, backend), waiting[:ready], evidence
            )
            write(result, these, restored * level)
            waiting, near, done = waiting[ready:], near[ready:], done + ready
    return result


def _departure(before: Tensor, after: Tensor) -> float:
    """The change to the slices' rays, noise aside, as a share of the rays."""
    both = functional.avg_pool2d(torch.cat([before, after - before]), -(-before.shape[1] // 512))
    flat = virtual_projector(both.shape[1], len(both))
    rays, change = np.split(flat.forward(to_numpy(both))[:], 2, axis=1)
    return float(np.linalg.norm(ndimage.gaussian_filter(change, (1, 0, 3))) / np.linalg.norm(rays))


def dual_domain(scene: Scene, weights: Weights) -> Blocks:
    backend = scene.backend
    model = weights.load_into(DualDomain(), backend.model_device)
    scale = scene.grid.voxel_mm / TRAINING_VOXEL_MM

    def clear(batch: Tensor) -> Tensor:
        return model.image(batch * scale) / scale * (batch != 0)

    images = scene.fbp(map_rows("Correcting rays", model.rays, backend, scene.rays))
    return map_slices("Correcting slices", clear, backend, images)
