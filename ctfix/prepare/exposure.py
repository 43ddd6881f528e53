"""What the stored values are, judged from a few views: their kind, air's level and dead pixels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from ctfix.compute.spans import spread
from ctfix.errors import InputError
from ctfix.prepare.consistency.sideways import FEWEST_ROWS, vertical_motion
from ctfix.scan import Frames, Scan
from ctfix.settings.resolve import Settings

SAMPLE_VIEWS = 16
SAMPLE_ROWS = 64
# No transmission is above the first; counts in air are above the second.
MAX_TRANSMISSION, MIN_COUNTS = 1.6, 20.0
CEILINGS = (4095, 16383, 65535)
_NAME_VALUES = "--set values=counts, --set values=transmission or --set values=line_integrals"


@dataclass(frozen=True)
class Sample:
    """A few rows of a few views, and each pixel's mean and range over those views."""

    values: np.ndarray
    views: np.ndarray
    rows: np.ndarray
    mean: np.ndarray  # without the highest value, which may be a zinger
    lowest: np.ndarray
    swing: np.ndarray
    ceiling: float | None  # the highest value that the detector can give, if that shows
    is_whole: bool  # stored as integers


def take_sample(frames: Frames) -> Sample:
    views, rows = spread(len(frames), SAMPLE_VIEWS), spread(frames.shape[1], SAMPLE_ROWS)
    values, lowest, highest = [], np.array(np.inf, "f4"), np.array(-np.inf, "f4")
    total = np.zeros(frames.shape[1:], np.float32)
    for stored in frames.take(views).images():
        frame = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
        values.append(frame[rows])
        total += frame
        lowest, highest = np.minimum(lowest, frame), np.maximum(highest, frame)
    is_whole, top = stored.dtype.kind != "f", float(np.max(highest))
    ceiling = float(np.iinfo(stored.dtype).max) if is_whole and stored.itemsize < 4 else None
    if top in CEILINGS:
        ceiling = top
    swing = np.asarray(highest - lowest)
    mean = (total - highest) / (len(values) - 1) if len(values) > 1 else total
    return Sample(np.stack(values), views, rows, mean, lowest, swing, ceiling, is_whole)


def with_values(scan: Scan, settings: Settings, sample: Sample) -> Settings:
    """With the key ``values`` taken from the data, and a note if that leaves flats unused."""
    settings = _with_kind(scan, settings, sample)
    if not scan.flats or settings.keys.values == "counts":
        return settings
    return settings.noted(
        "info",
        f"The views look normalised already (values={settings.keys.values}), so the flats were "
        "not used. If they are raw, set values=counts.",
    )


def _with_kind(scan: Scan, settings: Settings, sample: Sample) -> Settings:
    """Air is the brightest thing in counts and transmission, and zero in line integrals."""
    low, high = np.percentile(sample.values, [1, 99.5])
    could_count = sample.is_whole or high > MIN_COUNTS
    profile = sample.values.mean(axis=(0, 1))
    edge = max(1, len(profile) // 25)
    sides = np.array([np.median(profile[:edge]), np.median(profile[-edge:])])
    span = max(np.ptp(np.percentile(profile, [2, 98])), 1e-3 * abs(high))
    # The sample is thickest near the axis, whether or not there is air beside it.
    bulge = (np.mean(profile[edge:-edge]) - sides.mean()) / max(span, 1e-30)
    if scan.flats:  # unless they are left over from a normalisation, or mere placeholders
        is_counts = could_count or (
            np.nanmedian(scan.flats[min(scan.flats)][:1]) < 100 and bulge < 0.25
        )
    else:
        is_counts = sample.is_whole and "white_level" in scan.metadata
    if is_counts or (could_count and bulge < (0.1 if sample.is_whole else -0.1)):
        return settings.updated("data", values="counts")
    if bulge < -0.1 and low > -0.05 and high < MAX_TRANSMISSION:
        return settings.updated("data", values="transmission")
    is_zero_beside = np.abs(sides).min() <= 0.1 * high
    if not sample.is_whole and bulge > 0 and is_zero_beside:
        return settings.updated("data", values="line_integrals")
    is_only_reading = not could_count and high > MAX_TRANSMISSION and bulge > -0.1
    if is_only_reading or (not sample.is_whole and bulge > 0.25):
        return settings.updated("data", values="line_integrals").noted(
            "info",
            "The values were taken as line integrals although they are not zero at the edges. "
            "Set the key values to be sure.",
        )
    if len(sample.rows) >= FEWEST_ROWS and vertical_motion(sample.values) > 2:
        one, other = ((settings.keys.turn_frames_deg + turn) % 360 for turn in (90, 270))
        raise InputError(
            f"{scan.path}: its shadow moves up and down, so the rotation axis seems to lie along "
            f"the detector's rows.\nAdd --set turn_frames_deg={one} or {other}, whichever puts "
            f"the sample's top at the top. If the axis is upright, add {_NAME_VALUES}."
        )
    raise InputError(
        f"{scan.path}: cannot tell what its values, from {low:.4g} to {high:.4g}, are.\n"
        f"Add {_NAME_VALUES}. If the rotation axis lies along the detector's rows, add --set "
        "turn_frames_deg=90 or 270."
    )


def air_level(path: Path, counts: np.ndarray) -> float:
    """The brightest plateau."""
    smooth = ndimage.median_filter(counts[:, spread(counts.shape[1], 8)], (1, 1, 9))
    bright = float(np.percentile(smooth, 98))
    if bright <= 0:
        raise InputError(f"{path}: the frames are blank. Were the X-rays on?")
    return float(np.median(smooth[smooth >= 0.97 * bright]))


def faintest_signal(signal: np.ndarray, level: float) -> float | None:
    """What starved rays show beside those that show nothing: one photon, or the noise."""
    beside = np.maximum(signal[..., :-1], signal[..., 1:])
    is_empty = np.minimum(signal[..., :-1], signal[..., 1:]) <= 0
    faint = beside[is_empty & (beside > 0) & (beside < 0.01 * level)]
    return float(np.percentile(faint, 20)) if faint.size > 10 else None


def stuck_pixels(sample: Sample, across_rows: bool) -> np.ndarray:
    """Those that stay put, far from their neighbours' level, while the neighbours vary."""
    level = _around(sample.mean, across_rows)
    is_apart = np.abs(sample.mean - level) > 0.3 * level
    return is_apart & (sample.swing < 0.01 * _around(sample.swing, across_rows))


def weak_pixels(gain: np.ndarray, across_rows: bool) -> np.ndarray:
    """Those that answer the open beam with next to nothing."""
    return gain <= 0.05 * _around(gain, across_rows)


def _around(image: np.ndarray, across_rows: bool) -> np.ndarray:
    """The neighbours' level, unmoved by a dark line up to two pixels wide."""
    along = _median_of_five(image.T).T
    return np.maximum(along, _median_of_five(image)) if across_rows else along


def _median_of_five(image: np.ndarray) -> np.ndarray:
    """Down the first axis. Ten times as fast as SciPy's filter, which a trial slice waits for."""
    padded = np.pad(image, ((2, 2), (0, 0)), "reflect")
    lower, higher = np.minimum(padded[:-1], padded[1:]), np.maximum(padded[:-1], padded[1:])
    # The least and the greatest of the outer four cannot be the median.
    second, third = np.maximum(lower[:-3], lower[3:]), np.minimum(higher[:-3], higher[3:])
    return np.clip(image, np.minimum(second, third), np.maximum(second, third))
