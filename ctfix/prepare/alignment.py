"""Measuring the axis and its tilt, and checking the direction of rotation, from a few frames."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.errors import InputError
from ctfix.prepare import detector
from ctfix.prepare.axis import GOOD_MATCH, Mirror, find_mirror
from ctfix.prepare.conjugates import LARGEST_SEAM_RAD, Orbit, Pairs, opposite_pairs
from ctfix.prepare.passes import binned, gathered, in_pieces, spread
from ctfix.prepare.tilt import Lean, fit_lean
from ctfix.profile import Keys
from ctfix.scan import Frames, Scan
from ctfix.settings import Settings

DOUBTFUL_MATCH = 0.5
SINOGRAM_PIXELS = 1 << 21
MIN_TILT_ROWS, TILT_SIDE, TILT_VIEWS = 32, 320, 120
_STEP = "Measuring the axis"


@dataclass(frozen=True)
class _Views:
    """Line integrals on the stored detector, with angles that suit it unmirrored."""

    lines: Frames
    warps: np.ndarray | None
    orbit: Orbit
    work: Workspace

    def upright(self, keys: Keys, orbit: Orbit) -> Frames:
        return detector.upright(self.lines, keys, self.warps, flatten=False).take(orbit.views)


def align(
    scan: Scan, lines: Frames, angles_rad: np.ndarray, settings: Settings, work: Workspace
) -> tuple[Settings, dict[str, Any]]:
    """The settings with the axis filled in and any doubt as a finding, and what was measured."""
    keys = settings.keys
    turned = -angles_rad if keys.flip_columns else angles_rad
    views = _Views(lines, scan.warps, Orbit.of(turned), work)
    is_given, measures = keys.axis_column != "auto", {"stored_axis_column": scan.stored_axis_column}
    if keys.axis_tilt_deg == "auto" and (is_given or lines.shape[1] < MIN_TILT_ROWS):
        settings = settings.updated("default", axis_tilt_deg=0.0)
    mirror = Mirror(detector.axis_column(keys), 0.0, 1.0, False)
    if views.orbit.overlap > -max(
        LARGEST_SEAM_RAD, 1.5 * np.diff(views.orbit.angles).min(initial=0.2)
    ):
        mirror = _find_axis(scan, views, settings.keys)
    is_sure = mirror.match > DOUBTFUL_MATCH and mirror.is_distinct

    if settings.keys.axis_tilt_deg == "auto":
        guess = settings.keys.model_copy(update={"axis_column": mirror.column})
        lean = _find_lean(views, guess) if mirror.match else Lean(mirror.column, 0.0, math.inf)
        # A tilt that moves nothing by a tenth of a pixel is not worth resampling for.
        least_deg = max(3 * lean.error_deg, math.degrees(0.2 / max(lines.shape[1:])))
        tilt = round(lean.tilt_deg, 4) if abs(lean.tilt_deg) > least_deg else 0.0
        settings = settings.updated("measured", axis_tilt_deg=tilt)
        measures["axis_tilt_error_deg"] = lean.error_deg if lean.error_deg < math.inf else None
        if tilt:
            leaning = settings.keys.model_copy(update={"axis_column": lean.axis_column})
            mirror = _find_axis(scan, views, leaning)
            is_sure = mirror.match > DOUBTFUL_MATCH and mirror.is_distinct
        elif math.radians(abs(lean.tilt_deg)) * lines.shape[1] > 2:
            settings = settings.noted(
                "warn",
                f"The axis may lean by {lean.tilt_deg:.2f} degrees, but the data are too "
                "unclear to be sure, so it was taken as upright. Set axis_tilt_deg if you know it.",
            )

    if is_given:
        if (
            mirror.match > GOOD_MATCH
            and is_sure
            and abs(mirror.column - detector.axis_column(keys)) > 1.5
        ):
            settings = settings.noted(
                "warn",
                f"axis_column is set to {keys.axis_column:g}, but the data put the axis at "
                f"{mirror.column:.2f}. Try --set axis_column=auto.",
            )
        return settings, measures
    column, source = round(mirror.column, 3), "measured"
    if mirror.match < DOUBTFUL_MATCH:
        stored = scan.stored_axis_column
        is_usable = stored is not None and 0 < stored < lines.shape[2] - 1
        column, source = (
            (stored, "metadata")
            if stored and is_usable
            else (detector.axis_column(keys), "default")
        )
    if not is_sure:
        settings = settings.noted(
            "warn",
            f"The data do not show the rotation axis clearly; column {column:.2f} ({source}) was "
            "used. Compare positions with 'ctfix inspect --axis-sheet' and set axis_column.",
        )
    measures["axis_confidence"] = round(mirror.match, 3)
    return settings.updated(source, axis_column=column), measures


def _find_axis(scan: Scan, views: _Views, keys: Keys) -> Mirror:
    """From the rows level with the source if they hold anything, else from all heights."""
    _, height, width = views.lines.shape
    thickness = min(height, max(2, height // 128))
    fan = np.abs(detector.fan_angles_rad(keys)).max()
    everywhere = spread(height - thickness + 1, 5 if views.orbit.is_closed else 24)
    level = np.clip([round(detector.centre_row(keys) - (thickness - 1) / 2)], 0, height - thickness)
    margin = 0.02 if views.orbit.is_closed else 0.15
    found = []
    for starts in (level, everywhere) if keys.beam == "cone" else (everywhere,):
        most = int(np.clip(SINOGRAM_PIXELS // (width * len(starts)), 180, 720))
        orbit = views.orbit.paired(2 * fan, most)
        frames = views.upright(keys, orbit)
        bands = [_band(frames, slice(start, start + thickness), views.work) for start in starts]
        sinograms = np.stack(bands, axis=1)
        mirror = _settle(sinograms, orbit, keys, margin, 1)
        if keys.beam != "parallel" and mirror.match < 0.99:
            _check_direction(scan, keys, mirror, sinograms, orbit, margin)
        found.append(mirror)
        if mirror.match > DOUBTFUL_MATCH:
            break
    return max(found, key=lambda mirror: mirror.match)


def _band(frames: Frames, rows: slice, work: Workspace) -> np.ndarray:
    """The mean of some rows, without stripes one column wide: each would mirror itself."""
    sinogram = np.concatenate(in_pieces(_STEP, frames, rows, work, lambda _, b: b.mean(axis=1)))
    left, middle, right = sinogram[:, :-2], sinogram[:, 1:-1], sinogram[:, 2:]
    sinogram[:, 1:-1] = np.clip(middle, np.minimum(left, right), np.maximum(left, right))
    return sinogram


def _settle(
    sinograms: np.ndarray, orbit: Orbit, keys: Keys, margin: float, sense: int, *scales: float
) -> Mirror:
    """Fan angles count from the axis, so a second round follows if that was far off."""
    for _ in range(2):
        pairs = opposite_pairs(sinograms, orbit, sense * detector.fan_angles_rad(keys), 180)
        mirror = find_mirror(pairs, margin, *([scales] if scales else []))
        if keys.beam == "parallel" or abs(mirror.column - detector.axis_column(keys)) < 2:
            break
        keys = keys.model_copy(update={"axis_column": mirror.column})
    return mirror


def _check_direction(
    scan: Scan, keys: Keys, mirror: Mirror, sinograms: np.ndarray, orbit: Orbit, margin: float
) -> None:
    """In a fan, which views hold the same ray depends on the direction of rotation."""
    other = _settle(sinograms, orbit, keys, margin, -1)
    if other.scale != mirror.scale:
        mirror = _settle(sinograms, orbit, keys, margin, 1, other.scale)
    if other.match > GOOD_MATCH and 1 - mirror.match > 2 * (1 - other.match) + 0.01:
        opposite = "clockwise" if keys.rotation == "counterclockwise" else "counterclockwise"
        raise InputError(
            f"{scan.path}: the data contradict rotation={keys.rotation}: opposite rays match "
            f"{mirror.match:.0%}, and {other.match:.0%} the other way.\n"
            f"Either --set rotation={opposite} or --set flip_columns="
            f"{str(not keys.flip_columns).lower()} makes the image sharp, and one of them mirrors "
            "it. Check once with a sample of known handedness, and keep the key in your profile."
        )


def _find_lean(views: _Views, keys: Keys) -> Lean:
    """On frames binned to a few hundred pixels: the tilt shows in their whole height."""
    _, height, width = views.lines.shape
    down, across = -(-height // TILT_SIDE), -(-width // TILT_SIDE)
    fan = detector.fan_angles_rad(keys)
    orbit = views.orbit.paired(2 * np.abs(fan).max(), TILT_VIEWS)
    frames = binned(views.upright(keys, orbit), down, across)
    rows = slice(0, frames.shape[1])
    images = gathered(_STEP, frames, rows, views.work, down * across)
    is_averaged = orbit.is_closed and keys.beam == "cone"
    if is_averaged:
        # Over a whole turn the mean view is symmetric about the axis, at any height in the cone.
        around = np.concatenate([[orbit.angles[-1] - math.tau], orbit.angles, [math.tau]])
        weights = (around[2:] - around[:-2]).astype(np.float32)
        mean = np.tensordot(weights / weights.sum(), images, 1)[None]
        seen = np.ones((1, 1, frames.shape[2]), bool)
        pairs = Pairs(mean, mean, seen, seen)
    else:
        fan = fan[: frames.shape[2] * across].reshape(-1, across).mean(axis=1)
        pairs = opposite_pairs(images, orbit, fan, 6)
    small = {
        "rows": height / down,
        "axis_column": (detector.axis_column(keys) + 0.5) / across - 0.5,
        "pixel_mm": (keys.pitch_mm[0] * down, keys.pitch_mm[1] * across),
    }
    lean = fit_lean(pairs, keys.model_copy(update=small), is_averaged or keys.beam != "cone")
    return replace(lean, axis_column=(lean.axis_column + 0.5) * across - 0.5)
