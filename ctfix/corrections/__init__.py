"""The interface that the corrections share: each first estimates, and then applies.

Only `ctfix.pipeline.steps` orders the corrections; none calls another.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.errors import InputError
from ctfix.networks.weights import Weights

Subject = Projections | Volume  # what is corrected: a scan, or a stack of slices
EstimateT = TypeVar("EstimateT")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The user's choices, and what they know of the scan."""

    method: str = "auto"
    is_automatic: bool = False  # from ``--correct auto``, which acts only on clear evidence
    denoise: bool = False
    weights: Path | None = None
    kvp: float | None = None
    water_per_mm: float | None = None
    sample_diameter_mm: float | None = None


class ReconstructionCache:
    """Keeps the last uncorrected reconstruction, so that `Correction.apply` need not repeat it.

    It only saves time. Unlike an estimate, it is as large as the scan and decides nothing.
    """

    _last: tuple[Blocks, object, Volume] | None = None

    def reconstruct(self, scan: Projections, backend: Backend) -> Volume:
        settings = scan.geometry, scan.grid, scan.filter, scan.unit
        if not (self._last and self._last[0] is scan.data and self._last[1] == settings):
            self._last = scan.data, settings, reconstruct(scan, backend)
        return self._last[2]


class Correction(Protocol[EstimateT]):
    """What the modules `ctfix.corrections.truncation` and `ctfix.corrections.metal` provide.

    An estimate is a frozen dataclass of plain values and small arrays, which
    `ctfix.corrections.estimates` can save. It holds all that was found and decided.
    """

    @property
    def METHODS(self) -> tuple[str, ...]:  # noqa: N802
        """The choices for ``--method``."""

    def estimate(
        self,
        subject: Subject,
        backend: Backend,
        request: Request,
        cache: ReconstructionCache | None = None,
    ) -> EstimateT:
        """Examine the subject, and decide whether and how to correct it."""

    def apply(
        self,
        subject: Subject,
        estimate: EstimateT,
        backend: Backend,
        cache: ReconstructionCache | None = None,
    ) -> tuple[Subject, Outcome]:
        """Correct the subject, or a slab of it. Projections may come back as their volume."""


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


def warn_of_unused_weights(outcome: Outcome, request: Request) -> Outcome:
    """Add a warning if the input was corrected, but not by the model that the user gave."""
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
    return add_finding(outcome, "warn", text)


def add_finding(outcome: Outcome, level: Literal["info", "warn"], text: str) -> Outcome:
    return replace(outcome, findings=(*outcome.findings, Finding(level, text)))
