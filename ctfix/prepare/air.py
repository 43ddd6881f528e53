"""What air reads after flat-field correction, measured in the side margins of a few views.

The model is a plane for each view (the source's brightness, and its slopes down and across the
detector), plus a steady profile down the rows and a steady vignette across the columns. A *band* is
a group of rows, and a *cell* a few columns averaged; see `ctfix.margins`.
"""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Self

import numpy as np
from scipy import ndimage

from ctfix.compute.arrays import beside
from ctfix.compute.blocks import ArrayT
from ctfix.compute.spans import spread
from ctfix.margins import Margins, Slope, bin_to_cells, cell_centres, fit_margins
from ctfix.prepare import shading
from ctfix.prepare.shading import column_shading
from ctfix.scan import Frames

BANDS = 16
# An offset of this share of the sample's line integrals moves its values by under 1%.
NEGLIGIBLE_OFFSET = 0.015
LEAST_MASS = 0.8  # of the heaviest view's; see `_margins_are_sample`
NEARLY_ALL, FEWEST_VIEWS = 0.9, 0.1  # shares of the views that show air
SHORT_RUN = 4  # cells; a margin no longer than this may be level by chance


@dataclass(frozen=True)
class AirModel:
    """The line integral that air reads in each view and pixel."""

    level: np.ndarray  # per view
    row_slope: np.ndarray  # per view
    profile: np.ndarray  # per row
    column_slope: float
    vignette: float  # how much darker the side edges are than the middle

    def take(self, views: np.ndarray) -> Self:
        return replace(self, level=self.level[views], row_slope=self.row_slope[views])

    @property
    def shading(self) -> float:
        """How much air's line integral varies across the detector, from least to most."""
        by_rows = np.ptp(self.profile + self.row_slope.mean() * cell_centres(len(self.profile)))
        return float(by_rows + np.ptp(column_shading(self.column_slope, self.vignette, 64)))

    def subtracted(self, projections: Frames[ArrayT]) -> Frames[ArrayT]:
        """The projections minus this model, so that air reads zero."""
        has_rows = self.level.any() or self.row_slope.any() or self.profile.any()
        heights = cell_centres(projections.shape[1])
        by_column = column_shading(self.column_slope, self.vignette, projections.shape[2])

        def read(views: np.ndarray, rows: slice) -> ArrayT:
            block = projections.read(views, rows)
            if has_rows:
                by_view = self.level[views, None] + self.row_slope[views, None] * heights[rows]
                block -= beside(block, (by_view + self.profile[rows])[..., None])
            if by_column.any():
                block -= beside(block, by_column)
            return block

        return replace(projections, read=read)


@dataclass(frozen=True)
class AirSurvey:
    """The fitted model, and the evidence by which `air_level` decides whether to apply it."""

    air: AirModel  # for every view of the scan; zero in `clearest_row`
    clearest_row: int  # the row that shows the most air
    levels: np.ndarray  # in that row, of the sampled views that show air there
    share: float  # of the views: those in which the clearer side is air
    width: float  # of the fitted part of a margin, in half widths of the detector
    slope: Slope  # of all margins together
    scatter: float  # of the margins about the model


def shadow_contrast(projections: np.ndarray) -> float:
    """The sample's contrast: the typical range of the line integrals along a detector row."""
    cells = _smoothed(bin_to_cells(projections))
    return float(np.percentile(cells.max(axis=-1) - cells.min(axis=-1), 90))


