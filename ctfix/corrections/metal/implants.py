"""Metal in a light body: inpaint its trace in the sinograms, then put the metal back."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ctfix.compute.blocks import Blocks, Store
from ctfix.corrections import Request
from ctfix.corrections.metal.consistency import Corrected
from ctfix.corrections.metal.networks import IMPLANT_ROUNDS, ImplantModel
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.survey import Implants
from ctfix.corrections.metal.trace import (
    dilate,
    in_trace,
    inpaint_normalised,
    inpaint_trace,
    metal_images,
    ramp,
    segment,
)
from ctfix.data import Finding, Outcome
from ctfix.networks.blockwise import map_rows, map_slices
from ctfix.networks.weights import Weights

# The image network has seen nothing denser than bone and would pull it down, so its change is
# faded out between these multiples of the body's value.
_BEYOND_BONE = 3.0, 3.8
# Below this range, streaks are only the noise of the trace's rays; above it, they hide fine detail.
_STREAKS_OVER_NOISE = 0.4, 0.8
_VOLUMES_HELD, _SCANS_HELD = 5, 4  # at once, each the size of a slab


def correct_implants(scene: Scene, implants: Implants, request: Request) -> Corrected:
    """Correct the slabs that share rays with the metal, by the networks or by NMAR or LI."""
    text = "Metal, or a mineral as dense, was found in a lighter body. Its streaks were corrected."
    measures = {"threshold_over_body": implants.threshold / implants.body}
    outcome = Outcome("metal", request.method, True, (Finding("info", text),), measures)
    repair = partial(_correct_by_interpolation, normalised=request.method == "nmar")
    if request.method == "auto":
        weights = Weights.for_model("metal-implants", request.weights)
        model = weights.load_into(ImplantModel(), scene.backend.model_device)
        repair = partial(_correct_by_networks, model=model)
        outcome = replace(outcome, method=weights.model, weights=weights.fingerprint())
    corrected = scene.map_slabs(lambda slab: repair(_TracedSlab(slab, implants)), implants.slices)
    return corrected, outcome


class _TracedSlab:
    """A scene with its metal segmented and traced. Its arrays stay on the GPU while they fit."""

    def __init__(self, scene: Scene, implants: Implants) -> None:
        backend, voxel_mm, device = scene.backend, scene.grid.voxel_mm, scene.backend.model_device
        scans = [scene.geometry.projection_shape] * (_SCANS_HELD + scene.is_stack)
        backend.check_room(*[scene.grid.shape] * _VOLUMES_HELD, *scans)
        self.scene, self.implants = scene, implants
        self.body_voxel = implants.body * voxel_mm  # the line integral of one voxel of the body
        self.raw = backend.moved_to(scene.uncorrected, device)
        self.sinograms = (
            self.project(self.raw) if scene.is_stack else backend.moved_to(scene.sinograms, device)
        )
        inner = torch.from_numpy(scene.inside_rim).to(device)
        self.mask = self.map_slices(lambda raw: segment(raw * inner, implants.threshold), self.raw)
        # Each ray's path through the widened mask, in voxels.
        self.paths = self.project(self.map_slices(lambda m: dilate(m, 1) / voxel_mm, self.mask))

    def _allocate(self, shape: tuple[int, ...]) -> Store:
        return self.scene.backend.allocate(shape, self.scene.backend.model_device)

    def project(self, volume: Blocks) -> Blocks:
        out = self._allocate(self.scene.geometry.projection_shape)
        return self.scene.projector.forward(volume, out)

    def map_slices(self, step: Callable[..., Tensor], *volumes: Blocks) -> Blocks:
        return map_slices("Correcting slices", step, self.scene.backend, *volumes)

    def reconstruct(self, step: Callable[..., Tensor], *scans: Blocks) -> Blocks:
        """Reconstruct what ``step`` makes of the sinograms of ``scans``."""
        sinograms = map_rows("Repairing the metal's trace", step, self.scene.backend, *scans)
        return self.scene.reconstruct(sinograms, self._allocate(self.scene.grid.shape))

    def repair(self, change: Callable[..., Tensor], *scans: Blocks) -> Blocks:
        """The volume once ``change(sinograms, paths, *scans)`` is added to its sinograms."""
        difference = self.reconstruct(change, self.sinograms, self.paths, *scans)
        return self.map_slices(torch.add, self.raw, difference)

    def restore_metal(self, body: Blocks) -> Blocks:
        """Put back the uncorrected metal, and what is bright on its edge or enclosed by it."""

        def restore(raw: Tensor, mask: Tensor, image: Tensor) -> Tensor:
            enclosed = 1 - dilate(1 - dilate(mask, 4), 4)
            is_bright = (dilate(mask, 1) + enclosed > 0) & (raw > 0.45 * self.implants.threshold)
            return torch.where((mask > 0) | is_bright, raw, image)

        return self.map_slices(restore, self.raw, self.mask, body)


def _correct_by_interpolation(slab: _TracedSlab, normalised: bool) -> Blocks:
    """Linear interpolation (LI; Kalender et al., 1987) or, with that as its prior, NMAR."""
    body, unit = slab.implants.body, slab.body_voxel

    def classify(image: Tensor) -> Tensor:
        """NMAR's prior image: air, uniform soft tissue, and bone as it is."""
        smooth = functional.avg_pool2d(image / body, 3, 1, 1, count_include_pad=False)
        return torch.where(smooth > 1.3, smooth, (smooth > 0.5).float()) * body

    def nmar(measured: Tensor, paths: Tensor, prior: Tensor) -> Tensor:
        return inpaint_normalised(measured / unit, prior / unit, in_trace(paths)) * unit - measured

    image = slab.repair(lambda measured, paths: inpaint_trace(measured, in_trace(paths)) - measured)
    if normalised:
        image = slab.repair(nmar, slab.project(slab.map_slices(classify, image)))
    return slab.restore_metal(image)


