"""What every correction is asked and what it answers.

`ctfix.corrections.truncation` and `ctfix.corrections.metal` each export ``METHODS``, and ``correct``, which takes a
subject, a workspace and a request, and returns a subject and an `Outcome`. Projections may come
back as a volume on their grid.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.errors import InputError
from ctfix.networks.weights import Weights

Subject = Projections | Volume


@dataclass(frozen=True, kw_only=True)
class Request:
    """The user's choices, and what they know of the scan."""

    method: str = "auto"
    is_automatic: bool = False  # from ``--correct auto``, which acts only on clear evidence
    denoise: bool = False
    weights: Path | None = None
    truncation_weights: Path | None = None  # for a correction that needs that one first
    kvp: float | None = None
    water_per_mm: float | None = None
    sample_diameter_mm: float | None = None


def chosen_method(correction: str, request: Request, method_of_model: Mapping[str, str]) -> str:
    """The method asked for; with ``auto``, the one that the user's weights belong to."""
    if request.weights is None:
        return request.method
    model = Weights.open(request.weights).model
    if model not in method_of_model:
        raise InputError(
            f"{request.weights}: holds the model {model}, which does not correct {correction}. "
            f"Give a file from `ctfix train {correction}`."
        )
    return method_of_model[model] if request.method == "auto" else request.method


def noting_unused_weights(outcome: Outcome, request: Request) -> Outcome:
    """With a warning if the input was corrected, but not by the model that the user gave."""
    if not (outcome.applied and request.weights):
        return outcome
    weights = Weights.open(request.weights)
    if outcome.weights == weights.fingerprint():
        return outcome
    text = (
        f"{weights.path.name} was not used: it holds the model {weights.model}, "
        f"and this input was corrected by {outcome.method}."
    )
    if weights.model == "metal-parts" and not request.denoise:
        text += " That model removes noise, so it runs only with --denoise."
    return replace(outcome, findings=(*outcome.findings, Finding("warn", text)))