def survey_air(
    sample: np.ndarray, views: np.ndarray, rows: np.ndarray, shape: tuple[int, ...], contrast: float
) -> AirSurvey | None:
    """Fit air to a ``sample``: those views and rows of a scan of that shape. None if none shows."""
    bands = np.array_split(np.arange(len(rows)), min(BANDS, len(rows)))
    band_rows = np.array([rows[band].mean() for band in bands])
    heights = (2 * band_rows + 1) / shape[1] - 1
    cells = bin_to_cells(sample)
    profiles = np.stack([np.median(cells[:, band], axis=1) for band in bands], axis=1)

    # Shading across the columns is believed only if it accounts for about as much air as none does.
    candidates = []
    for fit in dict.fromkeys([shading.fit_column_shading(profiles, contrast), (0.0, 0.0)]):
        unshaded = profiles - column_shading(*fit, profiles.shape[-1])
        if air_found := _air_in_bands(unshaded, heights, contrast):
            margins, _, is_air = air_found
            air_cells = margins.cells[is_air].sum() * (1.1 if any(fit) else 1)
            candidates.append((air_cells, fit, air_found))
    if not candidates:
        return None
    _, (column_slope, vignette), (margins, levels, is_air) = max(candidates, key=itemgetter(0))

    clearest = int(np.argmax(np.log1p((is_air * margins.cells).sum(axis=2)).sum(axis=0)))
    profile, row_slope, scatter = shading.fit_row_shading(levels, heights, clearest)
    has_air = np.isfinite(profile)
    by_row = _interpolate(band_rows[has_air], profile[has_air], shape[1])
    # Negligible shading is as likely to be glare, scatter or noise, so it is left.
    least = (NEGLIGIBLE_OFFSET * contrast + float(margins.noise.of_mean(len(views)))) / 2
    is_off = np.nanmax(np.abs(levels)) > least
    is_sloping = np.abs(row_slope).max() > least + 2 * scatter
    row_slope = _interpolate(views, row_slope, shape[0]) * is_sloping
    # Noise alone spreads the bands' levels over about four standard errors.
    cells_in_band = np.median((is_air * margins.cells).sum(axis=2)[np.isfinite(levels)])
    by_chance = 4 * margins.noise.of_mean(len(views)) / np.sqrt(max(cells_in_band, 1))
    air = AirModel(
        level=-row_slope * heights[clearest],
        row_slope=row_slope,
        profile=by_row * (np.ptp(profile[has_air]) > least + by_chance and is_off),
        column_slope=column_slope * (2 * abs(column_slope) > least),
        vignette=vignette * (vignette > least and is_off),
    )
    return AirSurvey(
        air=air,
        clearest_row=round(band_rows[clearest]),
        levels=levels[np.isfinite(levels[:, clearest]), clearest],
        share=float(is_air[:, clearest].mean(axis=0).max()),
        width=float(np.median(1 - np.abs(margins.place[is_air]))) * 2,
        slope=margins.pooled(is_air, (0, 1, 2)),
        scatter=scatter,
    )


def _air_in_bands(
    profiles: np.ndarray, heights: np.ndarray, contrast: float
) -> tuple[Margins, np.ndarray, np.ndarray] | None:
    """The margins and their `air_levels`; None unless they are level and surround a shadow."""
    margins = fit_margins(profiles, contrast)
    levels, is_air = air_levels(profiles, margins)
    if np.isnan(levels).all():
        return None
    levels = shading.drop_bands_beyond_steps(levels, heights, margins.tolerance)
    is_air &= np.isfinite(levels)[..., None]
    # Air surrounds something. Without a shadow, the margins are part of a very wide sample.
    darkest = _smoothed(profiles).max(axis=(1, 2))
    shadow = np.nanmedian(darkest - shading.finite_median(levels, axis=1))
    if shadow < 1.5 * margins.tolerance or margins.pooled(is_air, (0, 1, 2)).is_too_steep(3):
        return None
    return margins, levels, is_air


