"""Truncation correction: true values inside a field of view that the sample overflows.

Detection needs no torch, so a scan that fits costs almost nothing.
"""

import math
from dataclasses import replace

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.corrections import Request, Subject, chosen_method
from ctfix.corrections.truncation.detect import Cut, possible_cut
from ctfix.corrections.truncation.of_stack import correct_stack
from ctfix.corrections.truncation.outcomes import (
    SMALLEST_FIELD,
    applied,
    undecided,
    unneeded,
    untouched,
)
from ctfix.data import Finding, Outcome, Projections
from ctfix.errors import InputError
from ctfix.networks.weights import Weights

METHODS = ("auto", "pidnet", "extrapolate")
_METHOD_OF_MODEL = {"truncation-rays": "auto", "truncation-stack": "auto", "pidnet": "pidnet"}
_SETTLING = (
    "Flats at the views' exposure would settle it, or white_level if there are no flats, "
    "or a scan with air on both sides of the sample."
)


def correct(subject: Subject, backend: Backend, request: Request) -> tuple[Subject, Outcome]:
    method = chosen_method("truncation", request, _METHOD_OF_MODEL)
    if isinstance(subject, Projections):
        return _correct_scan(subject, backend, request, method)
    if method == "extrapolate":
        raise InputError("--method extrapolate needs projections. For a stack, use --method auto.")
    return correct_stack(subject, backend, request, method)


def _correct_scan(
    scan: Projections, backend: Backend, request: Request, method: str
) -> tuple[Subject, Outcome]:
    is_named, geometry = request.method != "auto", scan.geometry
    if geometry.columns < SMALLEST_FIELD and not is_named:
        reason = f"{geometry.columns} columns are too few to tell the rim from the middle"
        step = f"It takes {SMALLEST_FIELD}: bin less, or give the uncropped frames."
        return scan, undecided(method, "warn", reason, step)
    cut, is_air_known = possible_cut(scan), math.isfinite(scan.air_error)
    is_wanted = cut is not None and (cut.is_clear or not request.is_automatic)
    if not (is_wanted or is_named):
        if is_air_known:
            return scan, untouched(method, "the sample stays on the detector")
        return scan, undecided(method, "warn", "what air reads is unknown", _SETTLING)
    corrected, outcome = _continue_rays(scan, cut, backend, request, method)
    if is_air_known:
        return corrected, outcome if cut else unneeded(outcome)
    text = "Truncation was corrected, but what air reads is unknown, so the level may be far off."
    return corrected, replace(outcome, findings=(Finding("warn", f"{text} {_SETTLING}"),))


def _continue_rays(
    scan: Projections, cut: Cut | None, backend: Backend, request: Request, method: str
) -> tuple[Subject, Outcome]:
    if method == "pidnet":  # the rays have decided, and the slices must not overrule them
        return correct_stack(
            reconstruct(scan, backend), backend, replace(request, method=method), method
        )
    from ctfix.corrections.truncation import rays

    measures = {"views_cut_share": cut.views_share if cut else 0.0}
    if cut is None or method == "extrapolate":
        return rays.by_cylinder(scan, backend, request), applied(method, measures)
    weights = Weights.for_model("truncation-rays", request.weights)
    continued, estimates = rays.by_model(scan, cut, backend, request, weights)
    return continued, applied(weights.model, measures | estimates, weights)
