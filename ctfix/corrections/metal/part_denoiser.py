"""Denoising a linearised metal part with a network, for ``--denoise``."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ctfix.compute.arrays import to_numpy, write
from ctfix.compute.blocks import Blocks
from ctfix.corrections.metal.faint_features import REACH, bin_to_cells, removed_detail, restore
from ctfix.corrections.metal.networks import PartModel
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.virtual import virtual_projector
from ctfix.networks.blockwise import batch_length, read_tensor
from ctfix.networks.weights import Weights

# A stack's sinograms were not measured, and lack what its reconstruction threw outside the field.
_LARGEST_DEPARTURE, _LARGEST_DEPARTURE_IN_STACK = 0.03, 0.07
_TILE = 16  # voxels; the network's coarsest pixel
_FILLED_TILE, _SOLID_VOXEL = 0.008, 0.6  # times the main material


@torch.no_grad()
def denoise_part(
    scene: Scene, images: Blocks, level: float, slices: list[int], weights: Weights
) -> tuple[Blocks | None, float]:
    """Remove noise and streaks from linearised slices whose main material reads ``level``.

    Also returns how far the network departs from the projections of ``slices``. If that is too far,
    it has met something that it does not know, and the result is None.
    """
    backend, field = scene.backend, scene.field_mask()
    model = weights.load_into(PartModel(), backend.model_device)

    def run(span: slice) -> tuple[Tensor, Tensor, Tensor]:
        """Those slices before and after the network, and their field mask."""
        before, mask = read_tensor(images, span, backend) / level, read_tensor(field, span, backend)
        return before, _run_on_sample(model, before) * mask, mask > 0

    probed = {(index, index + 1): run(slice(index, index + 1)) for index in slices}
    departure = _departure(*(torch.cat([one[at] for one in probed.values()]) for at in (0, 1)))
    if departure > (_LARGEST_DEPARTURE_IN_STACK if scene.is_stack else _LARGEST_DEPARTURE):
        return None, departure

    # Features are restored `REACH` slices behind the network, since they need their neighbours.
    count, *size = images.shape
    result, done = backend.allocate(images.shape, backend.model_device), 0
    blank = torch.zeros(1, *size, device=backend.model_device)
    padding = bin_to_cells(blank).expand(REACH, -1, -1)
    pending, cells = blank[:0], padding
    for span in backend.steps("Clearing streaks", count, batch_length(math.prod(size), backend)):
        key = span.start, span.stop
        before, after, mask = probed.pop(key) if key in probed else run(span)
        write(result, span, after)
        pending = torch.cat([pending, removed_detail(before, after, mask)])
        cells = torch.cat([cells, bin_to_cells(pending[-len(after) :])])
        if span.stop == count:
            cells = torch.cat([cells, padding])
        while (ready := min(len(cells) - 2 * REACH, len(after))) > 0:
            batch, evidence = np.s_[done : done + ready], cells[: ready + 2 * REACH]
            denoised = read_tensor(result, batch, backend)
            write(result, batch, restore(denoised, pending[:ready], evidence) * level)
            pending, cells, done = pending[ready:], cells[ready:], done + ready
    return result, departure


def _run_on_sample(model: PartModel, batch: Tensor) -> Tensor:
    """Run the network on the box that holds the sample. The rest is air, which it would make 0."""
    filled = functional.avg_pool2d(batch, _TILE, ceil_mode=True) > _FILLED_TILE
    filled |= functional.max_pool2d(batch, _TILE, ceil_mode=True) > _SOLID_VOXEL
    result, tiles = torch.zeros_like(batch), filled.any(0).nonzero()
    kept = torch.zeros_like(batch, dtype=torch.bool)
    if len(tiles):
        first, stop = tiles.amin(0) * _TILE, (tiles.amax(0) + 1) * _TILE

        def box(margin: int) -> tuple[slice, ...]:
            ends = (first - margin).clamp_min(0).tolist(), (stop + margin).tolist()
            return slice(None), *map(slice, *ends)

        result[box(_TILE)] = model(batch[box(_TILE)])
        kept[box(_TILE // 2)] = True  # the network draws a faint line along its border
    return result * kept


def _departure(before: Tensor, after: Tensor) -> float:
    """The change to the slices' projections, noise aside, as a share of those projections."""
    both = functional.avg_pool2d(torch.cat([before, after - before]), -(-before.shape[1] // 512))
    A = virtual_projector(both.shape[1], len(both))
    total, change = np.split(A.forward(to_numpy(both))[:], 2, axis=1)
    return float(np.linalg.norm(ndimage.gaussian_filter(change, (1, 0, 3))) / np.linalg.norm(total))
