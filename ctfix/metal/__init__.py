"""Metal artifact correction, for parts made of metal and for metal in a light body.

Detection needs no torch, so a scan without metal costs little more than its reconstruction.
"""

from dataclasses import replace
from typing import Any, Literal

from ctfix.blocks.workspace import Workspace
from ctfix.correction import Request, Subject, chosen_method
from ctfix.data import Blocks, Finding, Outcome, Volume
from ctfix.errors import InputError
from ctfix.learning.weights import Weights
from ctfix.metal.parts import Fit, fit_beam, linearised, shows_metal
from ctfix.metal.scene import Scene, is_close_up
from ctfix.metal.survey import Implants, Part, survey
from ctfix.truncation.detect import find_cut

METHODS = ("auto", "dual-domain", "linearise", "nmar", "li")
_FOR_IMPLANTS = ("nmar", "li")
_METHOD_OF_MODEL = {"metal-parts": "auto", "metal-implants": "auto", "dual-domain": "dual-domain"}
_LARGEST_MISFIT = 0.025

Answer = tuple[Blocks | None, Outcome]


def correct(subject: Subject, work: Workspace, request: Request) -> tuple[Subject, Outcome]:
    method = chosen_method("metal", request, METHODS, _METHOD_OF_MODEL)
    if method == "dual-domain" and isinstance(subject, Volume):
        raise InputError("--method dual-domain needs projections. For a stack, use --method auto.")
    if is_close_up(subject):
        text = (
            "Metal was not looked for: the grid is a fine close-up, and all of the field is "
            "needed. Raise size or voxel_mm."
        )
        return subject, _declined(method, text, "warn")[1]
    scene = Scene.of(subject, work)
    found = survey(scene, request)
    if found is None:
        text = "No metal was found, so none was corrected."
        if not request.kvp and scene.plain.unit != "HU":
            text += " Without kvp, light metal can pass for bone."
        corrected, outcome = _declined(method, text)
    elif method != "auto" and isinstance(found, Implants) != (method in _FOR_IMPLANTS):
        kind = "metal in a light body" if isinstance(found, Implants) else "no light body"
        text = f"The scan shows {kind}, which --method {method} would damage. Use --method auto."
        corrected, outcome = _declined(method, text, "warn")
    elif isinstance(found, Implants):
        corrected, outcome = _correct_implants(scene, found, request, method)
    else:
        corrected, outcome = _correct_part(scene, found, request, method)
    if outcome.applied and _overflows(subject):
        text = "The scan is truncated, which misleads this correction. Add --correct truncation."
        outcome = replace(outcome, findings=(*outcome.findings, Finding("warn", text)))
    return scene.unchanged() if corrected is None else scene.finish(corrected), outcome


def _declined(method: str, text: str, level: Literal["info", "warn"] = "info") -> Answer:
    return None, Outcome("metal", method, False, (Finding(level, text),))


def _overflows(subject: Subject) -> bool:
    """Whether a scan is cut in most views. A stack cannot show that beyond doubt."""
    if isinstance(subject, Volume) or any(subject.geometry.added_columns):
        return False
    cut = find_cut(subject)
    return cut is not None and cut.views_share > 0.5


def _correct_implants(scene: Scene, found: Implants, request: Request, method: str) -> Answer:
    from ctfix.metal import implants

    traced = implants.Traced(scene, found)
    findings = (
        Finding("info", "Metal was found in a lighter body, and its streaks were corrected."),
    )
    measures = {"threshold_over_body": found.threshold / found.body}
    if method != "auto":
        corrected = implants.by_interpolation(traced, normalised=method == "nmar")
        return corrected, Outcome("metal", method, True, findings, measures)
    weights = Weights.for_model("metal-implants", request.weights)
    outcome = Outcome("metal", weights.model, True, findings, measures, weights.fingerprint())
    return implants.by_model(traced, weights), outcome


def _correct_part(scene: Scene, found: Part, request: Request, method: str) -> Answer:
    if method == "dual-domain" and found.known_dense:
        return _by_dual_domain(scene, request)
    fit = fit_beam(scene, found.slices, request.kvp)
    if fit.misfit > _LARGEST_MISFIT:
        text = "No metal was corrected: the sample is not made of one or two dense materials."
        return _declined(method, text)
    if not shows_metal(scene, fit, found):
        return _declined(method, "No metal artifacts were found, so none were corrected.")
    if not found.known_dense and _overflows(scene.subject):
        text = (
            "No metal was corrected: the sample overflows the field of view, which looks like "
            "beam hardening. Use --correct truncation --correct metal, and give kvp."
        )
        return _declined(method, text, "warn")
    if method == "dual-domain":
        return _by_dual_domain(scene, request)
    return _by_fitted_beam(scene, fit, found, request, method)


def _by_dual_domain(scene: Scene, request: Request) -> Answer:
    from ctfix.metal.dual_domain import REFERENCE_KEV
    from ctfix.metal.learned_parts import dual_domain

    weights = Weights.for_model("dual-domain", request.weights)
    note = Finding("info", f"The part was corrected to attenuation at {REFERENCE_KEV:.0f} keV.")
    measures, used = {"kev": REFERENCE_KEV}, weights.fingerprint()
    return dual_domain(scene, weights), Outcome(
        "metal", weights.model, True, (note,), measures, used
    )


def _by_fitted_beam(scene: Scene, fit: Fit, found: Part, request: Request, method: str) -> Answer:
    kev = round(fit.model.reference_kev) if request.kvp and not scene.is_virtual else None
    energy = f"about {kev} keV" if kev else "the beam's effective energy behind a typical path"
    note = Finding("info", f"The part's beam hardening was corrected. Values are at {energy}.")
    measures: dict[str, Any] = {
        "kev": kev,
        "levels": fit.levels,
        "hardening": max(fit.model.strengths),
    }
    images = linearised(scene, fit)
    physical = Outcome("metal", "linearise", True, (note,), measures)
    if method == "linearise":
        return images, physical

    from ctfix.metal.learned_parts import refine

    weights = Weights.for_model("metal-parts", request.weights)
    corrected, departure = refine(scene, images, fit.levels[0], found.slices, weights)
    physical = replace(physical, measures={**measures, "ray_departure": departure})
    if corrected is None:
        text = "The network disagreed with the measured rays, so only the physics was applied."
        return images, replace(physical, findings=(note, Finding("warn", text)))
    return corrected, replace(physical, method=weights.model, weights=weights.fingerprint())