def air_levels(profiles: np.ndarray, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
    """Air's level ``[view, band]`` in unshaded profiles, or NaN; and which margins are air."""
    tolerance = margins.tolerance
    # A zinger at the edge reads low, and cuts the run short that the other views show.
    is_spot = (margins.cells <= SHORT_RUN) & (np.median(margins.cells, axis=0) >= 2 * margins.cells)
    is_air = margins.is_straight & ~margins.slope.is_too_steep() & ~is_spot
    # Both sides see the same source, so the darker of two that differ is not air.
    lowest = np.where(is_spot, np.inf, margins.level).min(axis=-1, keepdims=True)
    is_air &= margins.level < lowest + tolerance
    is_air &= ~margins.pooled(is_air).is_too_steep(3)
    weights = is_air * margins.cells
    with np.errstate(invalid="ignore"):
        levels = (weights * margins.level).sum(axis=-1) / weights.sum(axis=-1)

    # Nothing is brighter than air, but pores are brighter than a wide sample's level stretches.
    stretches = np.array_split(profiles, min(16, max(profiles.shape[-1] // 5, 1)), axis=-1)
    brightest = np.min([np.median(stretch, axis=-1) for stretch in stretches], axis=0)
    levels[brightest < levels - 3 * tolerance / 2] = np.nan
    is_air &= np.isfinite(levels)[..., None]

    # A short level stretch may be chance, unless the other side reads the same.
    is_solid = is_air & ((margins.cells > SHORT_RUN) | is_air.all(axis=-1, keepdims=True))
    is_constant = is_solid.mean(axis=0).max(axis=-1) >= NEARLY_ALL
    for band, seen in enumerate(levels.T):
        masses = profiles[:, band].mean(axis=-1) - seen
        seen[_margins_are_sample(seen, masses, tolerance / 2)] = np.nan
        seen[~is_solid[:, band].any(axis=-1)] = np.nan
        if not is_constant[band]:
            seen[:] = _lowest_drift_line(seen, tolerance)
    return levels, is_air & np.isfinite(levels)[..., None]


def _lowest_drift_line(levels: np.ndarray, tolerance: float) -> np.ndarray:
    """Fit a line to the lowest levels, for margins that the sample sweeps through; else NaN.

    A table or holder can be as level as air, so here the source is only allowed to drift evenly.
    """
    seen, floor = np.flatnonzero(np.isfinite(levels)), np.full_like(levels, np.nan)
    if len(seen) < 2:
        return floor
    sampled = seen[spread(len(seen), 16)]
    first, second = (sampled[index] for index in np.triu_indices(len(sampled), 1))
    drifts = np.append(0, (levels[second] - levels[first]) / (second - first))
    offsets = levels[seen] - drifts[:, None] * seen
    is_on = offsets < np.percentile(offsets, 2, axis=1, method="lower", keepdims=True) + tolerance
    counts = is_on.sum(axis=1) * np.where(drifts == 0, 1.3, 1) - 2 * (drifts != 0)
    on = seen[is_on[counts.argmax()]]
    if len(on) >= max(2, FEWEST_VIEWS * len(levels)):
        floor[on] = np.polyval(np.polyfit(on, levels[on], 1), on)
    return floor


def _margins_are_sample(levels: np.ndarray, masses: np.ndarray, tolerance: float) -> np.ndarray:
    """Mask of the views whose raised margins are part of the sample, as those of a wide plate are.

    The sample's mass, the mean line integral above air, is the same in every view. A change in
    the source leaves it alone, whereas taking part of the sample for air lowers it.
    """
    seen = np.flatnonzero(np.isfinite(levels))
    if not seen.size or np.ptp(levels[seen]) <= tolerance:
        return np.zeros(len(levels), bool)
    heaviest = np.percentile(masses[seen], 98, method="lower").clip(0)
    whole = seen[masses[seen] >= LEAST_MASS * heaviest - tolerance]
    # If the mass falls as the level rises, only the lowest level is air.
    (rise, covariance), (_, loss) = np.cov(levels[seen], masses[seen])
    if not whole.size or -covariance > max(0.9 * rise, 0.8 * np.sqrt(rise * loss)):
        return levels > levels[seen].min() + tolerance
    return levels > np.interp(np.arange(len(levels)), whole, levels[whole]) + tolerance


def _interpolate(at: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Interpolate linearly to ``count`` indices, extrapolating by one step at each end."""
    if len(values) > 1:
        at, values = (np.pad(each, 1, "reflect", reflect_type="odd") for each in (at, values))
    return np.interp(np.arange(count), at, values)


def _smoothed(profiles: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter1d(profiles, 1 + profiles.shape[-1] // 40)
