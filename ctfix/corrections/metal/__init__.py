"""Metal artifact correction, for parts made of metal and for metal in a light body.

Detection needs no torch, so a scan without metal costs little more than its reconstruction.
"""

from dataclasses import replace

from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.corrections import Request, Subject, chosen_method, truncation
from ctfix.corrections.metal.evidence import shows_dense_metal
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.survey import (
    Implants,
    Part,
    as_implants,
    as_part,
    lacking_keys,
    survey,
)
from ctfix.corrections.truncation.detect import find_cut
from ctfix.data import Finding, Outcome, Volume
from ctfix.errors import InputError

METHODS = ("auto", "dual-domain", "linearise", "nmar", "li")
_FOR_IMPLANTS = ("nmar", "li")
_METHOD_OF_MODEL = {"metal-parts": "auto", "metal-implants": "auto", "dual-domain": "dual-domain"}


def correct(subject: Subject, backend: Backend, request: Request) -> tuple[Subject, Outcome]:
    request = replace(request, method=chosen_method("metal", request, _METHOD_OF_MODEL))
    if request.method == "dual-domain" and isinstance(subject, Volume):
        raise InputError("--method dual-domain needs projections. For a stack, use --method auto.")
    whole, continuing = _whole(subject, backend, request)
    scene = Scene.of(whole, backend)
    answer = _answer(scene, request)
    if isinstance(answer, Finding):
        unchanged = subject if continuing else scene.unchanged(subject)
        return unchanged, Outcome("metal", request.method, False, (answer,))
    corrected, outcome = answer
    return scene.on_grid_of(whole, corrected), replace(outcome, preceded_by=continuing)


def _whole(subject: Subject, backend: Backend, request: Request) -> tuple[Subject, Outcome | None]:
    """A scan that is cut in most views is continued first: its cupping would pass for hardening."""
    if isinstance(subject, Volume) or any(subject.geometry.added_columns):
        return subject, None
    cut = find_cut(subject)
    if cut is None or cut.views_share <= 0.5:
        return subject, None
    request = replace(request, method="auto", weights=request.truncation_weights)
    return truncation.correct(subject, backend, request)


def _answer(scene: Scene, request: Request) -> tuple[Blocks, Outcome] | Finding:
    """The corrected slices, or the reason for leaving them."""
    found = survey(scene, request)
    if request.is_automatic:
        if isinstance(found, Finding) and found.level == "info":
            return found
        if isinstance(found, Finding) or not shows_dense_metal(scene, found, request):
            return _left_alone(scene, request)
    if request.method == "auto":
        return found if isinstance(found, Finding) else _corrected(scene, found, request)

    # A named method runs whatever the survey found.
    is_for_implants = request.method in _FOR_IMPLANTS
    if not isinstance(found, Finding) and isinstance(found, Implants) == is_for_implants:
        return _corrected(scene, found, request)
    forced = as_implants(scene, found) if is_for_implants else as_part(scene)
    if forced is None:
        text = f"--method {request.method} found nothing dense to work on, so changed nothing."
        return scene.raw, Outcome("metal", request.method, True, (Finding("info", text),))
    answer = _corrected(scene, forced, request)
    assert not isinstance(answer, Finding)
    made_for = "metal in a light body" if is_for_implants else "parts made of metal"
    text = (
        f"--method {request.method} is made for {made_for}, which this scan does not seem to show. "
        "Compare the result with that of --method auto."
    )
    return answer[0], replace(answer[1], findings=(*answer[1].findings, Finding("warn", text)))


def _corrected(
    scene: Scene, found: Implants | Part, request: Request
) -> tuple[Blocks, Outcome] | Finding:
    if isinstance(found, Implants):
        from ctfix.corrections.metal.implants import correct_implants

        return correct_implants(scene, found, request)
    from ctfix.corrections.metal.parts import correct_part

    return correct_part(scene, found, request)


def _left_alone(scene: Scene, request: Request) -> Finding:
    text = "Metal was not corrected: teeth, rock or a light alloy could give the same values."
    if lacking := lacking_keys(scene, request):
        text = f"Metal was not corrected: without {lacking}, it cannot be told from bone or rock."
    return Finding("info", f"{text} If the sample holds metal, use 'ctfix metal'.")
