"""Truncation correction: true values inside a field of view that the sample overflows.

Detection needs no torch, so a scan that fits costs almost nothing.
"""

from ctfix.blocks.workspace import Workspace
from ctfix.correction import Request, Subject, air_value, chosen_method
from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.errors import InputError
from ctfix.learning.weights import Weights
from ctfix.recon.fbp import reconstruct
from ctfix.truncation.detect import find_circle, find_cut, touches_rim

METHODS = ("auto", "pidnet", "extrapolate")
_METHOD_OF_MODEL = {"truncation-rays": "auto", "truncation-stack": "auto", "pidnet": "pidnet"}
_SMALLEST_FIELD = 24  # pixels across; less holds no rim to tell from the middle
_WORRYING_ERROR = 0.03
_WORST_OVER_EXPECTED = 7  # on the measured scans of benchmarks/truncation_quality.py


def correct(subject: Subject, work: Workspace, request: Request) -> tuple[Subject, Outcome]:
    method = chosen_method("truncation", request, _METHOD_OF_MODEL)
    if isinstance(subject, Projections):
        return _correct_scan(subject, work, request, method)
    if method == "extrapolate":
        raise InputError("--method extrapolate needs projections. For a stack, use --method auto.")
    return _correct_stack(subject, work, request, method)


def _correct_scan(
    scan: Projections, work: Workspace, request: Request, method: str
) -> tuple[Subject, Outcome]:
    cut = find_cut(scan) if scan.geometry.columns >= _SMALLEST_FIELD else None
    if cut is None:
        return scan, _untouched(method, "the sample stays on the detector")
    if method == "pidnet":
        return _correct_stack(reconstruct(scan, work), work, request, method)
    from ctfix.truncation import rays

    measures = {"views_cut_share": cut.views_share}
    if method == "extrapolate":
        return rays.by_cylinder(scan, work, request), _applied(method, measures)
    weights = Weights.for_model("truncation-rays", request.weights)
    continued, estimates = rays.by_model(scan, cut, work, request, weights)
    return continued, _applied(weights.model, measures | estimates, weights)


def _correct_stack(
    volume: Volume, work: Workspace, request: Request, method: str
) -> tuple[Volume, Outcome]:
    circle, air = find_circle(volume), air_value(volume)
    if 2 * circle.radius < _SMALLEST_FIELD or not touches_rim(volume, circle, air):
        return volume, _untouched(method, "the sample lies inside the field of view")
    from ctfix.truncation import stacks

    stack = stacks.PolarStack.of(volume, circle, air, work)
    weights = Weights.for_model("truncation-stack", request.weights)
    result = stacks.by_model(stack, work, request.sample_diameter_mm, weights)
    if result is None:
        return volume, _untouched(method, "the sample crosses the field's edge without an artifact")
    if method == "pidnet":
        weights = Weights.for_model("pidnet", request.weights)
        return stacks.by_pidnet(stack, work, weights), _applied(method, {}, weights)
    return result[0], _applied(weights.model, result[1], weights)


def _untouched(method: str, reason: str) -> Outcome:
    finding = Finding("info", f"No truncation was found, so none was corrected: {reason}.")
    return Outcome("truncation", method, False, (finding,))


def _applied(method: str, measures: dict[str, float], weights: Weights | None = None) -> Outcome:
    text = "The sample is wider than the field of view, and truncation was corrected."
    if share := measures.get("attenuation_cut_share"):
        text += f" An estimated {share:.0%} of its shadow missed the detector."
    error = measures.get("expected_error_share")
    if error is None:
        text += " Local contrast is reliable, but this method cannot tell how far the level is off."
    elif _WORST_OVER_EXPECTED * error > 1:
        text += " Local contrast is reliable, but the data do not tell the absolute level."
    else:
        text += f" Local contrast is reliable; expect the level to be off by about {error:.1%}"
        text += f", and at worst by {_WORST_OVER_EXPECTED * error:.0%}."
    finding = Finding("warn" if error is None or error > _WORRYING_ERROR else "info", text)
    used = weights.fingerprint() if weights else {}
    return Outcome("truncation", method, True, (finding,), measures, used)
