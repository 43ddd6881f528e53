"""The limit on each measure, and what it means to exceed it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ctfix.data import Finding
from ctfix.qa.advice import RunDetails, advice
from ctfix.settings.profile import Keys

Verdict = Literal["pass", "warn", "fail"]

FAIL_FACTOR = 3  # a measure warns above its limit, and fails at this many times the limit


@dataclass(frozen=True)
class Check:
    name: str  # of the measure; the profile key ``limit_<name>`` replaces ``limit``
    title: str
    limit: float
    form: str
    meaning: str

    def show(self, value: float) -> str:
        return self.form.format(value)

    def level(self, value: float, limit: float) -> Verdict:
        return "pass" if value <= limit else "warn" if value < FAIL_FACTOR * limit else "fail"


CHECKS = (
    Check(
        name="noise",
        title="Noise",
        limit=0.3,
        form="{:.1%}",
        meaning="standard deviation, against the object's contrast",
    ),
    Check(
        name="blur",
        title="Blur",
        limit=8,
        form="{:.1f} pixels",
        meaning="rise of the strongest edges, from 10% to 90%",
    ),
    Check(
        name="cupping",
        title="Cupping",
        limit=0.15,
        form="{:.1%}",
        meaning="brightness of the main material's rim over its core",
    ),
    Check(
        name="streaks",
        title="Streaks",
        limit=0.15,
        form="{:.1%}",
        meaning="depth of dark streaks below air, against the contrast",
    ),
    Check(
        name="rings",
        title="Rings",
        limit=0.03,
        form="{:.1%}",
        meaning="ripple around the axis, against the contrast",
    ),
    Check(
        name="saturation",
        title="Saturation",
        limit=0.01,
        form="{:.2%}",
        meaning="share of pixels at the detector's ceiling",
    ),
    Check(
        name="starvation",
        title="Photon starvation",
        limit=0.02,
        form="{:.2%}",
        meaning="share of rays with next to no counts",
    ),
    Check(
        name="drift",
        title="Source drift",
        limit=0.1,
        form="{:.1%}",
        meaning="range of the flux during the scan",
    ),
    Check(
        name="movement",
        title="Sample movement",
        limit=1.5,
        form="{:.1f} pixels",
        meaning="largest jump of the sample's shadow",
    ),
)


def limits_in(keys: Keys) -> dict[str, float]:
    return {check.name: getattr(keys, f"limit_{check.name}") or check.limit for check in CHECKS}


def judge(
    measures: Mapping[str, float | None], limits: Mapping[str, float], case: RunDetails
) -> list[Finding]:
    """A finding for each measure that exceeds its limit."""
    findings = []
    for check in CHECKS:
        value, limit = measures.get(check.name), limits[check.name]
        if value is not None and (level := check.level(value, limit)) != "pass":
            figures = f"{check.title}: {check.show(value)}, limit {check.show(limit)}."
            if check.name == "rings" and case.may_be_layers:
                level = "warn"  # however strong, they may be no fault
            findings.append(Finding(level, f"{advice(check.name, case)} {figures}"))
    return findings


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("fail", "warn", "info").index(finding.level))


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    levels = {finding.level for finding in findings}
    return "fail" if "fail" in levels else "warn" if "warn" in levels else "pass"
