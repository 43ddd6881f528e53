"""Metal artifact correction, for parts made of metal and for implants (metal in a light body).

`estimate` needs no torch, so a scan without metal costs little more than its reconstruction.
"""

from dataclasses import dataclass, replace

from ctfix.compute.backend import Backend
from ctfix.corrections import ReconstructionCache, Request, Subject, add_finding, chosen_method
from ctfix.corrections.metal.consistency import Corrected, check_consistency
from ctfix.corrections.metal.dense_metal import shows_dense_metal
from ctfix.corrections.metal.linearisation import Linearisation
from ctfix.corrections.metal.parts import correct_part, fit_part
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.survey import Implants, Part, as_implants, as_part, not_proven, survey
from ctfix.data import Finding, Outcome, Volume
from ctfix.errors import InputError
from ctfix.geometry import VolumeGrid
from ctfix.stack.grey_scale import air_value

METHODS = ("auto", "dual-domain", "linearise", "nmar", "li")
_FOR_IMPLANTS = ("nmar", "li")
_METHOD_OF_MODEL = {"metal-parts": "auto", "metal-implants": "auto", "dual-domain": "dual-domain"}


@dataclass(frozen=True)
class Estimate:
    """What `estimate` found and decided."""

    request: Request  # with the method that the user's weights imply
    grid: VolumeGrid  # the subject's, whose slices ``detected`` refers to
    air: float | None  # what air reads in a stack; None for a scan
    detected: Implants | Part | Finding | None  # or why to do nothing; None if nothing is dense
    is_forced: bool  # whether the user named a method that does not suit the sample
    linearisation: Linearisation | None  # for a part, unless the method is dual-domain


def estimate(
    subject: Subject, backend: Backend, request: Request, cache: ReconstructionCache | None = None
) -> Estimate:
    """Find the metal and, for a part, fit the beam."""
    request = replace(request, method=chosen_method("metal", request, _METHOD_OF_MODEL))
    if request.method == "dual-domain" and isinstance(subject, Volume):
        raise InputError("--method dual-domain needs projections. For a stack, use --method auto.")
    air = air_value(subject) if isinstance(subject, Volume) else None
    scene, linearisation = Scene.of(subject, backend, air, cache), None
    detected, is_forced = _classify(scene, request)
    if isinstance(detected, Part) and request.method != "dual-domain":
        fit = fit_part(scene, detected, request)
        detected, linearisation = (fit, None) if isinstance(fit, Finding) else (detected, fit)
    return Estimate(request, subject.grid, air, detected, is_forced, linearisation)


def _classify(scene: Scene, request: Request) -> tuple[Implants | Part | Finding | None, bool]:
    """Treat the sample as a part or as implants; also say if a named method forced that."""
    detected = survey(scene, request)
    if request.is_automatic:
        if isinstance(detected, Finding) and detected.level == "info":
            return detected, False
        if isinstance(detected, Finding) or not shows_dense_metal(scene, detected, request):
            return not_proven(scene, request), False
    is_for_implants = request.method in _FOR_IMPLANTS
    if request.method == "auto" or isinstance(detected, Implants if is_for_implants else Part):
        return detected, False
    return as_implants(scene, detected) if is_for_implants else as_part(scene), True


def apply(
    subject: Subject, estimate: Estimate, backend: Backend, cache: ReconstructionCache | None = None
) -> tuple[Subject, Outcome]:
    """Correct the subject or a slab of it, unless its projections contradict the result."""
    grid = estimate.grid
    first = round((grid.top_mm - subject.grid.top_mm) / grid.slice_mm)
    slab = range(grid.slices)[max(first, 0) : first + subject.grid.slices]
    is_same_kind = isinstance(subject, Volume) == (estimate.air is not None)
    if not is_same_kind or subject.grid.shape != (len(slab), *grid.shape[1:]):
        raise InputError("The estimate was made from other slices or projections. Estimate again.")
    scene, method = Scene.of(subject, backend, estimate.air, cache), estimate.request.method
    result = _correct(scene, estimate, slab)
    if isinstance(result, Finding):
        return scene.unchanged(subject), Outcome("metal", method, False, (result,))
    corrected, outcome = result
    if estimate.is_forced and estimate.detected:
        made_for = "metal in a light body" if method in _FOR_IMPLANTS else "parts made of metal"
        text = (
            f"--method {method} is made for {made_for}, which this scan does not seem to show. "
            "Compare the result with that of --method auto."
        )
        outcome = add_finding(outcome, "warn", text)
    return scene.on_grid_of(subject, corrected), outcome


def _correct(scene: Scene, estimate: Estimate, slab: range) -> Corrected | Finding:
    """Correct a scene that holds the slices ``slab`` of what the estimate was made from."""
    detected, request = estimate.detected, estimate.request
    if isinstance(detected, Finding):
        return detected
    if detected is None:
        text = f"--method {request.method} found nothing dense to work on, so changed nothing."
        return scene.uncorrected, Outcome("metal", request.method, True, (Finding("info", text),))
    # Where the slab lacks a slice that should be checked, its nearest one stands in.
    offsets = (at - slab.start for at in detected.checked_slices)
    checked = sorted({min(max(at, 0), len(slab) - 1) for at in offsets})
    if isinstance(detected, Implants):
        from ctfix.corrections.metal.implants import correct_implants

        in_slab = [slab.index(at) for at in detected.slices if at in slab]
        corrected = correct_implants(scene, replace(detected, slices=in_slab), request)
        return check_consistency(scene, *corrected, checked, request)
    if estimate.linearisation is None:
        from ctfix.corrections.metal.dual_domain import correct_by_dual_domain

        return check_consistency(scene, *correct_by_dual_domain(scene, request), checked, request)
    scene = scene.with_corners() if detected.fills_corners else scene
    return correct_part(scene, estimate.linearisation, checked, request)
