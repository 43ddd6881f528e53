"""Measuring the axis and its tilt from a few frames, then checking the whole geometry."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.spans import split, spread
from ctfix.data import Finding
from ctfix.prepare import detector
from ctfix.prepare.axis_tilt import TiltEstimate, fit_axis_tilt
from ctfix.prepare.centre_of_rotation import GOOD_MATCH, CentreEstimate, find_centre_of_rotation
from ctfix.prepare.conjugate_rays import ConjugatePairs, Orbit, conjugate_pairs
from ctfix.prepare.consistency import check_geometry
from ctfix.prepare.passes import binned, in_pieces, read_to_array
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import Settings, SourcedValues

SINOGRAM_PIXELS = 1 << 23
FEW_VIEWS = 180
MIN_TILT_ROWS, TILT_SIDE = 32, 320
TILT_VIEWS, BINNED_TILT_VIEWS = 120, 48  # binning takes out noise as more views would
_STEP = "Measuring the axis"


@dataclass(frozen=True)
class _Views:
    """Line integrals on the stored detector, with angles that suit it unmirrored."""

    scan: Scan
    projections: Frames
    orbit: Orbit
    backend: Backend
    is_axis_given: bool

    def upright(self, keys: Keys, orbit: Orbit) -> Frames:
        return detector.upright(self.projections, keys, self.scan.warps, flatten=False).take(
            orbit.views
        )


def align(
    scan: Scan,
    projections: Frames,
    angles_rad: np.ndarray,
    settings: Settings,
    backend: Backend,
    findings: list[Finding],
) -> tuple[SourcedValues, np.ndarray, dict[str, Any]]:
    """The keys that were measured, the angles to use, and the report's measures.

    The check needs the axis, and the axis needs the angles. So if the check corrects the arc or the
    direction, both are done again.
    """
    revised: SourcedValues = {}
    for may_revise in (True, False):
        keys = settings.including(revised).keys
        orbit = Orbit.of(-angles_rad if keys.flip_columns else angles_rad)
        axis, measures, doubts = _measure_axis(
            _Views(scan, projections, orbit, backend, keys.axis_column != "auto"), keys
        )
        trial = settings.including(revised | axis)
        checked = check_geometry(scan, projections, angles_rad, trial, backend, may_revise)
        if checked.revision is None:
            break
        findings += checked.revision.findings
        revised = {key: (value, "measured") for key, value in checked.revision.keys.items()}
        angles_rad = checked.revision.revised_angles(angles_rad)
    findings[:] = *checked.findings, *findings, *doubts  # a wrong geometry is told first
    return revised | axis, angles_rad, {**measures, "geometry_misfit": checked.misfit}


def _measure_axis(views: _Views, keys: Keys) -> tuple[SourcedValues, dict[str, Any], list[Finding]]:
    """Measure the centre of rotation and the tilt if they are "auto"; else check the centre."""
    measures: dict[str, Any] = {"stored_axis_column": views.scan.stored_axis_column}
    found: SourcedValues = (
        {"axis_tilt_deg": (0.0, "default")} if keys.axis_tilt_deg == "auto" else {}
    )
    findings: list[Finding] = []
    centre = _find_centre(views, keys)
    if keys.axis_column != "auto":
        text = (
            f"axis_column is {keys.axis_column:g}, but the data put the axis at "
            f"{centre.column:.2f}. Try --set axis_column=auto."
        )
        return found, measures, [] if centre.admits(keys.axis_column) else [Finding("warn", text)]

    if (
        keys.axis_tilt_deg == "auto"
        and views.projections.shape[1] >= MIN_TILT_ROWS
        and centre.is_found
    ):
        tilt = _find_tilt(views, keys.model_copy(update={"axis_column": centre.column}))
        measures["axis_tilt_error_deg"] = _reported(tilt.error_deg)
        if not math.isinf(tilt.error_deg):
            tilt_deg = _choose_tilt_deg(tilt, keys, findings)
            found["axis_tilt_deg"] = tilt_deg, "measured"
            if tilt_deg:
                pose = {"axis_column": tilt.axis_column, "axis_tilt_deg": tilt_deg}
                centre = _find_centre(views, keys.model_copy(update=pose))
    measures["axis_confidence"] = round(centre.match, 3)
    measures["axis_error_columns"] = _reported(centre.doubt())
    found["axis_column"] = _choose_column(centre, keys, views.scan.stored_axis_column, findings)
    return found, measures, findings


def _reported(error: float) -> float | None:
    return round(error, 4) if math.isfinite(error) else None


def _choose_tilt_deg(tilt: TiltEstimate, keys: Keys, findings: list[Finding]) -> float:
    """The tilt to apply. One that moves no pixel by a tenth is not worth resampling for."""
    pixels_per_deg = math.radians(max(keys.rows or 1, keys.columns or 1) / 2)
    tilt_deg = tilt.likeliest_deg if abs(tilt.likeliest_deg) * pixels_per_deg > 0.1 else 0.0
    if not tilt.error_deg * pixels_per_deg < 1:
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


def _find_centre(views: _Views, keys: Keys) -> CentreEstimate:
    """From a few thin bands of rows and, if those show nothing, from the whole height."""
    if not views.orbit.has_opposites:
        return CentreEstimate(detector.axis_column(keys))
    height = views.projections.shape[1]
    thickness = min(height, max(2, height // 128))
    if keys.beam == "cone":  # only level with the source are opposite rays the same
        starts = np.clip(
            [round(detector.centre_row(keys) - thickness / 2 + 0.5)], 0, height - thickness
        )
    else:
        starts = spread(height - thickness + 1, 3 if views.orbit.is_closed else 24)
    bands = [slice(start, start + thickness) for start in starts]
    centre = _find_in_bands(views, keys, bands, len(views.projections))
    is_enough = centre.is_certain or centre.match > GOOD_MATCH
    if is_enough or height == thickness or views.is_axis_given:
        return centre
    overall = _find_in_bands(views, keys, split(height, -(-height // 3)), FEW_VIEWS)
    return min(centre, overall, key=CentreEstimate.doubt)


def _find_in_bands(views: _Views, keys: Keys, bands: list[slice], most: int) -> CentreEstimate:
    most = max(FEW_VIEWS, min(most, SINOGRAM_PIXELS // (views.projections.shape[2] * len(bands))))
    orbit = views.orbit.paired(2 * np.abs(detector.fan_angles_rad(keys)).max(), most)
    frames = views.upright(keys, orbit)
    sinograms = np.stack([_band(frames, band, views.backend) for band in bands], axis=1)
    return _settle(sinograms, orbit, keys)


def _band(frames: Frames, rows: slice, backend: Backend) -> np.ndarray:
    """The mean of some rows, without stripes one column wide: each would mirror itself."""
    sinogram = np.concatenate(in_pieces(_STEP, frames, rows, backend, lambda _, b: b.mean(axis=1)))
    left, middle, right = sinogram[:, :-2], sinogram[:, 1:-1], sinogram[:, 2:]
    sinogram[:, 1:-1] = np.clip(middle, np.minimum(left, right), np.maximum(left, right))
    return sinogram


def _settle(sinograms: np.ndarray, orbit: Orbit, keys: Keys) -> CentreEstimate:
    """Fan angles count from the axis, so a second round follows if that was far off."""
    for _ in range(2):
        centre = find_centre_of_rotation(sinograms, orbit, detector.fan_angles_rad(keys))
        if keys.beam == "parallel" or abs(centre.column - detector.axis_column(keys)) < 2:
            break
        keys = keys.model_copy(update={"axis_column": centre.column})
    return centre


def _find_tilt(views: _Views, keys: Keys) -> TiltEstimate:
    """On frames binned to a few hundred pixels: the tilt shows in their whole height."""
    _, height, width = views.projections.shape
    down, across = -(-height // TILT_SIDE), -(-width // TILT_SIDE)
    small = detector.binned_keys(keys, down, across)
    fan = detector.fan_angles_rad(small)
    most = BINNED_TILT_VIEWS if down * across >= 4 else TILT_VIEWS
    orbit = views.orbit.paired(2 * np.abs(fan).max(), most)
    frames = binned(views.upright(keys, orbit), down, across)
    rows = slice(0, frames.shape[1])
    images = read_to_array(_STEP, frames, rows, views.backend, down * across)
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
