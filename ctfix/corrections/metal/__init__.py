"""Metal artifact correction, for parts made of metal and for implants (metal in a light body).

`estimate` needs no torch, so a scan without metal costs little more than its reconstruction.
"""

from dataclasses import dataclass, replace

from ctfix.compute.backend import Backend
from ctfix.corrections import ReconstructionCache, Request, Subject, add_finding, chosen_method
from ctfix.corrections.metal.consistency import Corrected, check_consistency
from ctfix.corrections.metal.evidence import shows_dense_metal
from ctfix.corrections.metal.hardening import Linearisation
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
    grid: VolumeGrid  # the subject's, whose slices ``found`` refers to
    air: float | None  # what air reads in a stack; None for a scan
    found: Implants | Part | Finding | None  # the reason to do nothing, or None if nothing is dense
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
    found, is_forced = _choose_route(scene, request)
    if isinstance(found, Part) and request.method != "dual-domain":
        fit = fit_part(scene, found, request)
        found, linearisation = (fit, None) if isinstance(fit, Finding) else (found, fit)
    return Estimate(request, subject.grid, air, found, is_forced, linearisation)


def _choose_route(scene: Scene, request: Request) -> tuple[Implants | Part | Finding | None, bool]:
    """What to treat the sample as, and whether a named method overruled the survey in that."""
    found = survey(scene, request)
    if request.is_automatic:
        if isinstance(found, Finding) and found.level == "info":
            return found, False
        if isinstance(found, Finding) or not shows_dense_metal(scene, found, request):
            return not_proven(scene, request), False
    is_for_implants = request.method in _FOR_IMPLANTS
    if request.method == "auto" or isinstance(found, Implants if is_for_implants else Part):
        return found, False
    return as_implants(scene, found) if is_for_implants else as_part(scene), True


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
    answer = _correct(scene, estimate, slab)
    if isinstance(answer, Finding):
        return scene.unchanged(subject), Outcome("metal", method, False, (answer,))
    corrected, outcome = answer
    if estimate.is_forced and estimate.found:
        made_for = "metal in a light body" if method in _FOR_IMPLANTS else "parts made of metal"
        text = (
            f"--method {method} is made for {made_for}, which this scan does not seem to show. "
            "Compare the result with that of --method auto."
        )
        outcome = add_finding(outcome, "warn", text)
    return scene.on_grid_of(subject, corrected), outcome


def _correct(scene: Scene, estimate: Estimate, slab: range) -> Corrected | Finding:
    """Correct a scene that holds the slices ``slab`` of what the estimate was made from."""
    found, request = estimate.found, estimate.request
    if isinstance(found, Finding):
        return found
    if found is None:
        text = f"--method {request.method} found nothing dense to work on, so changed nothing."
        return scene.uncorrected, Outcome("metal", request.method, True, (Finding("info", text),))
    # Where the slab lacks a slice that should be checked, its nearest one stands in.
    checked = sorted({min(max(at - slab.start, 0), len(slab) - 1) for at in found.checked_slices})
    if isinstance(found, Implants):
        from ctfix.corrections.metal.implants import correct_implants

        found = replace(found, slices=[slab.index(at) for at in found.slices if at in slab])
        return check_consistency(scene, *correct_implants(scene, found, request), checked, request)
    if estimate.linearisation is None:
        from ctfix.corrections.metal.dual_domain import correct_by_dual_domain

        return check_consistency(scene, *correct_by_dual_domain(scene, request), checked, request)
    scene = scene.with_corners() if found.fills_corners else scene
    return correct_part(scene, estimate.linearisation, checked, request)
