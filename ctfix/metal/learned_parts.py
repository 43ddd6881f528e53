"""The networks for parts made of metal, run over a whole scene."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ctfix.blocks.workspace import Workspace
from ctfix.data import Blocks
from ctfix.learning.blockwise import map_rows, map_slices
from ctfix.learning.resident import as_tensor, on_host
from ctfix.learning.weights import Weights
from ctfix.metal.dual_domain import TRAINING_VOXEL_MM, DualDomain
from ctfix.metal.networks import PartModel
from ctfix.metal.scene import Scene
from ctfix.metal.virtual import virtual_geometry
from ctfix.recon.projection import project

# A stack's rays were not measured, and lack what its reconstruction threw outside the field.
_LARGEST_DEPARTURE, _LARGEST_VIRTUAL_DEPARTURE = 0.03, 0.07


def refine(
    scene: Scene, images: Blocks, level: float, slices: list[int], weights: Weights
) -> tuple[Blocks | None, float]:
    """The part cleared of noise and streaks, and how far that departs from the rays.

    If it departs too far, the network has met something it does not know, and gives None.
    """
    work, geometry = scene.work, scene.geometry
    model = weights.load_into(PartModel(), work.model_device)

    def clear(batch: Tensor) -> Tensor:
        return model(batch / level) * level * (batch != 0)

    before = np.concatenate([images[index : index + 1] for index in slices])
    with torch.no_grad():
        after = np.concatenate([clear(as_tensor(image[None], work)).cpu() for image in before])
    departure = _departure(before, after)
    if departure > (_LARGEST_VIRTUAL_DEPARTURE if scene.is_virtual else _LARGEST_DEPARTURE):
        return None, departure
    if len(slices) == geometry.slices:
        return after, departure
    return on_host(map_slices("Clearing streaks", clear, work, images)), departure


def _departure(before: np.ndarray, after: np.ndarray) -> float:
    """The change to the slices' rays, noise aside, as a share of the rays."""
    flat = virtual_geometry(before.shape[1], len(before))
    rays, change = (project(images, flat, Workspace())[:] for images in (before, after - before))
    return float(np.linalg.norm(ndimage.gaussian_filter(change, (1, 0, 3))) / np.linalg.norm(rays))


def dual_domain(scene: Scene, weights: Weights) -> Blocks:
    work = scene.work
    model = weights.load_into(DualDomain(), work.model_device)
    scale = scene.geometry.voxel_mm / TRAINING_VOXEL_MM

    def clear(batch: Tensor) -> Tensor:
        return model.image(batch * scale) / scale * (batch != 0)

    images = scene.fbp(on_host(map_rows("Correcting rays", model.rays, work, scene.rays)))
    return on_host(map_slices("Correcting slices", clear, work, images))
