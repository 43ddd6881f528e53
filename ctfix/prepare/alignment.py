"""Alignment: measuring the centre of rotation and the axis tilt, then checking the geometry."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.spans import split, spread
from ctfix.data import Finding
from ctfix.prepare import detector
from ctfix.prepare.axis_tilt import TiltEstimate, fit_axis_tilt
from ctfix.prepare.centre_of_rotation import GOOD_MATCH, CentreEstimate, find_centre_of_rotation
from ctfix.prepare.conjugate_rays import ConjugatePairs, conjugate_pairs
from ctfix.prepare.consistency.check import check_geometry
from ctfix.prepare.consistency.sampled_scan import SampledScan
from ctfix.prepare.passes import bin_frames, mean_sinogram, read_to_array
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import Settings, SourcedValues

SINOGRAM_PIXELS = 1 << 23  # the most that the search for the centre reads
FEW_VIEWS = 180  # it reads at least this many views, if the scan has them
MIN_TILT_ROWS, TILT_SIDE = 32, 320  # the tilt needs so many rows, and frames binned to this size
TILT_VIEWS, BINNED_TILT_VIEWS = 120, 48  # binning takes out noise as more views would
_STEP = "Measuring the axis"


def align(
    scan: Scan,
    projections: Frames,
    angles_rad: np.ndarray,
    settings: Settings,
    backend: Backend,
    findings: list[Finding],
) -> tuple[SourcedValues, np.ndarray, dict[str, Any]]:
    """Return the keys that were measured, the angles to use, and the report's measures.

    The check needs the axis, and the axis needs the angles. So if the check corrects the arc or the
    direction, both are done again.
    """
    revised: SourcedValues = {}
    for may_revise in (True, False):
        sampled = SampledScan(scan, projections, angles_rad, settings.including(revised), backend)
        axis, measures, warnings = _measure_axis(sampled)
        sampled = replace(sampled, settings=sampled.settings.including(axis))
        checked = check_geometry(sampled, may_revise)
        if checked.revision is None:
            break
        findings += checked.revision.findings
        revised = {key: (value, "measured") for key, value in checked.revision.keys.items()}
        angles_rad = checked.revision.revised_angles(angles_rad)
    findings[:] = *checked.findings, *findings, *warnings  # a wrong geometry is told first
    return revised | axis, angles_rad, {**measures, "geometry_misfit": checked.misfit}


def _measure_axis(sampled: SampledScan) -> tuple[SourcedValues, dict[str, Any], list[Finding]]:
    """Measure the centre of rotation and the tilt if they are "auto"; else check the centre."""
    keys, stored = sampled.settings.keys, sampled.scan.stored_axis_column
    measures: dict[str, Any] = {"stored_axis_column": stored}
    seeks_tilt = keys.axis_tilt_deg == "auto"
    measured: SourcedValues = {"axis_tilt_deg": (0.0, "default")} if seeks_tilt else {}
    findings: list[Finding] = []
    centre = _find_centre(sampled, keys)
    if keys.axis_column != "auto":
        text = (
            f"axis_column is {keys.axis_column:g}, but the data put the axis at "
            f"{centre.column:.2f}. Try --set axis_column=auto."
        )
        is_contradicted = not centre.admits(keys.axis_column)
        return measured, measures, [Finding("warn", text)] if is_contradicted else []

    if seeks_tilt and sampled.projections.shape[1] >= MIN_TILT_ROWS and centre.is_found:
        tilt = _find_tilt(sampled, keys.model_copy(update={"axis_column": centre.column}))
        measures["axis_tilt_error_deg"] = _reported(tilt.error_deg)
        if not math.isinf(tilt.error_deg):
            tilt_deg = _choose_tilt_deg(tilt, keys, findings)
            measured["axis_tilt_deg"] = tilt_deg, "measured"
            if tilt_deg:
                pose = {"axis_column": tilt.axis_column, "axis_tilt_deg": tilt_deg}
                centre = _find_centre(sampled, keys.model_copy(update=pose))
    measures["axis_confidence"] = round(centre.match, 3)
    measures["axis_error_columns"] = _reported(centre.uncertainty())
    measured["axis_column"] = _choose_column(centre, keys, stored, findings)
    return measured, measures, findings


def _reported(error: float) -> float | None:
    return round(error, 4) if math.isfinite(error) else None


def _choose_tilt_deg(tilt: TiltEstimate, keys: Keys, findings: list[Finding]) -> float:
    """The tilt to apply. One that moves no pixel by a tenth is not worth resampling for."""
    pixels_per_deg = math.radians(max(keys.rows or 1, keys.columns or 1) / 2)
    tilt_deg = tilt.likeliest_deg if abs(tilt.likeliest_deg) * pixels_per_deg > 0.1 else 0.0
    if tilt.error_deg * pixels_per_deg >= 1:
        text = (
            f"The data show the axis's tilt only to within {tilt.error_deg:.2f} degrees; "
            f"{tilt_deg:.2f} was used. Set axis_tilt_deg if you know it."
        )
        findings.append(Finding("warn" if tilt_deg else "info", text))
    return round(tilt_deg, 4)


def _choose_column(
    centre: CentreEstimate, keys: Keys, stored: float | None, findings: list[Finding]
) -> tuple[float, str]:
    """The axis column and its source. In doubt, the vendor's ``stored`` one is preferred."""
    column, source = round(centre.column, 3), "measured"
    if centre.is_certain:
        return column, source
    middle = detector.axis_column(keys)
    if stored and 0 < stored < 2 * middle and centre.admits(stored):
        column, source = stored, "metadata"
    elif not centre.is_found:
        column, source = middle, "default"
    text = (
        f"The data do not show the rotation axis clearly; column {column:.2f} ({source}) was "
        "used. Compare positions with 'ctfix inspect --axis-sheet', and set axis_column."
    )
    findings.append(Finding("warn", text))
    return column, source


