"""How far each column of a row lies off its neighbours in every view."""

import math

import numpy as np

from ctfix.noise import robust_sigma_of_rows
from ctfix.prepare.filters import (
    above_trend,
    blurred,
    correlated,
    curvature,
    median_of_nine,
    mirrored,
    widened,
)
from ctfix.prepare.rings import features
from ctfix.prepare.rings.layers import layer_height
from ctfix.prepare.rings.sectors import SectorStatistics, sector_median

WIDEST_STRIPE = 4  # columns: what a running median of nine ignores
COARSE, MIN_COLUMNS_FOR_BANDS = 5, 400
ROUNDING = 1e-4  # of a row's largest value: less is no stripe, even without noise
LONE_STRIPE_ERRORS = 4.5  # noise reaches this in one column of 150,000


def find_stripes(profiles: np.ndarray, axis: float, always: bool) -> tuple[np.ndarray, np.ndarray]:
    """The offsets, NaN where the sample hides them, and the jitter that the sample explains."""
    detail = _narrow_detail(profiles)
    broad = profiles - detail
    steady = SectorStatistics.of(
        detail, ROUNDING * np.abs(profiles).max(axis=(0, 2))[:, None] + 1e-12
    )
    usual, is_striped = _usual_stripe(steady, axis)
    is_striped |= always
    limit = 3 * (usual + steady.error)
    edge = widened(sector_median(np.abs(curvature(broad))), features.MARGIN)

    is_lone = np.abs(steady.lasting) > LONE_STRIPE_ERRORS * steady.error + edge
    offsets = steady.trusted * (is_striped | is_lone)
    if is_striped.any():
        # A median leaves a third of close stripes behind. What it left is small.
        rest = SectorStatistics.of(above_trend(profiles - steady.lasting, sigma=3)).trusted
        offsets += np.clip(rest, -usual, usual) * is_striped

    is_crack = features.has_tail(broad, detail, axis, limit)
    is_centred = features.has_mirror_image(steady, edge, axis, limit)
    offsets[is_crack | is_centred | features.comes_and_goes(steady, limit)] = np.nan
    return offsets, np.where(is_crack, np.inf, edge + steady.error)


def find_bands(profiles: np.ndarray, axis: float, always: bool) -> np.ndarray:
    """Wide stripes, as from a blemished scintillator, are narrow ones on coarser columns."""
    columns = np.arange(profiles.shape[2])
    if len(columns) < MIN_COLUMNS_FOR_BANDS:
        return np.zeros(profiles.shape[1:], np.float32)
    taken = slice(COARSE // 2, None, COARSE)
    coarse = correlated(profiles, np.full(COARSE, 1 / COARSE))[..., taken].copy()
    coarse_axis = (axis - taken.start) / COARSE
    bands, _ = find_stripes(coarse, coarse_axis, always)
    bands[np.abs(bands) < layer_height(coarse, coarse_axis)] = 0
    # On the axis, a band is what a pore would be.
    bands[np.isnan(bands) | (np.abs(columns[taken] - axis) <= COARSE * WIDEST_STRIPE)] = 0
    return np.array([np.interp(columns, columns[taken], band) for band in bands])


def _narrow_detail(profiles: np.ndarray) -> np.ndarray:
    """A running median alone would miss it on a slope, so the trend is taken out first."""
    detail = np.zeros_like(profiles)
    for _ in range(2):
        level = profiles - blurred(median_of_nine(profiles - detail), sigma=2)
        detail = level - median_of_nine(level)
    return detail


def _usual_stripe(steady: SectorStatistics, axis: float) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the size of the small stripes that nearly every column may have, and if it does.

    Both come from what differs across the axis, so the layers of a cable do not count.
    """
    axis = min(max(axis, 1), steady.median.shape[1] - 2)
    opposite = mirrored(steady.median, axis)
    is_paired = ~np.isnan(opposite[0])
    odd, even = ((steady.median + sign * opposite)[:, is_paired] / math.sqrt(2) for sign in (-1, 1))
    usual, above_noise = (
        robust_sigma_of_rows(odd),
        robust_sigma_of_rows(odd / steady.error[:, is_paired]),
    )
    by_chance = 1 + LONE_STRIPE_ERRORS / math.sqrt(is_paired.sum())
    return usual, (above_noise > by_chance) & (robust_sigma_of_rows(even) < 2 * usual)
