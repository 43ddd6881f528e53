"""Metal in a light body: repair its trace in the rays, then show the metal again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ctfix.algorithms.fdk import fdk
from ctfix.compute.blocks import Blocks
from ctfix.corrections import Request
from ctfix.corrections.metal.consistency import checked
from ctfix.corrections.metal.networks import IMPLANT_ROUNDS, ImplantModel
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.survey import Implants
from ctfix.corrections.metal.trace import (
    dilate,
    in_trace,
    inpaint_normalised,
    inpaint_trace,
    metal_images,
    segment,
    shown,
    tissue_classes,
)
from ctfix.data import Finding, Outcome
from ctfix.networks.blockwise import map_rows, map_slices
from ctfix.networks.weights import Weights

# Times the body. The image network has seen nothing denser than bone, and would pull it down.
_BEYOND_BONE = 3.0, 3.8
# Streaks over noise. Below, they are the noise of the trace's own rays; above, they hide the rest.
_STREAKED = 0.4, 0.8
_VOLUMES_HELD, _SCANS_HELD = 5, 4  # at once, each the size of a slab


def correct_implants(
    scene: Scene, found: Implants, request: Request
) -> tuple[Blocks, Outcome] | Finding:
    text = "Metal, or a mineral as dense, was found in a lighter body. Its streaks were corrected."
    note = Finding("info", text)
    measures = {"threshold_over_body": found.threshold / found.body}
    outcome = Outcome("metal", request.method, True, (note,), measures)
    repair: Callable[[Traced], Blocks]
    if request.method == "auto":
        weights = Weights.for_model("metal-implants", request.weights)
        repair = partial(
            _by_model, model=weights.load_into(ImplantModel(), scene.backend.model_device)
        )
        outcome = replace(outcome, method=weights.model, weights=weights.fingerprint())
    else:
        repair = partial(_by_interpolation, normalised=request.method == "nmar")
    corrected = scene.in_slabs(lambda slab: repair(Traced(slab, found)), found.slices)
    tested = {found.levels.densest_slice, found.slices[len(found.slices) // 2]}
    return checked(scene, corrected, outcome, sorted(tested), request)


class Traced:
    """A scene with its metal marked in the volume and in the rays, and passes over both."""

    def __init__(self, scene: Scene, found: Implants) -> None:
        backend, geometry = scene.backend, scene.geometry
        scans = _SCANS_HELD + scene.is_virtual
        backend.check_room(*[scene.raw.shape] * _VOLUMES_HELD, *[geometry.projection_shape] * scans)
        self.scene, self.found = scene, found
        self.ray_unit = found.body * scene.grid.voxel_mm  # the line integral of one voxel of body
        self.raw = backend.moved_to(scene.raw, backend.model_device)
        self.rays = (
            self.project(self.raw)
            if scene.is_virtual
            else backend.moved_to(scene.rays, backend.model_device)
        )
        inner = torch.from_numpy(scene.clear_of_rim).to(backend.model_device)
        self.mask = self.slices(lambda raw: segment(raw * inner, found.threshold), self.raw)
        extent = self.slices(
            lambda *v: metal_images(*v)[0] / scene.grid.voxel_mm, self.raw, self.mask
        )
        self.extent_rays = self.project(extent)

    def project(self, volume: Blocks) -> Blocks:
        A = self.scene.projector
        return A.forward(
            volume, A.backend.allocate(A.geometry.projection_shape, A.backend.model_device)
        )

    def fbp(self, rays: Blocks) -> Blocks:
        A = self.scene.projector
        return fdk(
            A, rays, self.scene.filter, A.backend.allocate(A.grid.shape, A.backend.model_device)
        )

    def slices(self, step: Callable[..., Tensor], *volumes: Blocks) -> Blocks:
        return map_slices("Correcting slices", step, self.scene.backend, *volumes)

    def rows(self, step: Callable[..., Tensor], *scans: Blocks) -> Blocks:
        return map_rows("Repairing the metal's trace", step, self.scene.backend, *scans)

    def repaired(self, change: Callable[..., Tensor], *scans: Blocks) -> Blocks:
        """The volume once ``change(rays, extent, *scans)`` is added to its rays."""
        difference = self.fbp(self.rows(change, self.rays, self.extent_rays, *scans))
        return self.slices(torch.add, self.raw, difference)

    def with_metal(self, body: Blocks) -> Blocks:
        def restore(raw: Tensor, mask: Tensor, image: Tensor) -> Tensor:
            return torch.where(shown(raw, mask, self.found.threshold), raw, image)

        return self.slices(restore, self.raw, self.mask, body)


def _by_interpolation(traced: Traced, normalised: bool) -> Blocks:
    """Linear interpolation across the trace or, if ``normalised``, NMAR."""
    body, unit = traced.found.body, traced.ray_unit

    def guided(rays: Tensor, extent: Tensor, prior: Tensor) -> Tensor:
        return inpaint_normalised(rays / unit, prior / unit, in_trace(extent)) * unit - rays

    image = traced.repaired(lambda rays, extent: inpaint_trace(rays, in_trace(extent)) - rays)
    if normalised:
        prior = traced.slices(lambda linear: tissue_classes(linear / body) * body, image)
        image = traced.repaired(guided, traced.project(prior))
    return traced.with_metal(image)


def _by_model(traced: Traced, model: ImplantModel) -> Blocks:
    body, unit, device = traced.found.body, traced.ray_unit, traced.scene.backend.model_device
    virtual = torch.tensor(traced.scene.is_virtual, device=device)

    def change(rays: Tensor, extent: Tensor, metal: Tensor, prior: Tensor | None = None) -> Tensor:
        if not in_trace(extent).any():
            return torch.zeros_like(rays)
        prior = None if prior is None else prior / unit
        return model.ray_change(rays / unit, extent, metal / unit, prior, virtual) * unit

    def refine(repaired: Tensor, raw: Tensor, mask: Tensor, prior: Tensor | None = None) -> Tensor:
        has_metal = mask.amax((1, 2), keepdim=True) > 0
        if not has_metal.any():
            return repaired
        prior = None if prior is None else prior / body
        refined = model.refine(repaired / body, raw / body, mask, prior, virtual) * body
        low, high = _BEYOND_BONE
        unfamiliar = ((torch.minimum(repaired, raw) / body - low) / (high - low)).clamp(0, 1)
        refined = torch.lerp(refined, repaired, dilate(unfamiliar * (1 - dilate(mask, 4)), 1))
        return torch.where(has_metal & (repaired != 0), refined, repaired)

    metal = traced.project(traced.slices(lambda *v: metal_images(*v)[1], traced.raw, traced.mask))
    prior: list[Blocks] = []
    for _ in range(IMPLANT_ROUNDS):
        repaired = traced.repaired(change, metal, *map(traced.project, prior))
        prior = [traced.slices(refine, repaired, traced.raw, traced.mask, *prior)]
    return traced.with_metal(_true_to_the_rays(traced, prior[0], repaired))


def _true_to_the_rays(traced: Traced, refined: Blocks, repaired: Blocks) -> Blocks:
    """Undo whatever detail the image network changed in rays that never met the metal."""

    def changed(after: Tensor, before: Tensor, mask: Tensor) -> Tensor:
        return (after - before) * (1 - dilate(mask, 2))

    def outside_trace(rays: Tensor, extent: Tensor) -> Tensor:
        near = functional.max_pool1d(in_trace(extent).float(), 3, 1, 1)
        return rays * (1 - functional.avg_pool1d(near, 3, 1, 1))

    def undone(
        image: Tensor, unfounded: Tensor, raw: Tensor, before: Tensor, mask: Tensor
    ) -> Tensor:
        # The broad part comes from streaks being cut off at the edge of the field.
        detail = (unfounded - _local_mean(unfounded, 7)) * (unfounded != 0)
        streaks = _roughness(raw - before)
        if traced.scene.is_virtual:
            # Its views are not the scan's, so fine streaks spill out of the trace.
            detail = detail - detail.clamp(-streaks, streaks)
        image = image - detail
        # The network takes noise for streaks, so the finest detail changes only where they prevail.
        low, high = _STREAKED
        noise = _quietest(_roughness(raw), before > traced.found.body / 2)
        streaked = ((streaks / noise - low) / (high - low)).clamp(0, 1)
        change = changed(image, before, mask)
        return image - (1 - streaked) * (change - _local_mean(change, 2)) * (before != 0)

    rays = traced.project(traced.slices(changed, refined, repaired, traced.mask))
    unfounded = traced.fbp(traced.rows(outside_trace, rays, traced.extent_rays))
    return traced.slices(undone, refined, unfounded, traced.raw, repaired, traced.mask)


def _roughness(image: Tensor) -> Tensor:
    """The size of the fine detail around each voxel."""
    return _local_mean((image - _local_mean(image, 2)).abs(), 7)


def _quietest(roughness: Tensor, inside: Tensor) -> Tensor:
    """Each slice's noise: the roughness of the smoothest tenth of what is ``inside``."""
    values = torch.where(inside, roughness, torch.nan)[:, ::4, ::4].flatten(1)
    return values.nanquantile(0.1, 1).nan_to_num().clamp_min(1e-12)[:, None, None]


def _local_mean(image: Tensor, reach: int) -> Tensor:
    across = functional.avg_pool2d(image, (1, 2 * reach + 1), 1, (0, reach))
    return functional.avg_pool2d(across, (2 * reach + 1, 1), 1, (reach, 0))
