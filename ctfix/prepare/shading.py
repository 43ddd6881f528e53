"""Shading: how air's level varies across the columns and down the rows. See `air` for the model."""

from dataclasses import astuple

import numpy as np

from ctfix.margins import STEEPEST_SHADING, Margins, cell_centres, fit_margins

SHARPEST_BEND = 0.3  # of the shading down the rows: a change in its slope
INWARDS = np.array([1, -1])  # turns a slope to the right into each side's slope inwards


def column_shading(slope: float, vignette: float, columns: int) -> np.ndarray:
    """A slope plus a parabolic vignette, over positions from -1 to 1."""
    return slope * cell_centres(columns) + vignette * (cell_centres(columns) ** 2 - 1)


def fit_column_shading(profiles: np.ndarray, contrast: float) -> tuple[float, float]:
    """The slope and vignette that level the margins of ``profiles``, ``[view, band, cell]``."""
    # Rows that hold less of the sample show more of the shading.
    shadows = np.ptp(profiles.mean(axis=0), axis=-1)
    typical = profiles[:, shadows <= shadows.min() + contrast / 4].mean(axis=1, keepdims=True)
    slope = vignette = 0.0
    for _ in range(4):  # the margins run further as they straighten
        unshaded = typical - column_shading(slope, vignette, typical.shape[-1])
        margins = fit_margins(unshaded, contrast)
        more_slope, more_vignette = _leftover_shading(margins, contrast)
        if not (more_slope or more_vignette):
            break
        slope, vignette = slope + more_slope, vignette + more_vignette
    return slope, vignette


def _leftover_shading(margins: Margins, contrast: float) -> tuple[float, float]:
    """The margins' slope and vignette. Only a side that slopes alike in most views is shading."""
    each = margins.slope
    apart = np.abs(each.value - np.median(each.value, axis=0))
    is_alike = margins.is_straight & (apart < each.glare + 3 * each.error)
    is_steady, in_both = is_alike.mean(axis=(0, 1)) > 0.5, is_alike.all(axis=-1)
    slopes, errors, glare = astuple(margins.pooled(is_alike, (0, 1)))
    is_steady &= 2 * errors < STEEPEST_SHADING  # else it could as well be a tube that the edge cuts
    place = np.median(margins.place, axis=(0, 1))
    if is_steady.all() and in_both.any():
        steps = np.diff(margins.level) / np.diff(margins.place)
        slope = float(np.median(steps[in_both]))
        vignettes = -(slopes - slope * INWARDS) / (2 * np.abs(place))
        # The line from one margin to the other must have the slope that each shows itself.
        is_straight = np.ptp(vignettes) < (glare + 3 * errors).sum() / 2 + abs(slope) / 4
        scatter = np.percentile(np.abs(steps[in_both] - slope), 40)
        if is_straight and scatter < margins.tolerance / 2:
            vignette = float(np.average(vignettes, weights=1 / (errors + 1e-9) ** 2))
            is_clear = 2 * vignette > 3 * errors.min() + glare.min() / 4
            return slope * (abs(slope) > margins.tolerance / 16), vignette * is_clear
        if vignettes[int(slope > 0)] > 0 and scatter < margins.tolerance / 2:
            return slope, 0.0  # lopsided shading: the darker side brightens faster than the line
    # An offset detector has one margin, which is shaded if it brightens inwards.
    side = int(np.median(margins.level, axis=(0, 1)).argmin())
    is_alone = np.abs(np.diff(margins.level)).min() > contrast / 4
    if is_alone and is_steady[side] and -slopes[side] > 4 * errors[side] + glare[side]:
        return float(slopes[side] * INWARDS[side]), 0.0
    return 0.0, 0.0


def drop_bands_beyond_steps(
    levels: np.ndarray, heights: np.ndarray, tolerance: float
) -> np.ndarray:
    """Set ``levels[view, band]`` to NaN beyond a sudden rise, which is a wide stage or holder."""
    bands = np.flatnonzero(np.isfinite(levels).any(axis=0))
    typical = finite_median(levels[:, bands], axis=0)
    start, kept = int(typical.argmin()), np.full_like(levels, np.nan)
    kept[:, bands[start]] = levels[:, bands[start]]
    for onwards in (np.arange(start, len(bands)), np.arange(start, -1, -1)):
        rises, apart = np.diff(typical[onwards]), np.abs(np.diff(heights[bands[onwards]]))
        expected = np.append(0, rises / apart)[:-1].clip(0) * apart
        is_reached = np.logical_and.accumulate(rises < expected + SHARPEST_BEND * apart + tolerance)
        reached = bands[onwards[1:][is_reached]]
        kept[:, reached] = levels[:, reached]
    return kept


def fit_row_shading(
    levels: np.ndarray, heights: np.ndarray, clearest: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Split levels ``[view, band]`` into a steady profile, a slope per view, and their scatter."""
    relative = levels - levels[:, [clearest]]
    profile = finite_median(relative, axis=0)
    offsets = heights - heights[clearest]
    # Bands that span less of the detector do not show a slope across all of it.
    is_far = np.abs(offsets) > 0.5
    slopes = finite_median((relative - profile)[:, is_far] / offsets[is_far], axis=1)
    if np.isnan(slopes).any():
        slopes = np.zeros(len(levels))
    left = np.abs(relative - profile - slopes[:, None] * offsets)
    return profile, slopes, float(np.nanpercentile(left, 90))


def finite_median(values: np.ndarray, axis: int) -> np.ndarray:
    """The median of the finite values; NaN, without a warning, where there are none."""
    return np.ma.median(np.ma.masked_invalid(values), axis=axis).filled(np.nan)
