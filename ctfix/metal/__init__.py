"""Metal artifact correction, for parts made of metal and for metal in a light body.

Detection needs no torch, so a scan without metal costs little more than its reconstruction.
"""

from dataclasses import replace

from ctfix import truncation
from ctfix.blocks.workspace import Workspace
from ctfix.correction import Request, Subject, chosen_method
from ctfix.data import Blocks, Finding, Outcome, Volume
from ctfix.errors import InputError
from ctfix.metal.scene import Scene
from ctfix.metal.survey import Implants, survey
from ctfix.truncation.detect import find_cut

METHODS = ("auto", "dual-domain", "linearise", "nmar", "li")
_FOR_IMPLANTS = ("nmar", "li")
_METHOD_OF_MODEL = {"metal-parts": "auto", "metal-implants": "auto", "dual-domain": "dual-domain"}


def correct(subject: Subject, work: Workspace, request: Request) -> tuple[Subject, Outcome]:
    request = replace(request, method=chosen_method("metal", request, _METHOD_OF_MODEL))
    if request.method == "dual-domain" and isinstance(subject, Volume):
        raise InputError("--method dual-domain needs projections. For a stack, use --method auto.")
    whole, continuing = _whole(subject, work, request)
    scene = Scene.of(whole, work)
    answer = _answer(scene, request)
    if isinstance(answer, Finding):
        unchanged = subject if continuing else scene.unchanged(subject)
        return unchanged, Outcome("metal", request.method, False, (answer,))
    corrected, outcome = answer
    return scene.on_grid_of(whole, corrected), replace(outcome, preceded_by=continuing)


def _whole(subject: Subject, work: Workspace, request: Request) -> tuple[Subject, Outcome | None]:
    """A scan that is cut in most views is continued first: its cupping would pass for hardening."""
    if isinstance(subject, Volume) or any(subject.geometry.added_columns):
        return subject, None
    cut = find_cut(subject)
    if cut is None or cut.views_share <= 0.5:
        return subject, None
    request = replace(request, method="auto", weights=request.truncation_weights)
    return truncation.correct(subject, work, request)


def _answer(scene: Scene, request: Request) -> tuple[Blocks, Outcome] | Finding:
    """The corrected slices, or the reason for leaving them."""
    found, method = survey(scene, request), request.method
    if isinstance(found, Finding):
        return found
    if method != "auto" and isinstance(found, Implants) != (method in _FOR_IMPLANTS):
        kind = "metal in a light body" if isinstance(found, Implants) else "no light body"
        text = f"The scan shows {kind}, which --method {method} would damage. Use --method auto."
        return Finding("warn", text)
    if isinstance(found, Implants):
        from ctfix.metal.implants import correct_implants

        return correct_implants(scene, found, request)
    from ctfix.metal.parts import correct_part

    return correct_part(scene, found, request)
