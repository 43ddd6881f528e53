"""What the report says of a truncation correction."""

from dataclasses import replace
from typing import Literal

from ctfix.data import Finding, Outcome
from ctfix.networks.weights import Weights

_WORRYING_ERROR = 0.03
_WORST_OVER_EXPECTED = 7  # on the measured scans of benchmarks/truncation_quality.py


def untouched(method: str, reason: str) -> Outcome:
    finding = Finding("info", f"No truncation was found, so none was corrected: {reason}.")
    return Outcome("truncation", method, False, (finding,))


def undecided(method: str, level: Literal["info", "warn"], reason: str, step: str) -> Outcome:
    """Nothing was corrected, though the input may be truncated. ``step`` says what to do."""
    text = f"ctfix cannot tell whether there is truncation, and corrected none: {reason}. {step}"
    return Outcome("truncation", method, False, (Finding(level, text),))


def warn_unneeded(outcome: Outcome) -> Outcome:
    """Warn that the method was applied only because the user named it."""
    text = (
        f"--method {outcome.method} was applied as asked, but the slices show no clear truncation, "
        "so it may have shifted sound values. With --method auto they would be left as they are."
    )
    return replace(outcome, findings=(Finding("warn", text),))


def applied(method: str, measures: dict[str, float], weights: Weights | None = None) -> Outcome:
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
