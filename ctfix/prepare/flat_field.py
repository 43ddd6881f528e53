"""Flat-field correction, from stored values to line integrals.

p = -log((value - dark) / (gain * flux)), where the gain is the flat field minus the dark field,
interpolated between flats taken at different times. Bad pixels are repaired on the way.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ctfix.compute.arrays import Device, to_device
from ctfix.compute.blocks import Array
from ctfix.compute.spans import spread
from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.prepare import pixels, zingers
from ctfix.prepare.bad_pixels import find_bad_pixels
from ctfix.prepare.flats_and_darks import read_dark_and_gains
from ctfix.prepare.frame_sample import FrameSample
from ctfix.prepare.kernels import FlatField, SignalLimits
from ctfix.prepare.value_kind import MIN_COUNTS
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys

# Where values are not counts, "no signal" is taken to be this share of the open beam.
FINEST_TRANSMISSION = 1e-6

# Each piece that is read appends how many of its pixels were repaired, starved and saturated.
PixelCounts = list[Counter[str]]


@dataclass(frozen=True)
class DetectorResponse:
    """How the detector turns transmission into stored values."""

    dark: np.ndarray
    gains: np.ndarray  # [flat, row, column]; NaN for a dead pixel
    flat_views: np.ndarray  # the view at which each flat was taken
    level: float  # the typical gain of the lit pixels
    limits: SignalLimits
    flux: np.ndarray  # the source's brightness in each view, relative to the flats
    spot_reference: zingers.SpotReference
    measured_white_level: float | None  # if neither flats nor the key white_level gave it


def measure_response(
    scan: Scan, keys: Keys, sample: FrameSample, findings: list[Finding]
) -> DetectorResponse:
    """The dark field, gains and bad pixels of a scan of counts or of transmission."""
    size, is_counts = scan.frames.shape[1:], keys.values == "counts"
    across_rows = size[0] > 2 and keys.beam != "fan"
    spots_in_2d = across_rows and size[0] > zingers.HALO
    flats: dict[float, np.ndarray] = {}
    dark, measured_white = np.zeros(size, np.float32), None
    if is_counts:
        dark, flats = read_dark_and_gains(scan, keys.dark_level, sample, spots_in_2d, findings)
    typical_dark = float(np.median(dark[sample.rows]))
    if flats:
        gains = np.stack(list(flats.values()))
    else:
        white = keys.white_level if is_counts else 1
        if white is None:
            white = measured_white = _white_level(scan.path, sample.values)
        gains = np.full((1, *size), white - typical_dark, np.float32)
    level = float(np.percentile(gains[:, sample.rows], 80))
    if not level > 0:
        raise InputError(
            f"{scan.path}: its beam is no brighter than its darks. Check the key dark_level."
        )
    gains[:, find_bad_pixels(sample, gains, level, across_rows)] = np.nan

    signal = sample.values - dark[sample.rows]
    faintest = _faintest_signal(signal, level)
    are_counts = sample.is_integer or level >= MIN_COUNTS
    one_count = 1.0 if are_counts else max(FINEST_TRANSMISSION * level, faintest or 0)
    least_counts = 0.5 if sample.is_integer or faintest else 0.0
    transmission = np.nan_to_num(signal / gains[0, sample.rows])
    air = max(1.0, float(np.percentile(transmission[..., ::4], 90)))
    return DetectorResponse(
        dark=dark,
        gains=gains,
        flat_views=np.array(sorted(flats) or [0], float),
        level=level,
        limits=SignalLimits(one_count, least_counts, sample.ceiling or math.inf, across_rows),
        flux=np.ones(len(scan.frames), np.float32),
        spot_reference=zingers.SpotReference(
            dark, gains.mean(axis=0), typical_dark, level, one_count, air, spots_in_2d
        ),
        measured_white_level=measured_white,
    )


def _white_level(path: Path, counts: np.ndarray) -> float:
    """The counts of the open beam in a scan without flats: the brightest plateau of the views."""
    smooth = ndimage.median_filter(counts[:, spread(counts.shape[1], 8)], (1, 1, 9))
    bright = float(np.percentile(smooth, 98))
    if bright <= 0:
        raise InputError(f"{path}: the frames are blank. Were the X-rays on?")
    return float(np.median(smooth[smooth >= 0.97 * bright]))


def _faintest_signal(signal: np.ndarray, level: float) -> float | None:
    """The signal of one photon, or of noise: what is read beside starved pixels that read none."""
    beside = np.maximum(signal[..., :-1], signal[..., 1:])
    is_empty = np.minimum(signal[..., :-1], signal[..., 1:]) <= 0
    faint = beside[is_empty & (beside > 0) & (beside < 0.01 * level)]
    return float(np.percentile(faint, 20)) if faint.size > 10 else None


def line_integrals(
    frames: Frames[Any],
    response: DetectorResponse | None,
    pixel_counts: PixelCounts | None = None,
    device: Device = "cpu",
) -> Frames[Any]:
    """Flat-field correct the frames as they are read. Without a response, only fill their NaNs."""
    if response:
        dark, gains = to_device(response.dark, device), to_device(response.gains, device)

    def read(views: np.ndarray, rows: slice) -> Array:
        start, stop, _ = rows.indices(frames.shape[1])
        counts: dict[str, int] = {}
        block = None if response else to_device(frames.read(views, rows), device)
        if block is None or not (math.isfinite(block.min()) and math.isfinite(block.max())):
            # With the rows next to these, a pixel is repaired alike whichever rows are asked for.
            first = max(start - 1, 0)
            wider = slice(first, min(stop + 1, frames.shape[1]))
            block = to_device(frames.read(views, wider), device)
            if response:
                flats = np.interp(views, response.flat_views, np.arange(len(gains)))
                field = FlatField[Any](dark, gains, first, flats, response.flux[views])
                block, totals = pixels.normalise(block, field, response.limits)
                counts = dict(zip(("repaired", "starved", "saturated"), totals, strict=True))
            else:
                counts = {"repaired": pixels.fill_gaps(block, 0.0)}
            block = block[:, start - first : stop - first]
        if pixel_counts is not None:
            pixel_counts.append(Counter(counts | {"pixels": math.prod(block.shape)}))
        return block

    return replace(frames, read=read)


def sampled_line_integrals(sample: FrameSample, response: DetectorResponse | None) -> np.ndarray:
    """Flat-field correct the sample. Its rows are not neighbours, so each is repaired alone."""
    if response is None:
        return sample.values
    dark, gains = response.dark[sample.rows], response.gains.take(sample.rows, axis=1)
    reference = response.spot_reference._replace(dark=dark, gain=gains.mean(0), across_rows=False)
    frames = zingers.mask_zingers(Frames.of(sample.values), reference, np.zeros(len(sample.views)))
    flats = np.interp(sample.views, response.flat_views, np.arange(len(gains)))
    field = FlatField(dark, gains, 0, flats, response.flux[sample.views])
    return pixels.normalise(frames[:], field, response.limits._replace(across_rows=False))[0]
