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
from ctfix.qa import noise_spectrum, rings, slices
from ctfix.qa.advice import RunDetails
from ctfix.qa.length_unit import check_length_unit
from ctfix.qa.movement import measure_movement
from ctfix.qa.noise_image import reconstruct_noise
from ctfix.qa.summary import VolumeSummary, read_slice
from ctfix.qa.verdict import CHECKS, FAIL_FACTOR, judge

NEIGHBOUR_SLICES = 4  # how far above and below a slice the object must go on, to count as solid
DENSE_SPOT = 4  # times the main material

Samples = dict[int, slices.NormalisedSlice]  # the slices that are measured, by index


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
    sinogram: np.ndarray | None  # uncorrected, through the middle of the object


def assess(
    volume: Volume,
    summary: VolumeSummary,
    original: Subject,
    from_counts: Mapping[str, Any],
    limits: Mapping[str, float],
    run: RunDetails,
    comparisons: Sequence[Comparison],
    backend: Backend,
) -> Assessment:
    """Measure the volume that was made from ``original``, and report what exceeds the limits.

    ``from_counts`` are the measures that were taken while the raw frames were read.
    """
    samples = _sample(volume, summary.typical_slices) or _sample(volume, [summary.brightest_slice])
    measures = {check.name: from_counts.get(check.name) for check in CHECKS}
    measures["blur"] = _median(map(slices.measure_blur, samples.values()))
    measures["streaks"] = _median(map(slices.measure_streaks, samples.values()))
    measures["cupping"] = _median(_measure_cupping(volume, *item) for item in samples.items())
    measures["contrast"] = _median(one.contrast for one in samples.values())
    noise = _measure_noise(original, volume, samples, comparisons, backend)
    measures["noise_before"], measures["noise"] = noise
    findings, sinogram, ring_share = _report_denoising(*noise, limits["noise"], run), None, None

    if isinstance(original, Projections):
        geometry, middle = original.geometry, summary.middle_slice
        row = geometry.row_through(original.grid, middle)
        sinogram = original.data[:, row : row + 1][:, 0].copy()  # a view would hold the scan
        measures["movement"] = measure_movement(original, sinogram) if samples else None
        ring_share = rings.share_by_symmetry(geometry, sinogram)
        findings += check_length_unit(original, measures["contrast"], run.keys.kvp)
        if samples and not any(one.correction == "truncation" for one in run.outcomes):
            findings += (truncated := _check_truncation(original, sinogram))
            run = replace(run, is_truncated=bool(truncated))
        run = replace(run, is_air_unknown=np.isinf(original.air_error))
        if measures["blur"]:  # voxels finer than the detector's pixels are no fault of the scan
            measures["blur"] *= min(original.grid.voxel_mm / geometry.pitch_at_axis_mm, 1)

    measures["rings"], may_be_layers, notes = _measure_rings(samples, ring_share, limits["rings"])
    has_dense_spots = any(one.coarse.max() > DENSE_SPOT for one in samples.values())
    run = replace(run, may_be_layers=may_be_layers, has_dense_spots=has_dense_spots)
    findings += notes + judge(measures, limits, run)
    if not samples:
        text = "Nothing stands out from the noise. Was the source on, and the sample in view?"
        findings.append(Finding("fail", text))
    if summary.not_finite:
        findings.append(Finding("fail", f"{summary.not_finite} voxels are NaN or infinite."))
    return Assessment(measures, findings, sinogram)


def _sample(volume: Volume, indices: Iterable[int]) -> Samples:
    """Normalise those of the slices that show an object."""
    samples = {at: _normalise(read_slice(volume.data, at), volume, at) for at in indices}
    return {at: one for at, one in samples.items() if one}


def _normalise(image: np.ndarray, volume: Volume, index: int) -> slices.NormalisedSlice | None:
    field = volume.field_mask(slice(index, index + 1))[0] if volume.field_of_view else None
    return slices.normalise(image, volume.unit, field)


