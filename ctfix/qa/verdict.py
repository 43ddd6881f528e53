"""The limit on each measure, and what it means to exceed it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ctfix.data import Finding
from ctfix.qa.advice import RunDetails, advice
from ctfix.settings.profile import Keys

Verdict = Literal["pass", "warn", "fail"]

FAIL_FACTOR = 3  # a measure warns above its limit, and fails at this many times the limit
_SHARE, _FINE, _PIXELS = "{:.1%}", "{:.2%}", "{:.1f} pixels"  # formats


@dataclass(frozen=True)
class Check:
    """A measure's default limit, and how the report shows the measure."""

    name: str
    title: str
    limit: float
    template: str
    meaning: str

    def show(self, value: float) -> str:
        return self.template.format(value)

    def level(self, value: float, limit: float) -> Verdict:
        return "pass" if value <= limit else "warn" if value < FAIL_FACTOR * limit else "fail"


# The profile key ``limit_<name>`` replaces a default limit.
CHECKS = (
    Check("noise", "Noise", 0.3, _SHARE, "standard deviation, against the object's contrast"),
    Check("blur", "Blur", 8, _PIXELS, "rise of the strongest edges, from 10% to 90%"),
    Check(
        "cupping", "Cupping", 0.15, _SHARE, "brightness of the main material's rim over its core"
    ),
    Check(
        "streaks", "Streaks", 0.15, _SHARE, "depth of dark streaks below air, against the contrast"
    ),
    Check("rings", "Rings", 0.03, _SHARE, "ripple around the axis, against the contrast"),
    Check("saturation", "Saturation", 0.01, _FINE, "share of pixels at the detector's ceiling"),
    Check("starvation", "Photon starvation", 0.02, _FINE, "share of rays with next to no counts"),
    Check("drift", "Source drift", 0.1, _SHARE, "range of the flux during the scan"),
    Check("movement", "Sample movement", 1.5, _PIXELS, "largest jump of the sample's shadow"),
)


def limits_in(keys: Keys) -> dict[str, float]:
    return {check.name: getattr(keys, f"limit_{check.name}") or check.limit for check in CHECKS}


def judge(
    measures: Mapping[str, float | None], limits: Mapping[str, float], run: RunDetails
) -> list[Finding]:
    """A finding for each measure that exceeds its limit."""
    findings = []
    for check in CHECKS:
        value, limit = measures.get(check.name), limits[check.name]
        if value is not None and (level := check.level(value, limit)) != "pass":
            figures = f"{check.title}: {check.show(value)}, limit {check.show(limit)}."
            if check.name == "rings" and run.may_be_layers:
                level = "warn"  # however strong, they may be no fault
            findings.append(Finding(level, f"{advice(check.name, run)} {figures}"))
    return findings


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("fail", "warn", "info").index(finding.level))


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    levels = {finding.level for finding in findings}
    return "fail" if "fail" in levels else "warn" if "warn" in levels else "pass"
