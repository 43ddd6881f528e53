"""Whether the rotation axis lies along the detector's rows, as when a camera is on its side."""

import math
from dataclasses import replace

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.spans import spread
from ctfix.prepare import detector
from ctfix.prepare.consistency.agreement import Agreement, Hypothesis
from ctfix.prepare.consistency.alternatives import GOOD_FIT
from ctfix.prepare.consistency.comparison import compare
from ctfix.prepare.consistency.sampled_scan import STEP, choose_bands
from ctfix.prepare.consistency.sinograms import SmoothedSinograms
from ctfix.prepare.filters import gaussian
from ctfix.prepare.passes import bin_frames, read_to_array
from ctfix.scan import Frames
from ctfix.settings.profile import Keys

FEWEST_ROWS, FEW_VIEWS, SIDE = 24, 12, 96  # frames are binned to `SIDE` pixels


def better_turn_deg(
    frames: Frames, angles_rad: np.ndarray, keys: Keys, stated: Agreement, backend: Backend
) -> int | None:
    """The clockwise quarter turn of the frames that makes opposite rays agree, if one does.

    The two quarter turns differ only in the direction of rotation, so the stated one decides.
    """
    _, height, width = frames.shape
    if height < FEWEST_ROWS:
        return None
    down, across = math.ceil(height / SIDE), math.ceil(width / SIDE)
    small = bin_frames(frames, down, across)
    rows = slice(0, small.shape[1])
    few_views = small.take(spread(len(small), FEW_VIEWS))
    if vertical_motion(read_to_array(STEP, few_views, rows, backend)) < 1:
        return None

    images = np.rot90(read_to_array(STEP, small, rows, backend), -1, (1, 2))
    turned_keys = Keys(beam=keys.beam, rows=images.shape[1], columns=images.shape[2])
    bands = [images[:, band].mean(axis=1) for band in choose_bands(turned_keys, len(images))]
    data = SmoothedSinograms.of(np.stack(bands, axis=1), angles_rad)
    columns = data.values.shape[1]
    fan = detector.fan_tangent(keys, columns * data.binning * down * keys.pitch_mm[0])
    clockwise = Hypothesis((columns - 1) / 2, fan)
    fits = {
        turn: fit.overall_misfit
        for turn, hypothesis in ((90, clockwise), (270, replace(clockwise, fan=-fan)))
        if (fit := compare(data, hypothesis, is_axis_lost=True)) and fit.is_clear
    }
    best = min(fits, key=fits.__getitem__, default=None)
    return best if best and fits[best] < min(stated.overall_misfit / 2, 2 * GOOD_FIT) else None


def vertical_motion(images: np.ndarray) -> float:
    """How much more the shadow moves up and down than sideways, in ``[view, row, column]``.

    Turning moves matter across the axis, never along it: each slice keeps its mass.
    """
    return _variation(images.mean(axis=2)) / (_variation(images.mean(axis=1)) + 1e-30)


def _variation(profiles: np.ndarray) -> float:
    """How much profiles ``[view, pixel]`` vary with the view, whatever the flux."""
    length = profiles.shape[1]
    return length * float(gaussian(profiles, length / 32, order=1).var(axis=0).sum())
