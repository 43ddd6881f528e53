"""What their pixels say of frames that are only named like a scan's flats or darks."""

import numpy as np

from ctfix.compute.spans import spread
from ctfix.io.readers.flat_dark.names import Kind
from ctfix.scan import Frames

_ROWS, _VIEWS = 32, 3
_MOST_NORMALISED = 20  # of transmission or a line integral


def middle_rows(frames: Frames, count: int = 1) -> np.ndarray:
    """A band of rows from ``count`` frames, spread over all."""
    start = max(frames.shape[1] - _ROWS, 0) // 2
    rows = slice(start, min(start + _ROWS, frames.shape[1]))
    return frames.read(np.array(spread(len(frames), count)), rows)


def shows_a_sample(rows: np.ndarray) -> bool:
    """Whether part of a frame's rows differs from their ends as no open beam or dark does."""
    profile = np.nan_to_num(rows).reshape(-1, rows.shape[-1]).mean(axis=0, dtype=np.float64)
    if len(profile) < 16:
        return False
    sides = min(np.median(profile[:4]), np.median(profile[-4:]))
    middle = np.median(profile[len(profile) * 3 // 8 : len(profile) * 5 // 8])
    darkest = min(np.median(part) for part in np.array_split(profile, 8))
    is_shadow = 0 < middle < 0.8 * sides or 0 < darkest < 0.5 * sides
    is_line_integral = rows.dtype.kind == "f" and max(1.2 * sides, 0.05) < middle < _MOST_NORMALISED
    return bool(is_shadow or is_line_integral)


def could_calibrate(frames: Frames, views: Frames, kind: Kind) -> bool:
    """Not if they show a sample, or if only they or only the views are normalised."""
    rows, shown = middle_rows(frames), middle_rows(views)
    level, brightest = np.median(np.nan_to_num(rows)), np.percentile(np.nan_to_num(shown), 98)
    if shown.dtype.kind == "f" and brightest < _MOST_NORMALISED < level:
        return False
    if kind == "darks":  # their pattern may look like anything
        return level < brightest / 4 or not shows_a_sample(rows)
    return not (is_gain_map(frames, shown.dtype) or shows_a_sample(rows))


def is_gain_map(flats: Frames, views: np.dtype) -> bool:
    """Factors of about 1 are no open beam for views in whole counts."""
    return views.kind != "f" and bool(np.median(np.nan_to_num(middle_rows(flats))) < 2)


def lack_pattern(views: Frames, flats: Frames) -> bool:
    """Whether the views clearly lack the pixel-to-pixel pattern of the flats.

    They are then corrected already, or from another detector, and dividing would add rings.
    The pattern is what two flats share, which leaves out their noise.
    """
    if len(flats) < 2:
        return False
    shown, open_beam = (
        np.nan_to_num(middle_rows(frames, count).astype(np.float32))
        for frames, count in ((views, _VIEWS), (flats, 2))
    )
    view, (first, last) = (np.diff(np.log(np.maximum(each, 1))) for each in (shown, open_beam))
    is_bright = shown[..., 1:] > np.median(open_beam) / 2  # in shadows, the dark dilutes it
    pattern, steps = (first + last) / 2, np.abs(view)
    is_edge = steps > np.abs(pattern) + 8 * np.median(steps)  # the sample's, which would drown it
    shortfall = (0.25 * first * last - view * pattern)[is_bright & ~is_edge]
    return shortfall.size > 100 and bool(
        shortfall.mean() > 6 * shortfall.std() / shortfall.size**0.5
    )