def _correct_by_networks(slab: _TracedSlab, model: ImplantModel) -> Blocks:
    """Alternate the model's sinogram and image networks; each image is the next round's prior."""
    body, unit, field = slab.implants.body, slab.body_voxel, slab.scene.field_mask()
    is_stack = torch.tensor(slab.scene.is_stack, device=slab.scene.backend.model_device)

    def change(
        measured: Tensor, paths: Tensor, metal: Tensor, prior: Tensor | None = None
    ) -> Tensor:
        if not in_trace(paths).any():
            return torch.zeros_like(measured)
        prior = None if prior is None else prior / unit
        return model.ray_change(measured / unit, paths, metal / unit, prior, is_stack) * unit

    def refine(
        repaired: Tensor, raw: Tensor, mask: Tensor, field: Tensor, prior: Tensor | None = None
    ) -> Tensor:
        has_metal = mask.amax((1, 2), keepdim=True) > 0
        if not has_metal.any():
            return repaired
        prior = None if prior is None else prior / body
        refined = model.refine(repaired / body, raw / body, mask, prior, is_stack) * body
        unfamiliar = ramp(torch.minimum(repaired, raw) / body, *_BEYOND_BONE)
        refined = torch.lerp(refined, repaired, dilate(unfamiliar * (1 - dilate(mask, 4)), 1))
        return torch.where(has_metal & (field > 0), refined, repaired)

    metal = slab.project(slab.map_slices(lambda *v: metal_images(*v)[1], slab.raw, slab.mask))
    prior: list[Blocks] = []
    for _ in range(IMPLANT_ROUNDS):
        repaired = slab.repair(change, metal, *map(slab.project, prior))
        prior = [slab.map_slices(refine, repaired, slab.raw, slab.mask, field, *prior)]
    return slab.restore_metal(_enforce_data_consistency(slab, prior[0], repaired))


def _enforce_data_consistency(slab: _TracedSlab, refined: Blocks, repaired: Blocks) -> Blocks:
    """Undo the detail that the image network changed in rays that never met the metal."""

    def change_beside_metal(after: Tensor, before: Tensor, mask: Tensor) -> Tensor:
        return (after - before) * (1 - dilate(mask, 2))

    def outside_trace(sinograms: Tensor, paths: Tensor) -> Tensor:
        near = functional.max_pool1d(in_trace(paths).float(), 3, 1, 1)
        return sinograms * (1 - functional.avg_pool1d(near, 3, 1, 1))

    def undo(image: Tensor, before: Tensor, unsupported: Tensor, *others: Tensor) -> Tensor:
        raw, mask, field, field_with_corners = others
        # The broad part comes from streaks being cut off at the edge of the field.
        detail = (unsupported - _local_mean(unsupported, 7)) * field
        streaks = _roughness(raw - before)
        if slab.scene.is_stack:  # its views are not the scan's, so fine streaks leave the trace
            detail = detail - detail.clamp(-streaks, streaks)
        image = image - detail
        # The network takes noise for streaks, so the finest detail changes only where they prevail.
        noise = _noise(raw, before > slab.implants.body / 2)
        streaked = ramp(streaks / noise, *_STREAKS_OVER_NOISE)
        change = change_beside_metal(image, before, mask)
        return image - (1 - streaked) * (change - _local_mean(change, 2)) * field_with_corners

    changes = slab.project(slab.map_slices(change_beside_metal, refined, repaired, slab.mask))
    unsupported = slab.reconstruct(outside_trace, changes, slab.paths)
    fields = slab.scene.field_mask(with_corners=False), slab.scene.field_mask()
    return slab.map_slices(undo, refined, repaired, unsupported, slab.raw, slab.mask, *fields)


def _roughness(image: Tensor) -> Tensor:
    """The mean size of the fine detail around each voxel."""
    return _local_mean((image - _local_mean(image, 2)).abs(), 7)


def _noise(images: Tensor, inside: Tensor) -> Tensor:
    """Each slice's noise: the roughness of the smoothest tenth of what is ``inside``."""
    values = torch.where(inside, _roughness(images), torch.nan)[:, ::4, ::4].flatten(1)
    return values.nanquantile(0.1, 1).nan_to_num().clamp_min(1e-12)[:, None, None]


def _local_mean(image: Tensor, reach: int) -> Tensor:
    across = functional.avg_pool2d(image, (1, 2 * reach + 1), 1, (0, reach))
    return functional.avg_pool2d(across, (2 * reach + 1, 1), 1, (reach, 0))
