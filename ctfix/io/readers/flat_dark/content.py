"""Checks on the pixels of frames whose names alone say that they are flats or darks."""

import numpy as np

from ctfix.compute.spans import spread
from ctfix.io.readers.flat_dark.names import Kind
from ctfix.scan import Frames

_SAMPLED_ROWS, _SAMPLED_VIEWS = 32, 3
_MAX_NORMALISED = 20  # transmission and line integrals stay below this, and counts above


def _read_middle_rows(frames: Frames, count: int = 1) -> np.ndarray:
    """Read the middle rows of ``count`` frames that are spread over all."""
    start = max(frames.shape[1] - _SAMPLED_ROWS, 0) // 2
    rows = slice(start, min(start + _SAMPLED_ROWS, frames.shape[1]))
    return frames.read(np.array(spread(len(frames), count)), rows)


def shows_a_sample(rows: np.ndarray) -> bool:
    """Whether a frame's rows show a shadow or line integrals, as no flat or dark field does."""
    profile = np.nan_to_num(rows).reshape(-1, rows.shape[-1]).mean(axis=0, dtype=np.float64)
    if len(profile) < 16:
        return False
    sides = min(np.median(profile[:4]), np.median(profile[-4:]))
    middle = np.median(profile[len(profile) * 3 // 8 : len(profile) * 5 // 8])
    darkest = min(np.median(band) for band in np.array_split(profile, 8))
    is_shadow = 0 < middle < 0.8 * sides or 0 < darkest < 0.5 * sides
    is_line_integral = rows.dtype.kind == "f" and max(1.2 * sides, 0.05) < middle < _MAX_NORMALISED
    return bool(is_shadow or is_line_integral)


def is_plausible(frames: Frames, views: Frames, kind: Kind) -> bool:
    """Whether frames could be the views' flats or darks: no sample shows, and the scales match."""
    rows, shown = _read_middle_rows(frames), _read_middle_rows(views)
    level, brightest = np.median(np.nan_to_num(rows)), np.percentile(np.nan_to_num(shown), 98)
    if shown.dtype.kind == "f" and brightest < _MAX_NORMALISED < level:
        return False
    if kind == "darks":  # a dark's offsets may look like a sample
        return level < brightest / 4 or not shows_a_sample(rows)
    return not (is_gain_map(frames, shown.dtype) or shows_a_sample(rows))


def is_gain_map(flats: Frames, view_type: np.dtype) -> bool:
    """Whether the "flats" are gain factors of about 1, which cannot normalise integer counts."""
    return view_type.kind != "f" and bool(np.median(np.nan_to_num(_read_middle_rows(flats))) < 2)


def views_lack_pattern(views: Frames, flats: Frames) -> bool:
    """Whether the views clearly lack the pixel-to-pixel gain pattern of the flats.

    They are then corrected already, or from another detector, and dividing would add rings.
    The test is on log differences between neighbouring pixels: the views' covariance with the flats
    is under a quarter of the covariance of two flats, by six standard errors.
    """
    if len(flats) < 2:
        return False
    shown, open_beam = (
        np.nan_to_num(_read_middle_rows(frames, count).astype(np.float32))
        for frames, count in ((views, _SAMPLED_VIEWS), (flats, 2))
    )
    view, (first, last) = (np.diff(np.log(np.maximum(each, 1))) for each in (shown, open_beam))
    is_bright = shown[..., 1:] > np.median(open_beam) / 2  # in shadows the dark offset hides gain
    pattern, steps = (first + last) / 2, np.abs(view)
    is_edge = steps > np.abs(pattern) + 8 * np.median(steps)  # the sample's edges dwarf the gain
    shortfall = (0.25 * first * last - view * pattern)[is_bright & ~is_edge]
    count = shortfall.size
    return count > 100 and bool(shortfall.mean() > 6 * shortfall.std() / count**0.5)
