"""Truncation correction: true values inside a field of view that the sample overflows.

Detection needs no torch, so a scan that fits costs almost nothing.
"""

from ctfix.blocks.workspace import Workspace
from ctfix.correction import Request, Subject, chosen_method
from ctfix.data import Outcome, Projections
from ctfix.errors import InputError
from ctfix.learning.weights import Weights
from ctfix.recon.fbp import reconstruct
from ctfix.truncation.detect import find_cut
from ctfix.truncation.of_stack import correct_stack
from ctfix.truncation.outcomes import SMALLEST_FIELD, applied, untouched

METHODS = ("auto", "pidnet", "extrapolate")
_METHOD_OF_MODEL = {"truncation-rays": "auto", "truncation-stack": "auto", "pidnet": "pidnet"}


def correct(subject: Subject, work: Workspace, request: Request) -> tuple[Subject, Outcome]:
    method = chosen_method("truncation", request, _METHOD_OF_MODEL)
    if isinstance(subject, Projections):
        return _correct_scan(subject, work, request, method)
    if method == "extrapolate":
        raise InputError("--method extrapolate needs projections. For a stack, use --method auto.")
    return correct_stack(subject, work, request, method)


def _correct_scan(
    scan: Projections, work: Workspace, request: Request, method: str
) -> tuple[Subject, Outcome]:
    cut = find_cut(scan) if scan.geometry.columns >= SMALLEST_FIELD else None
    if cut is None:
        return scan, untouched(method, "the sample stays on the detector")
    if method == "pidnet":
        return correct_stack(reconstruct(scan, work), work, request, method)
    from ctfix.truncation import rays

    measures = {"views_cut_share": cut.views_share}
    if method == "extrapolate":
        return rays.by_cylinder(scan, work, request), applied(method, measures)
    weights = Weights.for_model("truncation-rays", request.weights)
    continued, estimates = rays.by_model(scan, cut, work, request, weights)
    return continued, applied(weights.model, measures | estimates, weights)
