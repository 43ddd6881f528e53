"""Metal in a light body: repair its trace in the rays, then show the metal again."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ctfix.data import Blocks
from ctfix.learning.blockwise import map_rows, map_slices
from ctfix.learning.weights import Weights
from ctfix.metal.networks import IMPLANT_ROUNDS, ImplantModel
from ctfix.metal.scene import Scene
from ctfix.metal.survey import Implants
from ctfix.metal.trace import (
    bridge,
    casters,
    in_trace,
    normalised_bridge,
    segment,
    shown,
    tissue_classes,
)


@dataclass(frozen=True)
class Traced:
    """A scene with its metal marked in the volume and in the rays."""

    scene: Scene
    found: Implants
    mask: Blocks
    extent_rays: Blocks

    @classmethod
    def of(cls, scene: Scene, found: Implants) -> Self:
        work, voxel_mm = scene.work, scene.geometry.voxel_mm
        inner = torch.from_numpy(scene.clear_of_rim).to(work.model_device)
        mask = map_slices(
            "Finding metal", lambda raw: segment(raw * inner, found.threshold), work, scene.raw
        )
        extent = map_slices(
            "Tracing metal", lambda *v: casters(*v)[0] / voxel_mm, work, scene.raw, mask
        )
        return cls(scene, found, mask, scene.project(extent))

    @property
    def ray_unit(self) -> float:
        """The line integral of one voxel of the body."""
        return self.found.body * self.scene.geometry.voxel_mm

    def with_metal(self, body: Blocks) -> Blocks:
        def restore(raw: Tensor, mask: Tensor, image: Tensor) -> Tensor:
            return torch.where(shown(raw, mask, self.found.threshold), raw, image)

        return map_slices(
            "Restoring metal", restore, self.scene.work, self.scene.raw, self.mask, body
        )


def by_interpolation(traced: Traced, normalised: bool) -> Blocks:
    """Linear interpolation across the trace or, if ``normalised``, NMAR."""
    scene, work, unit = traced.scene, traced.scene.work, traced.ray_unit

    def straight(rays: Tensor, extent: Tensor) -> Tensor:
        return bridge(rays, in_trace(extent)) - rays

    def guided(rays: Tensor, extent: Tensor, prior: Tensor) -> Tensor:
        prior = prior / scene.geometry.voxel_mm
        return normalised_bridge(rays / unit, prior, in_trace(extent)) * unit - rays

    def repaired(change: Blocks) -> Blocks:
        return map_slices("Correcting slices", torch.add, work, scene.raw, scene.fbp(change))

    image = repaired(map_rows("Bridging the trace", straight, work, scene.rays, traced.extent_rays))
    if normalised:
        prior = map_slices(
            "Classifying tissue", lambda x: tissue_classes(x / traced.found.body), work, image
        )
        sources = scene.rays, traced.extent_rays, scene.project(prior)
        image = repaired(map_rows("Bridging the trace", guided, work, *sources))
    return traced.with_metal(image)


def by_model(traced: Traced, weights: Weights) -> Blocks:
    scene, work, body, unit = traced.scene, traced.scene.work, traced.found.body, traced.ray_unit
    model = weights.load_into(ImplantModel(), work.model_device)
    virtual = torch.tensor(scene.is_virtual, device=work.model_device)

    def repair(rays: Tensor, extent: Tensor, metal: Tensor, prior: Tensor | None = None) -> Tensor:
        if not in_trace(extent).any():
            return torch.zeros_like(rays)
        prior = None if prior is None else prior / unit
        return model.ray_change(rays / unit, extent, metal / unit, prior, virtual) * unit

    def refine(raw: Tensor, mask: Tensor, change: Tensor, prior: Tensor | None = None) -> Tensor:
        repaired, has_metal = raw + change, mask.amax((1, 2), keepdim=True) > 0
        if not has_metal.any():
            return repaired
        prior = None if prior is None else prior / body
        refined = model.refine(repaired / body, raw / body, mask, prior, virtual) * body
        return torch.where(has_metal & (repaired != 0), refined, repaired)

    metal = map_slices("Tracing metal", lambda *v: casters(*v)[1], work, scene.raw, traced.mask)
    rays = [scene.rays, traced.extent_rays, scene.project(metal)]
    del metal
    prior: list[Blocks] = []
    for _ in range(IMPLANT_ROUNDS):
        change = scene.fbp(
            map_rows("Repairing the trace", repair, work, *rays, *map(scene.project, prior))
        )
        prior = [
            map_slices("Refining slices", refine, work, scene.raw, traced.mask, change, *prior)
        ]
    return traced.with_metal(prior[0])
