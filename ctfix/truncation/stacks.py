"""Taking the truncation artifact out of reconstructed slices.

Only the smooth artifact passes through the rings and back, so the slices keep their resolution.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ctfix.blocks.workspace import Workspace
from ctfix.data import Blocks, Volume
from ctfix.learning.blockwise import batch_length
from ctfix.learning.resident import allocate, near_models, read
from ctfix.learning.weights import Weights
from ctfix.recon.cuda.card import write
from ctfix.truncation.circle import Circle
from ctfix.truncation.key_slices import KeySlices
from ctfix.truncation.networks import STACK_ANGLES, STACK_EDGES, StackModel, ring_radius
from ctfix.truncation.pidnet import Pidnet
from ctfix.truncation.polar import RingSampler, to_rings

_EVIDENT = 0.15  # the artifact around the rim, as a share of the image's mean


@dataclass(frozen=True)
class PolarStack:
    volume: Volume
    images: Blocks  # the volume's data, where the models are
    circle: Circle
    rings: Tensor  # [slice, angle, ring], with air at 0

    @classmethod
    def of(cls, volume: Volume, circle: Circle, air: float, work: Workspace) -> Self:
        slices, rows, columns = volume.data.shape
        images, radius = near_models(volume.data, work), ring_radius(circle.radius)
        step = min(work.block_length(8 * rows * columns + (2 << 20)), 64)
        rings = [
            to_rings(read(images, span, work), circle.centre, radius, STACK_ANGLES, STACK_EDGES)
            for span in work.steps("Measuring truncation", slices, step)
        ]
        return cls(volume, images, circle, torch.cat(rings) - air)

    def without(self, keys: KeySlices, artifacts: Tensor, work: Workspace) -> Volume:
        slices, rows, columns = self.volume.data.shape
        y, x = np.indices((rows, columns)) - np.reshape(self.circle.centre, (2, 1, 1))
        radius = np.hypot(y, x) / ring_radius(self.circle.radius)
        sample = RingSampler(np.arctan2(y, x), radius, STACK_EDGES, work.model_device)
        inside = torch.from_numpy(radius < 1).to(work.model_device)
        result = allocate(self.images.shape, work)
        for batch in work.steps("Removing truncation", slices, batch_length(rows * columns, work)):
            images = read(self.images, batch, work)
            artifact = sample(keys.blend(artifacts.__getitem__, batch))
            artifact *= inside | (images != images[:, :1, :1])  # the filler outside stays
            write(result, batch, images - artifact)
        return replace(self.volume, data=result)


def by_pidnet(stack: PolarStack, work: Workspace, weights: Weights) -> Volume:
    model = weights.load_into(Pidnet(), work.model_device)
    keys = KeySlices.choose(stack.rings, tolerance=0.02)
    (artifacts,) = keys.apply(lambda rings: (rings - model(rings),), stack.rings, work)
    return stack.without(keys, artifacts, work)


def by_model(
    stack: PolarStack, work: Workspace, diameter_mm: float | None, weights: Weights
) -> tuple[Volume, dict[str, float]] | None:
    """None if the slices only show part of a sample whose scan was complete."""
    model = weights.load_into(StackModel(), work.model_device)
    spacing_mm = stack.volume.spacing_mm
    extent = (
        diameter_mm / 2 / spacing_mm[2] / stack.circle.radius if diameter_mm and spacing_mm else 0
    )

    def examine(rings: Tensor) -> tuple[Tensor, ...]:
        estimate = model(rings, rings.new_full((1, 1, 1), extent))
        assert estimate.artifact_logit is not None
        return estimate.rounds[-1], estimate.log_error.exp(), estimate.artifact_logit.sigmoid()

    keys = KeySlices.choose(stack.rings, tolerance=0.02)
    artifacts, errors, chances = keys.apply(examine, stack.rings, work)
    strength = artifacts.square().mean((1, 2)).cpu().numpy() + 1e-30
    chance = np.average(chances.cpu(), weights=strength)
    evident = (
        artifacts.abs().amax(2).mean(1).max() > _EVIDENT * stack.rings.abs().mean((1, 2)).max()
    )
    # A medical scanner's own shading is as large as a faint artifact, and is not ours to change.
    if chance < (0.5 if evident else 0.8) or (stack.volume.unit == "HU" and not evident):
        return None
    measures = {"expected_error_share": float(np.average(errors.cpu(), weights=strength))}
    return stack.without(keys, artifacts, work), measures
