"""A part made of metal: fit the beam, linearise every ray, and denoise if asked to."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ctfix.compute.blocks import ArrayT, Blocks
from ctfix.compute.computed import Computed
from ctfix.corrections import Request, add_finding
from ctfix.corrections.metal.beam_fit import fit_beam, shows_metal
from ctfix.corrections.metal.consistency import Corrected, check_consistency, warn_dropped
from ctfix.corrections.metal.linearisation import Linearisation
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.segment import material_fractions
from ctfix.corrections.metal.survey import Part, undecided
from ctfix.data import Finding, Outcome
from ctfix.networks.weights import Weights
from ctfix.operators import CircularProjector

_LARGEST_MISFIT = 0.025  # of the highest line integral; a worse fit of the beam is not used
_STARK_CONTRAST = 8  # between two materials; their outlines then take a round more to settle


def fit_part(scene: Scene, part: Part, request: Request) -> Linearisation | Finding:
    """The part's linearisation, or the reason why the default method leaves it alone."""
    fit, misfit = fit_beam(scene, part.checked_slices, request.kvp)
    if request.method == "auto" and misfit > _LARGEST_MISFIT:
        return warn_dropped("no sample of one or two materials would give them", "linearise")
    if request.method == "auto" and not shows_metal(scene, fit, part.is_surely_dense):
        if shows_metal(scene, fit, is_surely_dense=True):
            reason = "it hardens the beam no more than tissue or plastic can"
            return undecided(scene, request, reason)
        if part.levels.rise_above(2 * part.levels.bulk):
            return undecided(scene, request, "its densest parts are too small to fit the beam to")
        return Finding("info", "The beam hardly hardens in this sample, so nothing was corrected.")
    # Pad only after judging, or a piece cut out of a larger sample would pass for a whole part.
    if part.fills_corners:
        fit, _ = fit_beam(scene.with_corners(), part.checked_slices, request.kvp)
    return fit


def correct_part(
    scene: Scene, fit: Linearisation, checked_slices: list[int], request: Request
) -> Corrected | Finding:
    """Correct beam hardening, check the result, and run the denoising network if that is asked."""
    holds_paths = len(fit.levels) > 1 and scene.geometry.beam == "cone"  # of all rows at once
    scans = [scene.geometry.projection_shape] * holds_paths
    scene.backend.check_room(scene.grid.shape, scene.grid.shape, *scans)
    step = partial(_correct_beam_hardening, fit=fit, antialias=request.denoise)
    images = scene.map_slabs(step, range(scene.grid.slices))

    kev = round(fit.model.reference_kev) if request.kvp and not scene.is_stack else None
    energy = f"about {kev} keV" if kev else "the beam's effective energy behind a typical path"
    note = Finding("info", f"The part's beam hardening was corrected. Values are at {energy}.")
    measures = {"kev": kev, "levels": fit.levels, "hardening": max(fit.model.hardening)}
    outcome = Outcome("metal", "linearise", True, (note,), measures)
    checked = check_consistency(scene, images, outcome, checked_slices, request)
    if isinstance(checked, Finding) or not request.denoise:
        return checked

    from ctfix.corrections.metal.part_denoiser import denoise_part

    weights = Weights.for_model("metal-parts", request.weights)
    denoised, departure = denoise_part(scene, images, fit.levels[0], checked_slices, weights)
    outcome = replace(checked[1], measures=checked[1].measures | {"ray_departure": departure})
    if denoised is None:  # the pipeline's own filter then removes the noise
        text = "The denoising network disagreed with the measured rays, and was not used."
        return images, add_finding(outcome, "warn", text)
    text = "The denoising network can draw faint specks. Confirm small pores without --denoise."
    outcome = replace(outcome, method=weights.model, weights=weights.fingerprint(), denoised=True)
    return denoised, add_finding(outcome, "info", text)


def _correct_beam_hardening(scene: Scene, fit: Linearisation, antialias: bool) -> Blocks:
    """Linearise and reconstruct. A second material is segmented anew in each round."""
    if len(fit.levels) == 1:
        return _reconstruct_linearised(scene, fit, None, antialias)
    images = scene.uncorrected
    for _ in range(3 if max(fit.levels) > _STARK_CONTRAST * min(fit.levels) else 2):
        paths = scene.projector.forward(_second_material(fit, images))
        del images  # so that two are never held
        images = _reconstruct_linearised(scene, fit, paths, antialias)
        del paths
    return images


def _second_material(fit: Linearisation, images: Blocks) -> Blocks:
    return Computed(images.shape, lambda span: material_fractions(images[span], *fit.levels)[1])


def _reconstruct_linearised(
    scene: Scene, fit: Linearisation, second_paths: Blocks | None, antialias: bool
) -> Blocks:
    """Reconstruct the linearised sinograms. A stack gets only their change, to stay sharp."""
    sinograms = scene.sinograms

    def linearise(rows: slice) -> np.ndarray:
        measured = sinograms[:, rows]
        linear = fit(measured, None if second_paths is None else second_paths[:, rows])
        if scene.is_stack:
            return linear - measured
        return average_over_voxel(linear, scene.projector) if antialias else linear

    image = scene.reconstruct(Computed(sinograms.shape, linearise, axis=1))
    if scene.is_stack:
        return Computed(image.shape, lambda span: scene.uncorrected[span] + image[span])
    return image


def average_over_voxel(sinograms: ArrayT, A: CircularProjector) -> ArrayT:
    """Anti-alias sinograms for coarse voxels, by averaging the columns that one voxel spans."""
    width = A.grid.voxel_mm / A.geometry.pitch_at_axis_mm
    if width < 1.002:
        return sinograms
    averaged = sinograms / width
    for shift in range(1, math.ceil((width + 1) / 2)):
        share = min((width + 1) / 2 - shift, 1) / width
        averaged[..., shift:] += share * sinograms[..., :-shift]
        averaged[..., :-shift] += share * sinograms[..., shift:]
        averaged[..., :shift] += share * sinograms[..., :1]
        averaged[..., -shift:] += share * sinograms[..., -1:]
    return averaged