def _measure_cupping(volume: Volume, index: int, sample: slices.NormalisedSlice) -> float | None:
    reach = NEIGHBOUR_SLICES * sample.step
    near = np.unique(np.clip([index - reach, index + reach], 0, volume.grid.slices - 1))
    images = (read_slice(volume.data, int(at)) for at in near if at != index)
    return slices.measure_cupping(sample, [(one - sample.air) / sample.contrast for one in images])


def _measure_rings(
    samples: Samples, share_by_symmetry: float | None, limit: float
) -> tuple[float | None, bool, list[Finding]]:
    """The ripple that can be rings, whether it may yet be the sample's layers, and any note."""
    ripple = _median(map(rings.measure_ripple, samples.values()))
    if not ripple:
        return ripple, False, []
    if share_by_symmetry is not None:
        return ripple * share_by_symmetry, False, []
    if (share := _median(map(rings.share_by_air, samples.values()))) is None:
        return ripple, True, []
    text = (
        f"A ripple of {ripple:.0%} circles the middle, but not in the air around the object, so it "
        "was taken for the object's own layers. Rings that show only in its shadow look the same."
    )
    return ripple * share, share != 1, [Finding("info", text)] * (ripple > limit >= ripple * share)


def _measure_noise(
    original: Subject,
    volume: Volume,
    samples: Samples,
    comparisons: Sequence[Comparison],
    backend: Backend,
) -> tuple[float | None, float | None]:
    """The noise before any correction, if there was one, and in the result."""
    if comparisons:
        pair = comparisons[-1]  # the middle of the object
        before, after = (_normalise(one, volume, pair.index) for one in (pair.before, pair.after))
        if before and after:
            if (noise := reconstruct_noise(original, pair.index, 1, backend)) is None:
                spectrum = noise_spectrum.from_quiet_patches(before)
            else:
                spectrum = noise_spectrum.from_noise_image(noise, before)
            sigma = noise_spectrum.sigma(spectrum)
            return sigma, sigma * noise_spectrum.share_left(spectrum, before, after)
    elif samples:
        index, sample = sorted(samples.items())[len(samples) // 2]
        if (noise := reconstruct_noise(original, index, sample.step, backend)) is not None:
            return None, robust_sigma(noise[sample.body]) / sample.contrast
    spectra = map(noise_spectrum.from_quiet_patches, samples.values())
    return None, _median(map(noise_spectrum.sigma, spectra))


def _report_denoising(
    before: float | None, after: float | None, limit: float, run: RunDetails
) -> list[Finding]:
    """Say that noise was removed, and warn if that hides how much there was."""
    after, findings = after or 0, []
    if any(outcome.denoised for outcome in run.outcomes):
        figures = "" if before is None else f": from {before:.1%} of the contrast to {after:.1%}"
        text = f"Noise was removed{figures}. Detail that was no stronger than it went with it."
        findings.append(Finding("info", text))
    if before and before >= FAIL_FACTOR * limit > after:
        text = (
            f"Noise was {before:.0%} of the contrast before correction, so fine detail may "
            "be missing although the slices look smooth. Expose for longer."
        )
        findings.append(Finding("warn", text))
    return findings


def _check_truncation(scan: Projections, sinogram: np.ndarray) -> list[Finding]:
    one_row = replace(scan, data=sinogram[:, None], geometry=scan.geometry.take_rows(0, 1))
    text = (
        "The sample is wider than the field of view, so values are too high, most of all at the "
        "rim. Add --correct truncation."
    )
    return [Finding("warn", text)] if find_cut(one_row) else []


def measure_change(comparisons: list[Comparison]) -> dict[str, Any]:
    """How far the corrections moved the voxels that they changed, in the volume's unit."""
    moved = np.concatenate([(pair.after - pair.before).ravel() for pair in comparisons])
    moved = moved[moved != 0] if moved.any() else moved
    return {
        "slices": [pair.index for pair in comparisons],
        "mean": float(moved.mean()),
        "rms": float(np.sqrt(np.mean(moved**2))),
        "largest": float(np.abs(moved).max()),
    }


def _median(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return median(present) if present else None
