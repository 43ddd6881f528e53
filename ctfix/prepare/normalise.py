"""From stored values to line integrals: darks, flats, bad pixels, flux and the logarithm."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctfix.compute.arrays import Device, to_device, to_numpy
from ctfix.compute.blocks import Array, ArrayT
from ctfix.errors import InputError
from ctfix.prepare import exposure, pixels, zingers
from ctfix.prepare.exposure import Sample
from ctfix.prepare.kernels import Counting, FlatField
from ctfix.prepare.references import read_references
from ctfix.scan import Frames, Scan
from ctfix.settings.resolve import Settings

# Where values are not counts, "no signal" is taken to be this share of the open beam.
FINEST_TRANSMISSION = 1e-6
UNLIT = 0.003  # of the open beam: behind slits there is only noise to divide by
# Counting detectors mark their gaps with the largest 32-bit number.
GAP_VALUE = 2**32 - 1

# Each piece that is read appends how many of its pixels were repaired, starved and saturated.
Tally = list[Counter[str]]


@dataclass(frozen=True)
class Response:
    """How the detector turns transmission into stored values."""

    dark: np.ndarray
    gains: np.ndarray  # [flat, row, column]; NaN for a dead pixel
    flat_views: np.ndarray  # when each flat was taken
    level: float  # the typical gain where the beam is
    counting: Counting
    flux: np.ndarray  # per view, relative to the flat
    exposure: zingers.Exposure


def measure_response(scan: Scan, settings: Settings, sample: Sample) -> tuple[Response, Settings]:
    keys, size = settings.keys, scan.frames.shape[1:]
    is_counts = keys.values == "counts"
    across_rows = size[0] > 2 and keys.beam != "fan"
    spots_across_rows = across_rows and size[0] > zingers.HALO
    dark, flats = np.zeros(size, np.float32), {}
    if is_counts:
        references, settings = read_references(scan, settings, sample, spots_across_rows)
        dark, flats = references.dark, references.gains
    typical_dark = float(np.median(dark[sample.rows]))
    if flats:
        gains = np.stack(list(flats.values()))
    else:
        if is_counts and keys.white_level is None:
            white = exposure.air_level(scan.path, sample.values)
            settings = settings.updated("measured", white_level=white)
        white = (settings.keys.white_level or 0) if is_counts else 1
        gains = np.full((1, *size), white - typical_dark, np.float32)
    level = float(np.percentile(gains[:, sample.rows], 80))
    if not level > 0:
        raise InputError(
            f"{scan.path}: its beam is no brighter than its darks. Check the key dark_level."
        )
    is_dead = exposure.stuck_pixels(sample, across_rows)
    for gain in gains:
        is_dead |= gain <= UNLIT * level
        if flats:
            is_dead |= exposure.weak_pixels(gain, across_rows)
    gains[:, is_dead | (sample.mean > 0.99 * GAP_VALUE)] = np.nan
    faintest = exposure.faintest_signal(sample.values - dark[sample.rows], level)
    are_counts = sample.is_whole or level >= exposure.MIN_COUNTS
    one_count = 1.0 if are_counts else max(FINEST_TRANSMISSION * level, faintest or 0)
    seen = (sample.values - dark[sample.rows]) / gains[0, sample.rows]
    response = Response(
        dark=dark,
        gains=gains,
        flat_views=np.array(sorted(flats) or [0], float),
        level=level,
        counting=Counting(
            one_count=one_count,
            least_counts=0.5 if sample.is_whole or faintest else 0.0,
            ceiling=sample.ceiling or math.inf,
            across_rows=across_rows,
        ),
        flux=np.ones(len(scan.frames), np.float32),
        exposure=zingers.Exposure(
            dark=dark,
            gain=gains.mean(axis=0),
            typical_dark=typical_dark,
            typical_gain=level,
            one_count=one_count,
            air=max(1.0, float(np.percentile(np.nan_to_num(seen[..., ::4]), 90))),
            across_rows=spots_across_rows,
        ),
    )
    return response, settings


def line_integrals(
    frames: Frames[Any],
    response: Response | None,
    tally: Tally | None = None,
    device: Device = "cpu",
) -> Frames[Any]:
    """The frames as finite line integrals; without a response they are line integrals already."""
    height = frames.shape[1]
    repair = _normalising(response, device) if response else _filled

    def read(views: np.ndarray, rows: slice) -> Array:
        counts: Counter[str] = Counter()
        start, stop, _ = rows.indices(height)
        block = None if response else to_device(frames.read(views, rows), device)
        if block is None or not (math.isfinite(block.min()) and math.isfinite(block.max())):
            # With the rows next to these, a pixel is repaired alike whichever rows are asked for.
            wider = slice(max(start - 1, 0), min(stop + 1, height))
            block, counts = repair(to_device(frames.read(views, wider), device), views, wider.start)
            block = block[:, start - wider.start : stop - wider.start]
        if tally is not None:
            tally.append(counts + Counter(pixels=math.prod(block.shape)))
        return block

    return replace(frames, read=read)


def sampled_line_integrals(sample: Sample, response: Response | None) -> np.ndarray:
    """The sample's rows, each repaired on its own since they are not neighbours."""
    if response is None:
        return sample.values
    response = replace(
        response,
        dark=response.dark[sample.rows],
        gains=response.gains.take(sample.rows, axis=1),
        counting=response.counting._replace(across_rows=False),
    )
    light = response.exposure._replace(
        dark=response.dark, gain=response.gains.mean(axis=0), across_rows=False
    )
    values = zingers.without_zingers(Frames.of(sample.values), light, np.zeros(len(sample.views)))[
        :
    ]
    return to_numpy(_normalising(response, "cpu")(values, sample.views, 0)[0])


def _filled(block: Array, *_: object) -> tuple[Array, Counter[str]]:
    return block, Counter(repaired=pixels.fill_gaps(block, 0.0))


def _normalising(response: Response, device: Device) -> Callable[..., tuple[Array, Counter[str]]]:
    dark, gains = to_device(response.dark, device), to_device(response.gains, device)

    def normalise(block: ArrayT, views: np.ndarray, first_row: int) -> tuple[ArrayT, Counter[str]]:
        flats = np.interp(views, response.flat_views, np.arange(len(gains)))
        field = FlatField[Any](dark, gains, first_row, flats, response.flux[views])
        block, (repaired, starved, saturated) = pixels.normalise(block, field, response.counting)
        return block, Counter(repaired=repaired, starved=starved, saturated=saturated)

    return normalise
