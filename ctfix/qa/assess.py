"""Measures a finished volume on a few of its slices, and judges it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.corrections import Subject
from ctfix.corrections.truncation.detect import find_cut
from ctfix.data import Finding, Projections, Volume
from ctfix.noise import robust_sigma
from ctfix.qa import grain, rings, slices
from ctfix.qa.advice import RunDetails
from ctfix.qa.movement import movement
from ctfix.qa.noise import noise_image
from ctfix.qa.scale import scale_findings
from ctfix.qa.summary import VolumeSummary, read_slice
from ctfix.qa.verdict import CHECKS, FAIL_FACTOR, judge

NEIGHBOUR_SLICES = 4  # how far above and below a slice the object must go on, to count as solid
DENSE_SPOT = 4  # times the main material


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
    summary: VolumeSummary,
    original: Subject,
    from_counts: Mapping[str, Any],
    limits: Mapping[str, float],
    case: RunDetails,
    comparisons: Sequence[Comparison],
    backend: Backend,
) -> Assessment:
    """``from_counts`` are the measures that were taken while the raw frames were read."""
    measures = {check.name: from_counts.get(check.name) for check in CHECKS}
    scenes = _scenes(volume, summary.typical_slices) or _scenes(volume, [summary.brightest_slice])
    for measure in (slices.blur, slices.streaks):
        measures[measure.__name__] = _median(map(measure, scenes.values()))
    measures["cupping"] = _cupping(volume, scenes)
    contrast = measures["contrast"] = _median(scene.contrast for scene in scenes.values())
    measures["noise_before"], measures["noise"] = _noise(original, scenes, comparisons, backend)
    sinogram, findings = None, _noise_findings(measures, limits, case)

    if isinstance(original, Projections):
        geometry = original.geometry
        row = (
            sum(geometry.rows_needed(original.grid, summary.middle_slice, summary.middle_slice + 1))
            // 2
        )
        sinogram = original.data[:, row : row + 1][:, 0].copy()  # a view would hold the scan
        measures["movement"] = movement(original, sinogram) if scenes else None
        findings += scale_findings(original, contrast, case.keys.kvp)
        if scenes and not any(one.correction == "truncation" for one in case.outcomes):
            findings += (truncated := _uncorrected_truncation(original, sinogram))
            case = replace(case, is_truncated=bool(truncated))
        case = replace(case, is_air_unknown=np.isinf(original.air_error))
        if measures["blur"]:  # voxels finer than the detector's pixels are no fault of the scan
            measures["blur"] *= min(original.grid.voxel_mm / geometry.pitch_at_axis_mm, 1)

    measures["rings"], is_sure, notes = _rings(original, sinogram, scenes, limits["rings"])
    findings += notes
    case = replace(case, may_be_layers=not is_sure)
    has_dense_spots = any(scene.coarse.max() > DENSE_SPOT for scene in scenes.values())
    findings += judge(measures, limits, replace(case, has_dense_spots=has_dense_spots))
    if not scenes:
        text = "Nothing stands out from the noise. Was the source on, and the sample in view?"
        findings.append(Finding("fail", text))
    if summary.not_finite:
        findings.append(Finding("fail", f"{summary.not_finite} voxels are NaN or infinite."))
    return Assessment(measures, findings, sinogram)


def _scenes(volume: Volume, indices: Iterable[int]) -> dict[int, slices.Scene]:
    found = {at: slices.find_scene(read_slice(volume.data, at), volume.unit) for at in indices}
    return {at: scene for at, scene in found.items() if scene}


def _cupping(volume: Volume, scenes: Mapping[int, slices.Scene]) -> float | None:
    def of_slice(index: int, scene: slices.Scene) -> float | None:
        reach = NEIGHBOUR_SLICES * scene.step
        near = np.unique(np.clip([index - reach, index + reach], 0, volume.data.shape[0] - 1))
        images = (read_slice(volume.data, int(at)) for at in near if at != index)
        return slices.cupping(scene, [(image - scene.air) / scene.contrast for image in images])

    return _median(of_slice(*item) for item in scenes.items())


def _rings(
    original: Subject, sinogram: np.ndarray | None, scenes: Mapping[int, slices.Scene], limit: float
) -> tuple[float | None, bool, list[Finding]]:
    """The ripple that can be the detector's, and whether the sample's layers are ruled out."""
    ripple = _median(map(rings.ripple, scenes.values()))
    if not ripple:
        return ripple, True, []
    if isinstance(original, Projections) and sinogram is not None:
        share = rings.share_by_symmetry(original, sinogram)
        if share is not None:
            return ripple * share, True, []
    share = _median(map(rings.share_by_air, scenes.values()))
    if share is None:
        return ripple, False, []
    text = (
        f"A ripple of {ripple:.0%} circles the middle, but not in the air around the object, so it "
        "was taken for the object's own layers. Rings that show only in its shadow look the same."
    )
    return ripple * share, share == 1, [Finding("info", text)] * (ripple > limit >= ripple * share)


def _noise(
    original: Subject,
    scenes: Mapping[int, slices.Scene],
    comparisons: Sequence[Comparison],
    backend: Backend,
) -> tuple[float | None, float | None]:
    """The noise before any correction, if there was one, and in the result."""
    if comparisons:
        pair = comparisons[-1]  # the middle of the object
        before, after = (slices.find_scene(one, original.unit) for one in (pair.before, pair.after))
        if before and after:
            noise = _noise_image(original, pair.index, 1, backend)
            spectrum = (
                grain.quiet_spectrum(before) if noise is None else grain.spectrum_of(noise, before)
            )
            plain = grain.sigma(spectrum)
            return plain, plain * grain.share_left(spectrum, before, after)
    elif scenes:
        index = sorted(scenes)[len(scenes) // 2]
        scene = scenes[index]
        if (noise := _noise_image(original, index, scene.step, backend)) is not None:
            return None, robust_sigma(noise[scene.body]) / scene.contrast
    return None, _median(grain.sigma(grain.quiet_spectrum(one)) for one in scenes.values())


def _noise_image(original: Subject, index: int, step: int, backend: Backend) -> np.ndarray | None:
    return (
        noise_image(original, index, step, backend) if isinstance(original, Projections) else None
    )


def _noise_findings(
    measures: Mapping[str, float | None], limits: Mapping[str, float], case: RunDetails
) -> list[Finding]:
    """Say that noise was removed, and warn if that hides how much there was."""
    before, after, findings = measures["noise_before"], measures["noise"] or 0, []
    if any(outcome.denoised for outcome in case.outcomes):
        figures = (
            f": from {before:.1%} of the contrast to {after:.1%}" if before is not None else ""
        )
        text = f"Noise was removed{figures}. Detail that was no stronger than it went with it."
        findings.append(Finding("info", text))
    if before and before >= FAIL_FACTOR * limits["noise"] > after:
        text = (
            f"Noise was {before:.0%} of the contrast before correction, so fine detail may "
            "be missing although the slices look smooth. Expose for longer."
        )
        findings.append(Finding("warn", text))
    return findings


def _uncorrected_truncation(projections: Projections, sinogram: np.ndarray) -> list[Finding]:
    one_row = replace(
        projections, data=sinogram[:, None], geometry=projections.geometry.take_rows(0, 1)
    )
    text = (
        "The sample is wider than the field of view, so values are too high, most of all at the "
        "rim. Add --correct truncation."
    )
    return [Finding("warn", text)] if find_cut(one_row) else []


def measure_change(comparisons: list[Comparison]) -> dict[str, Any]:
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
