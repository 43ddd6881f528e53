"""Measuring the axis and its tilt from a few frames, then checking the whole geometry."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.spans import split, spread
from ctfix.prepare import detector
from ctfix.prepare.axis import GOOD_MATCH, Mirror, find_mirror
from ctfix.prepare.conjugates import Orbit, Pairs, opposite_pairs
from ctfix.prepare.consistency import check_geometry
from ctfix.prepare.passes import binned, gathered, in_pieces
from ctfix.prepare.tilt import Lean, fit_lean
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import Settings

SINOGRAM_PIXELS = 1 << 23
FEW_VIEWS = 180
MIN_TILT_ROWS, TILT_SIDE = 32, 320
TILT_VIEWS, BINNED_TILT_VIEWS = 120, 48  # binning takes out noise as more views would
_STEP = "Measuring the axis"


@dataclass(frozen=True)
class _Views:
    """Line integrals on the stored detector, with angles that suit it unmirrored."""

    scan: Scan
    lines: Frames
    orbit: Orbit
    backend: Backend
    is_axis_given: bool

    def upright(self, keys: Keys, orbit: Orbit) -> Frames:
        return detector.upright(self.lines, keys, self.scan.warps, flatten=False).take(orbit.views)


def align(
    scan: Scan, lines: Frames, angles_rad: np.ndarray, settings: Settings, backend: Backend
) -> tuple[Settings, np.ndarray, dict[str, Any]]:
    """The settings with what was measured and any doubt as a finding, the angles, and measures.

    The check needs the axis, and the axis needs the angles. So if the check corrects the arc or the
    direction, both are done again.
    """
    for may_revise in (True, False):
        located, measures = _with_axis_and_tilt(scan, lines, angles_rad, settings, backend)
        checked = check_geometry(scan, lines, angles_rad, located, backend, may_revise)
        if checked.revision is None:
            break
        settings, angles_rad = checked.revision.applied(settings, angles_rad)
    settings = replace(located, findings=(*checked.findings, *located.findings))
    return settings, angles_rad, {**measures, "geometry_misfit": checked.misfit}


def _with_axis_and_tilt(
    scan: Scan, lines: Frames, angles_rad: np.ndarray, settings: Settings, backend: Backend
) -> tuple[Settings, dict[str, Any]]:
    keys = settings.keys
    orbit = Orbit.of(-angles_rad if keys.flip_columns else angles_rad)
    views = _Views(scan, lines, orbit, backend, keys.axis_column != "auto")
    measures: dict[str, Any] = {"stored_axis_column": scan.stored_axis_column}
    if keys.axis_tilt_deg == "auto":
        settings = settings.updated("default", axis_tilt_deg=0.0)
    mirror = _find_axis(views, settings.keys)
    if keys.axis_column != "auto":
        return _compared(settings, keys.axis_column, mirror), measures

    if keys.axis_tilt_deg == "auto" and lines.shape[1] >= MIN_TILT_ROWS and mirror.is_found:
        lean = _find_lean(views, settings.updated("", axis_column=mirror.column).keys)
        settings = _with_tilt(settings, lean)
        measures["axis_tilt_error_deg"] = _reported(lean.error_deg)
        if settings.keys.axis_tilt_deg:
            mirror = _find_axis(views, settings.updated("", axis_column=lean.axis_column).keys)
    measures["axis_confidence"] = round(mirror.match, 3)
    measures["axis_error_columns"] = _reported(mirror.doubt())
    return _with_axis(settings, mirror, scan.stored_axis_column), measures


def _reported(error: float) -> float | None:
    return round(error, 4) if math.isfinite(error) else None


def _compared(settings: Settings, given: float, mirror: Mirror) -> Settings:
    if mirror.admits(given):
        return settings
    return settings.noted(
        "warn",
        f"axis_column is {given:g}, but the data put the axis at {mirror.column:.2f}. "
        "Try --set axis_column=auto.",
    )


def _with_tilt(settings: Settings, lean: Lean) -> Settings:
    if math.isinf(lean.error_deg):
        return settings
    pixels_per_deg = math.radians(max(settings.keys.rows or 1, settings.keys.columns or 1) / 2)
    # A tilt that moves nothing by a tenth of a pixel is not worth resampling for.
    tilt = lean.likeliest_deg if abs(lean.likeliest_deg) * pixels_per_deg > 0.1 else 0.0
    settings = settings.updated("measured", axis_tilt_deg=round(tilt, 4))
    if lean.error_deg * pixels_per_deg < 1:
        return settings
    return settings.noted(
        "warn" if tilt else "info",
        f"The data show the axis's tilt only to within {lean.error_deg:.2f} degrees; {tilt:.2f} "
        "was used. Set axis_tilt_deg if you know it.",
    )


def _with_axis(settings: Settings, mirror: Mirror, stored: float | None) -> Settings:
    """Where the data are in doubt, a stored axis that they do not contradict is the best guess."""
    column, source = round(mirror.column, 3), "measured"
    if mirror.is_certain:
        return settings.updated(source, axis_column=column)
    middle = detector.axis_column(settings.keys)
    if stored and 0 < stored < 2 * middle and mirror.admits(stored):
        column, source = stored, "metadata"
    elif not mirror.is_found:
        column, source = middle, "default"
    return settings.updated(source, axis_column=column).noted(
        "warn",
        f"The data do not show the rotation axis clearly; column {column:.2f} ({source}) was "
        "used. Compare positions with 'ctfix inspect --axis-sheet', and set axis_column.",
    )


def _find_axis(views: _Views, keys: Keys) -> Mirror:
    """From a few thin bands of rows and, if those show nothing, from the whole height."""
    if not views.orbit.has_opposites:
        return Mirror(detector.axis_column(keys))
    height = views.lines.shape[1]
    thickness = min(height, max(2, height // 128))
    if keys.beam == "cone":  # only level with the source are opposite rays the same
        starts = np.clip(
            [round(detector.centre_row(keys) - thickness / 2 + 0.5)], 0, height - thickness
        )
    else:
        starts = spread(height - thickness + 1, 3 if views.orbit.is_closed else 24)
    bands = [slice(start, start + thickness) for start in starts]
    mirror = _find_in_bands(views, keys, bands, len(views.lines))
    is_enough = mirror.is_certain or mirror.match > GOOD_MATCH
    if is_enough or height == thickness or views.is_axis_given:
        return mirror
    overall = _find_in_bands(views, keys, split(height, -(-height // 3)), FEW_VIEWS)
    return min(mirror, overall, key=Mirror.doubt)


def _find_in_bands(views: _Views, keys: Keys, bands: list[slice], most: int) -> Mirror:
    most = max(FEW_VIEWS, min(most, SINOGRAM_PIXELS // (views.lines.shape[2] * len(bands))))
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


def _settle(sinograms: np.ndarray, orbit: Orbit, keys: Keys) -> Mirror:
    """Fan angles count from the axis, so a second round follows if that was far off."""
    for _ in range(2):
        mirror = find_mirror(sinograms, orbit, detector.fan_angles_rad(keys))
        if keys.beam == "parallel" or abs(mirror.column - detector.axis_column(keys)) < 2:
            break
        keys = keys.model_copy(update={"axis_column": mirror.column})
    return mirror


def _find_lean(views: _Views, keys: Keys) -> Lean:
    """On frames binned to a few hundred pixels: the tilt shows in their whole height."""
    _, height, width = views.lines.shape
    down, across = -(-height // TILT_SIDE), -(-width // TILT_SIDE)
    small = detector.binned_keys(keys, down, across)
    fan = detector.fan_angles_rad(small)
    most = BINNED_TILT_VIEWS if down * across >= 4 else TILT_VIEWS
    orbit = views.orbit.paired(2 * np.abs(fan).max(), most)
    frames = binned(views.upright(keys, orbit), down, across)
    rows = slice(0, frames.shape[1])
    images = gathered(_STEP, frames, rows, views.backend, down * across)
    is_averaged = orbit.is_closed and keys.beam == "cone"
    if is_averaged:
        # Over a whole turn the mean view is symmetric about the axis, at any height in the cone.
        around = np.concatenate([[orbit.angles[-1] - math.tau], orbit.angles, [math.tau]])
        weights = (around[2:] - around[:-2]).astype(np.float32)
        mean = np.tensordot(weights / weights.sum(), images, 1)[None]
        seen = np.ones((1, 1, frames.shape[2]), bool)
        pairs = Pairs(mean, mean, seen, seen)
    else:
        pairs = opposite_pairs(images, orbit, fan, 6)
    lean = fit_lean(pairs, small, is_averaged or keys.beam != "cone")
    return replace(lean, axis_column=(lean.axis_column + 0.5) * across - 0.5)
