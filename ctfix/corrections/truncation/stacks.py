"""Taking the truncation artifact out of reconstructed slices.

Only the smooth artifact passes through the rings and back, so the slices keep their resolution.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ctfix.compute.arrays import write
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.corrections.truncation.circle import Circle
from ctfix.corrections.truncation.key_slices import KeySlices
from ctfix.corrections.truncation.networks import (
    STACK_ANGLES,
    STACK_EDGES,
    StackModel,
    polar_grid_radius,
)
from ctfix.corrections.truncation.pidnet import Pidnet
from ctfix.corrections.truncation.polar import PolarSampler, to_polar
from ctfix.corrections.truncation.rim import Rim
from ctfix.data import Volume
from ctfix.networks.blockwise import batch_length, read_tensor
from ctfix.networks.weights import Weights

_OUTER_RINGS = 12  # the last 6% of the radius
_MIDDLE_RINGS = 20  # which reach to half the radius


@dataclass(frozen=True)
class PolarStack:
    volume: Volume
    images: Blocks  # the volume's data, where the models are
    circle: Circle
    rings: Tensor  # [slice, angle, ring], with air at 0

    @classmethod
    def of(cls, volume: Volume, circle: Circle, air: float, backend: Backend) -> Self:
        slices, rows, columns = volume.data.shape
        images, radius = (
            backend.moved_to(volume.data, backend.model_device),
            polar_grid_radius(circle.radius),
        )
        step = min(backend.block_length(8 * rows * columns + (2 << 20)), 64)
        rings = [
            to_polar(
                read_tensor(images, span, backend),
                circle.centre,
                radius,
                STACK_ANGLES,
                STACK_EDGES,
                circle.stretch,
            )
            for span in backend.steps("Measuring truncation", slices, step)
        ]
        return cls(volume, images, circle, torch.cat(rings) - air)

    def without(self, keys: KeySlices, artifacts: Tensor, backend: Backend) -> Volume:
        slices, rows, columns = self.volume.data.shape
        angle, radius = self.circle.polar(*np.indices((rows, columns)))
        on_rings = radius / polar_grid_radius(self.circle.radius)
        sample = PolarSampler(angle, on_rings, STACK_EDGES, backend.model_device)
        rim = Rim(self.circle, angle, radius, backend.model_device)
        inside = torch.from_numpy(on_rings < 1).to(backend.model_device)
        levels = self.rings.abs().mean((1, 2)).clamp_min(1e-30).to(backend.model_device)
        result = backend.allocate(self.images.shape, backend.model_device)
        step = batch_length(max(rows * columns, 1 << 17), backend)  # the rim's fit needs that much
        for batch in backend.steps("Removing truncation", slices, step):
            images = read_tensor(self.images, batch, backend)
            artifact = keys.blend(artifacts.__getitem__, batch)
            shown = inside | (images != images[:, :1, :1])  # the filler outside stays
            corrected = (images - sample(artifact) * shown).contiguous()
            rim.flatten(corrected, artifact, shown, levels[batch])
            write(result, batch, corrected)
        return replace(self.volume, data=result)


def by_pidnet(stack: PolarStack, backend: Backend, weights: Weights) -> Volume:
    model = weights.load_into(Pidnet(), backend.model_device)
    keys = KeySlices.choose(stack.rings, tolerance=0.02)
    (artifacts,) = keys.apply(lambda rings: (rings - model(rings),), stack.rings, backend)
    return stack.without(keys, artifacts, backend)


@dataclass(frozen=True)
class Diagnosis:
    """The default model's view of a stack. Sizes are shares of the image's mean above air."""

    keys: KeySlices
    artifacts: Tensor  # on rings, for the key slices
    confidence: float  # that there is an artifact at all
    cupping: float  # how far the artifact rises towards the edge, in the worst slice
    is_climb_seen: bool  # whether the slices themselves brighten at the edge as the artifact does
    largest: float  # its height around the edge, of either sign
    size: float  # its root mean square
    expected_error: float  # of what subtracting it would leave


def diagnose(
    stack: PolarStack, backend: Backend, diameter_mm: float | None, weights: Weights
) -> Diagnosis:
    """Estimate the artifact, and how sure the model is of it."""
    model = weights.load_into(StackModel(), backend.model_device)
    spacing_mm = stack.volume.spacing_mm
    radius_mm = stack.circle.radius * max(spacing_mm[1:]) if spacing_mm else None
    extent = diameter_mm / 2 / radius_mm if diameter_mm and radius_mm else 0

    def examine(rings: Tensor) -> tuple[Tensor, ...]:
        estimate = model(rings, rings.new_full((1, 1, 1), extent))
        assert estimate.artifact_logit is not None
        return estimate.rounds[-1], estimate.log_error.exp(), estimate.artifact_logit.sigmoid()

    keys = KeySlices.choose(stack.rings, tolerance=0.02)
    artifacts, errors, chances = keys.apply(examine, stack.rings, backend)
    strength = artifacts.square().mean((1, 2)).cpu().numpy() + 1e-30
    level = float(stack.rings.abs().mean((1, 2)).max()) + 1e-30
    rise = (artifacts[..., -1] - artifacts[..., :_MIDDLE_RINGS].mean(2)).relu()
    estimated, seen = (_climb(rings) for rings in (artifacts, stack.rings[keys.indices]))
    estimated, seen = estimated.relu().cpu(), seen.cpu()
    is_seen = bool((estimated * seen).sum() > 0.5 * estimated.square().sum())
    return Diagnosis(
        keys=keys,
        artifacts=artifacts,
        confidence=float(np.average(chances.cpu(), weights=strength)),
        cupping=float(rise.mean(1).max()) / level,
        is_climb_seen=is_seen,
        largest=float(artifacts.abs().amax(2).mean(1).max()) / level,
        size=float(np.sqrt(strength.max())) / level,
        expected_error=float(np.average(errors.cpu(), weights=strength)),
    )


def _climb(rings: Tensor) -> Tensor:
    """How much brighter the field's edge is than a little way in, ``[slice, angle]``."""
    return rings[..., -3:].mean(2) - rings[..., -_OUTER_RINGS - 3 : -_OUTER_RINGS].mean(2)
