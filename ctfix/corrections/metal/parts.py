"""A part made of metal: fit the beam, linearise every ray, and denoise if asked to."""

from dataclasses import replace
from functools import partial

import numpy as np

from ctfix.compute.blocks import Blocks
from ctfix.compute.computed import Computed
from ctfix.corrections import Request
from ctfix.corrections.metal.beam import Fit, fit_beam, shows_metal
from ctfix.corrections.metal.consistency import checked, dropped
from ctfix.corrections.metal.prefilter import average_over_voxel
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.segment import shares
from ctfix.corrections.metal.survey import Part, undecided
from ctfix.data import Finding, Outcome
from ctfix.networks.weights import Weights

_LARGEST_MISFIT = 0.025
_STARK_CONTRAST = 8  # between two materials; their outlines then take a round more to settle


def correct_part(scene: Scene, found: Part, request: Request) -> tuple[Blocks, Outcome] | Finding:
    if request.method == "dual-domain":
        return checked(scene, *_by_dual_domain(scene, request), found.slices, request)
    fit = fit_beam(scene, found.slices, request.kvp)
    if request.method == "auto" and (reason := _declined(scene, found, fit, request)):
        return reason
    if found.fills_corners:  # the edge of the field would be drawn across the part as a crack
        # Only now: once padded, a piece cut out of a larger sample would pass for a whole part.
        scene = scene.with_corners()
        fit = fit_beam(scene, found.slices, request.kvp)
    traces_all = len(fit.levels) > 1 and scene.geometry.beam == "cone"  # else slab by slab
    scene.backend.check_room(
        *[scene.raw.shape] * 2, *[scene.geometry.projection_shape] * traces_all
    )
    answer = checked(scene, *_by_physics(scene, fit, request), found.slices, request)
    if isinstance(answer, Finding) or not request.denoise:
        return answer
    images, physical = answer

    from ctfix.corrections.metal.learned_parts import denoised

    weights = Weights.for_model("metal-parts", request.weights)
    corrected, departure = denoised(scene, images, fit.levels[0], found.slices, weights)
    physical = replace(physical, measures=physical.measures | {"ray_departure": departure})
    if corrected is None:  # the pipeline's own filter then removes the noise
        text = "The denoising network disagreed with the measured rays, and was not used."
        return images, replace(physical, findings=(*physical.findings, Finding("warn", text)))
    text = "The denoising network can draw faint specks. Confirm small pores without --denoise."
    physical = replace(physical, findings=(*physical.findings, Finding("info", text)))
    used = weights.fingerprint()
    return corrected, replace(physical, method=weights.model, weights=used, denoised=True)


def _declined(scene: Scene, found: Part, fit: Fit, request: Request) -> Finding | None:
    """Why the default method leaves this sample alone, if it does."""
    if fit.misfit > _LARGEST_MISFIT:
        return dropped("no sample of one or two materials would give them", "linearise")
    if shows_metal(scene, fit, found.known_dense):
        return None
    if shows_metal(scene, fit, known_dense=True):
        return undecided(scene, request, "it hardens the beam no more than tissue or plastic can")
    if found.levels.rise_above(2 * found.levels.bulk):
        return undecided(scene, request, "its densest parts are too small to fit the beam to")
    return Finding("info", "The beam hardly hardens in this sample, so nothing was corrected.")


def _by_dual_domain(scene: Scene, request: Request) -> tuple[Blocks, Outcome]:
    from ctfix.corrections.metal.dual_domain import REFERENCE_KEV
    from ctfix.corrections.metal.learned_parts import dual_domain

    weights = Weights.for_model("dual-domain", request.weights)
    note = Finding("info", f"The part was corrected to attenuation at {REFERENCE_KEV:.0f} keV.")
    measures = {"kev": REFERENCE_KEV}
    outcome = Outcome("metal", weights.model, True, (note,), measures, weights.fingerprint())
    outcome = replace(outcome, denoised=True)
    return dual_domain(scene, weights), outcome


def _by_physics(scene: Scene, fit: Fit, request: Request) -> tuple[Blocks, Outcome]:
    kev = round(fit.model.reference_kev) if request.kvp and not scene.is_virtual else None
    energy = f"about {kev} keV" if kev else "the beam's effective energy behind a typical path"
    note = Finding("info", f"The part's beam hardening was corrected. Values are at {energy}.")
    measures = {"kev": kev, "levels": fit.levels, "hardening": max(fit.model.strengths)}
    images = scene.in_slabs(
        partial(_linearised, fit=fit, antialias=request.denoise), range(scene.grid.slices)
    )
    return images, Outcome("metal", "linearise", True, (note,), measures)


def _linearised(scene: Scene, fit: Fit, antialias: bool) -> Blocks:
    """The volume without hardening. A second material is traced through it, better each time."""
    if len(fit.levels) == 1:
        return _image(scene, fit, None, antialias)
    images = scene.raw
    for _ in range(3 if max(fit.levels) > _STARK_CONTRAST * min(fit.levels) else 2):
        paths = scene.project(_second_material(fit, images))
        del images  # so that two are never held
        images = _image(scene, fit, paths, antialias)
        del paths
    return images


def _second_material(fit: Fit, images: Blocks) -> Blocks:
    return Computed(images.shape, lambda span: shares(images[span], *fit.levels)[1])


def _image(scene: Scene, fit: Fit, second_paths: Blocks | None, antialias: bool) -> Blocks:
    """The reconstruction of the linearised rays. A stack takes only their change, to stay sharp."""
    measured = scene.rays

    def rows(span: slice) -> np.ndarray:
        rays = measured[:, span]
        linear = fit.linearise(rays, None if second_paths is None else second_paths[:, span])
        if scene.is_virtual:
            return linear - rays
        return average_over_voxel(linear, scene.projector) if antialias else linear

    image = scene.fbp(Computed(measured.shape, rows, axis=1))
    if scene.is_virtual:
        return Computed(image.shape, lambda span: scene.raw[span] + image[span])
    return image
