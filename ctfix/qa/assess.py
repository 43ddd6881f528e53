"""Measures a finished volume on a few of its slices, and judges it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from ctfix.correction import Subject
from ctfix.data import Finding, Projections, Volume
from ctfix.qa import slices
from ctfix.qa.movement import movement
from ctfix.qa.survey import Survey, read_slice
from ctfix.qa.verdict import CHECKS, FAIL_FACTOR, judge
from ctfix.truncation.detect import find_cut


@dataclass(frozen=True)
class Comparison:
    """One slice without and with the corrections."""

    index: int
    before: np.ndarray
    after: np.ndarray


@dataclass(frozen=True)
class Assessment:
    measures: dict[str, float | None]  # None where the data do not allow one
    findings: list[Finding]
    sinogram: np.ndarray | None


def assess(
    volume: Volume,
    surveyed: Survey,
    original: Subject,
    from_counts: Mapping[str, Any],
    limits: Mapping[str, float],
    corrections: Collection[str],
    comparisons: Iterable[Comparison],
) -> Assessment:
    """``from_counts`` are the measures that were taken while the raw frames were read."""
    measures = {check.name: from_counts.get(check.name) for check in CHECKS}
    scenes = _scenes(volume, surveyed.typical_slices) or _scenes(volume, [surveyed.brightest_slice])
    for measure in (slices.noise, slices.blur, slices.cupping, slices.streaks, slices.rings):
        measures[measure.__name__] = _median(map(measure, scenes))
    measures["contrast"] = _median(scene.contrast for scene in scenes)

    befores = (slices.find_scene(pair.before, volume.unit) for pair in comparisons)
    noise_before = measures["noise_before"] = _median(slices.noise(one) for one in befores if one)

    sinogram, findings = None, []
    if noise_before and noise_before >= FAIL_FACTOR * limits["noise"] > (measures["noise"] or 0):
        text = (
            f"Noise was {noise_before:.0%} of the contrast before correction, so fine detail may "
            "be missing although the slices look smooth. Expose for longer."
        )
        findings.append(Finding("warn", text))
    if isinstance(original, Projections):
        geometry = original.geometry
        row = sum(geometry.rows_needed(surveyed.middle_slice, surveyed.middle_slice + 1)) // 2
        sinogram = original.data[:, row : row + 1][:, 0].copy()  # a view would hold the scan
        measures["movement"] = movement(original, sinogram) if scenes else None
        if scenes and "truncation" not in corrections:
            findings += _uncorrected_truncation(original, sinogram)
        if measures["blur"]:  # voxels finer than the detector's pixels are no fault of the scan
            measures["blur"] *= min(geometry.voxel_mm / geometry.pitch_at_axis_mm, 1)

    findings += judge(measures, limits)
    if not scenes:
        text = "Nothing stands out from the noise. Was the source on, and the sample in view?"
        findings.append(Finding("fail", text))
    if surveyed.not_finite:
        findings.append(Finding("fail", f"{surveyed.not_finite} voxels are NaN or infinite."))
    return Assessment(measures, findings, sinogram)


def _scenes(volume: Volume, indices: Iterable[int]) -> list[slices.Scene]:
    images = (read_slice(volume.data, index) for index in indices)
    return [scene for image in images if (scene := slices.find_scene(image, volume.unit))]


def _uncorrected_truncation(projections: Projections, sinogram: np.ndarray) -> list[Finding]:
    one_row = replace(
        projections, data=sinogram[:, None], geometry=projections.geometry.take_rows(0, 1)
    )
    text = (
        "The sample is wider than the field of view, so values are too high, most of all at the "
        "rim. Add --correct truncation."
    )
    return [Finding("warn", text)] if find_cut(one_row) else []


def change(comparisons: list[Comparison]) -> dict[str, Any]:
    """How far the corrections moved the values of the compared slices, in the volume's unit."""
    moved = np.concatenate([(pair.after - pair.before).ravel() for pair in comparisons])
    moved = moved[moved != 0] if moved.any() else moved
    return {
        "slices": [pair.index for pair in comparisons],
        "mean": float(moved.mean()),
        "rms": float(np.sqrt(np.mean(moved**2))),
        "largest": float(np.abs(moved).max()),
    }


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
