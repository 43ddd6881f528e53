"""Measuring stripes: how far each column lies off its neighbours in every view."""

import math

import numpy as np

from ctfix.noise import robust_sigma_of_rows
from ctfix.prepare import filters
from ctfix.prepare.rings import features
from ctfix.prepare.rings.layers import layer_amplitude
from ctfix.prepare.rings.sectors import SectorStatistics, sector_median

WIDEST_STRIPE = 4  # columns: what a running median of nine ignores
BINNING, MIN_COLUMNS_FOR_WIDE = 5, 400  # of the search for wide stripes
ROUNDING = 1e-4  # of a row's largest value: less is no stripe, even without noise
LONE_STRIPE_ERRORS = 4.5  # noise reaches this in one column of 150,000


def find_stripes(profiles: np.ndarray, axis: float, always: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's offset (NaN where the sample hides it), and the jitter the sample explains."""
    detail = _narrow_detail(profiles)
    broad = profiles - detail
    least_error = ROUNDING * np.abs(profiles).max(axis=(0, 2))[:, None] + 1e-12
    stats = SectorStatistics.of(detail, least_error)
    usual, is_striped = _usual_stripe(stats, axis)
    is_striped |= always
    limit = 3 * (usual + stats.error)
    edge = filters.running_max(sector_median(np.abs(filters.curvature(broad))), features.MARGIN)

    is_lone = np.abs(stats.persistent) > LONE_STRIPE_ERRORS * stats.error + edge
    offsets = stats.shrunk * (is_striped | is_lone)
    if is_striped.any():
        # A median leaves a third of close stripes behind. What it left is small.
        rest = SectorStatistics.of(filters.high_pass(profiles - stats.persistent, sigma=3)).shrunk
        offsets += np.clip(rest, -usual, usual) * is_striped

    is_crack = features.has_tail(broad, detail, axis, limit)
    is_centred = features.has_mirror_image(stats, edge, axis, limit)
    offsets[is_crack | is_centred | features.is_intermittent(stats, limit)] = np.nan
    return offsets, np.where(is_crack, np.inf, edge + stats.error)


def find_wide_stripes(profiles: np.ndarray, axis: float, always: bool) -> np.ndarray:
    """The offsets of wide stripes, as from a blemished scintillator, found on binned columns."""
    columns = np.arange(profiles.shape[2])
    if len(columns) < MIN_COLUMNS_FOR_WIDE:
        return np.zeros(profiles.shape[1:], np.float32)
    taken = slice(BINNING // 2, None, BINNING)
    coarse = filters.correlate(profiles, np.full(BINNING, 1 / BINNING))[..., taken].copy()
    coarse_axis = (axis - taken.start) / BINNING
    wide, _ = find_stripes(coarse, coarse_axis, always)
    wide[np.abs(wide) < layer_amplitude(coarse, coarse_axis)] = 0
    # On the axis, a wide stripe may be a pore.
    wide[np.isnan(wide) | (np.abs(columns[taken] - axis) <= BINNING * WIDEST_STRIPE)] = 0
    return np.array([np.interp(columns, columns[taken], row) for row in wide])


def _narrow_detail(profiles: np.ndarray) -> np.ndarray:
    """The profiles minus their running median; detrended first, since slopes hide stripes."""
    detail = np.zeros_like(profiles)
    for _ in range(2):
        level = profiles - filters.gaussian(filters.median_of_nine(profiles - detail), sigma=2)
        detail = level - filters.median_of_nine(level)
    return detail


def _usual_stripe(stats: SectorStatistics, axis: float) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the size of the small stripes that nearly every column may have, and if it does.

    Both come from what differs across the axis, so the layers of a cable do not count.
    """
    axis = min(max(axis, 1), stats.median.shape[1] - 2)
    opposite = filters.mirrored(stats.median, axis)
    is_paired = ~np.isnan(opposite[0])
    odd, even = ((stats.median + sign * opposite)[:, is_paired] / math.sqrt(2) for sign in (-1, 1))
    usual = robust_sigma_of_rows(odd)
    above_noise = robust_sigma_of_rows(odd / stats.error[:, is_paired])
    by_chance = 1 + LONE_STRIPE_ERRORS / math.sqrt(is_paired.sum())
    return usual, (above_noise > by_chance) & (robust_sigma_of_rows(even) < 2 * usual)
