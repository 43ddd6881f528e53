"""Whether a scan is truncated, from its line integrals at the detector's side edges."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctfix.compute.spans import spread
from ctfix.data import Projections
from ctfix.margins import bin_columns, bin_to_cells, fit_margins
from ctfix.noise import robust_sigma

# Edge values as shares of the scan's peak.
NOTICEABLE_EDGE = 0.02
_LEVEL_EDGE = 0.06  # up to this, a level margin that never changes is a flat field's error


@dataclass(frozen=True)
class Cut:
    """How a sample's shadow leaves the detector."""

    peak: float  # the scan's highest line integral, noise aside
    views_share: float  # of the views in which the sample leaves the detector, in the worst row
    is_clear: bool = True  # False if air under a wrong flat field would look the same


def find_cut(projections: Projections) -> Cut | None:
    """How the sample leaves the detector; None unless it clearly does."""
    cut = find_possible_cut(projections)
    return cut if cut and cut.is_clear else None


def find_possible_cut(projections: Projections) -> Cut | None:
    """How the sample may leave the detector; None if the side edges read as air in every view."""
    geometry = projections.geometry
    left, right = geometry.reach_columns
    # An offset detector's short side is meant to cut through the sample.
    sides = [int(right > left)] if geometry.is_offset_detector else [0, 1]
    by_angle, run = np.argsort(geometry.angles_rad), max(1, geometry.views // 90)
    sampled_views = by_angle[spread(geometry.views, 24)]
    edges, peaks, profiles = [], [], []
    for row in spread(geometry.rows, 128):
        sinogram = projections.data[:, row : row + 1][:, 0]
        outermost = sinogram[:, :3], sinogram[:, -3:]
        edges.append([bin_columns(outermost[side].mean(1)[by_angle], run) for side in sides])
        sample = sinogram[sampled_views]
        peaks.append(np.percentile(sample[:, ::3], 99))
        profiles.append(sample.mean(0))
    peak, edge = float(max(peaks)), np.array(edges)  # [row, side, run of views]
    if peak <= 0:
        return None

    is_zero_known = math.isfinite(projections.air_error)
    least_edge = max(NOTICEABLE_EDGE * peak, projections.air_error if is_zero_known else 0)
    margins = fit_margins(bin_to_cells(np.array(profiles))[None], peak)
    is_level = ~margins.slope.is_too_steep(glares=1)[0][:, sides]
    noise = robust_sigma(np.diff(edge, 2)) / math.sqrt(6)
    is_cut, varies = np.zeros(edge.shape, bool), False
    for runs in (1, 7):  # a faint cut shows only in the mean of many views
        smooth = ndimage.uniform_filter1d(edge, runs, axis=2)
        lowest, limit = smooth.min(2, keepdims=True), max(least_edge, 8 * noise / math.sqrt(runs))
        is_cut |= smooth - is_level[..., None] * lowest.clip(0, _LEVEL_EDGE * peak) > limit
        varies |= bool(np.any(smooth - lowest > limit))
        if not is_zero_known:
            is_cut |= smooth - lowest > limit
    if not is_cut.any():
        return None
    return Cut(peak, float(is_cut.any(1).mean(1).max()), is_zero_known or varies)