def _find_centre(sampled: SampledScan, keys: Keys) -> CentreEstimate:
    """Find the centre in a few thin bands of rows or, if those fail, in the whole height."""
    if not sampled.orbit.has_opposites:
        return CentreEstimate(detector.axis_column(keys))
    height = sampled.projections.shape[1]
    thickness = min(height, max(2, height // 128))
    if keys.beam == "cone":  # only level with the source are opposite rays the same
        level = round(detector.centre_row(keys) - thickness / 2 + 0.5)
        starts = np.clip([level], 0, height - thickness)
    else:
        starts = spread(height - thickness + 1, 3 if sampled.orbit.is_closed else 24)
    bands = [slice(start, start + thickness) for start in starts]
    centre = _centre_in_bands(sampled, keys, bands, len(sampled.projections))
    is_enough = centre.is_certain or centre.match > GOOD_MATCH
    if is_enough or height == thickness or sampled.settings.keys.axis_column != "auto":
        return centre
    overall = _centre_in_bands(sampled, keys, split(height, -(-height // 3)), FEW_VIEWS)
    return min(centre, overall, key=CentreEstimate.uncertainty)


def _centre_in_bands(
    sampled: SampledScan, keys: Keys, bands: list[slice], most: int
) -> CentreEstimate:
    """Find the centre in the mean sinograms of those bands, from at ``most`` so many views."""
    most = max(FEW_VIEWS, min(most, SINOGRAM_PIXELS // (sampled.projections.shape[2] * len(bands))))
    orbit = sampled.orbit.paired(2 * np.abs(detector.fan_angles_rad(keys)).max(), most)
    frames = sampled.rectified(keys, orbit.views)
    sinograms = np.stack([mean_sinogram(_STEP, frames, band, sampled.backend) for band in bands], 1)
    # A median of three removes stripes one column wide, each of which would mirror itself.
    left, middle, right = sinograms[..., :-2], sinograms[..., 1:-1], sinograms[..., 2:]
    sinograms[..., 1:-1] = np.clip(middle, np.minimum(left, right), np.maximum(left, right))
    for _ in range(2):  # fan angles count from the axis, so repeat if that was far off
        centre = find_centre_of_rotation(sinograms, orbit, detector.fan_angles_rad(keys))
        if keys.beam == "parallel" or abs(centre.column - detector.axis_column(keys)) < 2:
            break
        keys = keys.model_copy(update={"axis_column": centre.column})
    return centre


def _find_tilt(sampled: SampledScan, keys: Keys) -> TiltEstimate:
    """Fit the tilt to whole frames, binned to a few hundred pixels a side."""
    _, height, width = sampled.projections.shape
    down, across = -(-height // TILT_SIDE), -(-width // TILT_SIDE)
    small = detector.binned_keys(keys, down, across)
    fan = detector.fan_angles_rad(small)
    most = BINNED_TILT_VIEWS if down * across >= 4 else TILT_VIEWS
    orbit = sampled.orbit.paired(2 * np.abs(fan).max(), most)
    frames = bin_frames(sampled.rectified(keys, orbit.views), down, across)
    images = read_to_array(_STEP, frames, slice(0, frames.shape[1]), sampled.backend)
    is_averaged = orbit.is_closed and keys.beam == "cone"
    if is_averaged:
        # Over a whole turn the mean view is symmetric about the axis, at any height in the cone.
        around = np.concatenate([[orbit.angles[-1] - math.tau], orbit.angles, [math.tau]])
        weights = (around[2:] - around[:-2]).astype(np.float32)
        mean = np.tensordot(weights / weights.sum(), images, 1)[None]
        seen = np.ones((1, 1, frames.shape[2]), bool)
        pairs = ConjugatePairs(mean, mean, seen, seen)
    else:
        pairs = conjugate_pairs(images, orbit, fan, 6)
    tilt = fit_axis_tilt(pairs, small, is_averaged or keys.beam != "cone")
    return replace(tilt, axis_column=(tilt.axis_column + 0.5) * across - 0.5)
