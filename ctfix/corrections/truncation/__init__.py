"""Truncation correction: true values inside a field of view that the sample overflows.

A scan's sinograms are extended beyond the detector. From a stack, the artifact is subtracted.
Modules that need PyTorch are imported late, so that a sample that fits costs almost nothing.
"""

import math
from dataclasses import replace

from ctfix.compute.backend import Backend
from ctfix.corrections import ReconstructionCache, Request, Subject, chosen_method
from ctfix.corrections.truncation import outcomes
from ctfix.corrections.truncation.detect import find_possible_cut
from ctfix.corrections.truncation.parameters import Estimate, StackArtifact
from ctfix.corrections.truncation.stack_decision import SMALLEST_FIELD, estimate_for_stack
from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.errors import InputError

METHODS = ("auto", "pidnet", "extrapolate")
_METHOD_OF_MODEL = {"truncation-rays": "auto", "truncation-stack": "auto", "pidnet": "pidnet"}
_HOW_TO_FIND_AIR = (
    "Flats at the views' exposure would settle it, or white_level if there are no flats, "
    "or a scan with air on both sides of the sample."
)


def estimate(
    subject: Subject, backend: Backend, request: Request, cache: ReconstructionCache | None = None
) -> Estimate:
    """Decide whether the sample is truncated and, if so, estimate what is missing."""
    method = chosen_method("truncation", request, _METHOD_OF_MODEL)
    if isinstance(subject, Projections):
        cache = cache or ReconstructionCache()
        result = _estimate_for_scan(subject, backend, request, method, cache)
    elif method == "extrapolate":
        raise InputError("--method extrapolate needs projections. For a stack, use --method auto.")
    else:
        result = estimate_for_stack(subject, backend, request, method)
    return replace(result, columns=subject.data.shape[2])


def apply(
    subject: Subject, estimate: Estimate, backend: Backend, cache: ReconstructionCache | None = None
) -> tuple[Subject, Outcome]:
    """Correct what the estimate was made from, or a slab of it. PIDNet always gives a volume."""
    if (parameters := estimate.parameters) is None:
        return subject, estimate.outcome
    from ctfix.corrections.truncation import extension, stack_artifact

    if subject.data.shape[2] != estimate.columns:
        raise InputError(f"The estimate is for {estimate.columns} columns. Estimate again.")
    if isinstance(parameters, StackArtifact):
        if isinstance(subject, Projections):
            subject = (cache or ReconstructionCache()).reconstruct(subject, backend)
        return stack_artifact.subtract(subject, parameters, backend), estimate.outcome
    if isinstance(subject, Volume):
        raise InputError("The estimate is for projections, not for a stack. Estimate again.")
    return extension.extend(subject, parameters, backend), estimate.outcome


def _estimate_for_scan(
    scan: Projections, backend: Backend, request: Request, method: str, cache: ReconstructionCache
) -> Estimate:
    is_named, columns = request.method != "auto", scan.geometry.columns
    if columns < SMALLEST_FIELD and not is_named:
        reason = f"{columns} columns are too few to tell the rim from the middle"
        step = f"It takes {SMALLEST_FIELD}: bin less, or give the uncropped frames."
        return Estimate(outcomes.undecided(method, "warn", reason, step))
    cut, is_air_known = find_possible_cut(scan), math.isfinite(scan.air_error)
    is_wanted = cut is not None and (cut.is_clear or not request.is_automatic)
    if not (is_wanted or is_named):
        if is_air_known:
            return Estimate(outcomes.untouched(method, "the sample stays on the detector"))
        reason = "what air reads is unknown"
        return Estimate(outcomes.undecided(method, "warn", reason, _HOW_TO_FIND_AIR))

    if method == "pidnet":  # naming it keeps the slices from overruling what the scan has shown
        volume = cache.reconstruct(scan, backend)
        result = estimate_for_stack(volume, backend, replace(request, method=method), method)
    else:
        from ctfix.corrections.truncation.extension import estimate_extension

        result = estimate_extension(scan, cut, backend, request, method)
    if is_air_known:
        return result if cut else replace(result, outcome=outcomes.warn_unneeded(result.outcome))
    text = "Truncation was corrected, but what air reads is unknown, so the level may be far off."
    warning = Finding("warn", f"{text} {_HOW_TO_FIND_AIR}")
    return replace(result, outcome=replace(result.outcome, findings=(warning,)))
