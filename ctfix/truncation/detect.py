"""Whether a scan is truncated at all."""

from dataclasses import dataclass

import numpy as np

from ctfix.blocks.spans import spread
from ctfix.data import Projections

# Edge values as shares of the scan's peak.
NOTICEABLE_EDGE = 0.02
_BEYOND_DRIFT = 0.08  # a steady edge below this is a flat field's error rather than the sample


@dataclass(frozen=True)
class Cut:
    peak: float  # the scan's highest line integral, noise aside
    views_share: float  # of the views in which the sample leaves the detector, in the worst row


def find_cut(projections: Projections) -> Cut | None:
    geometry = projections.geometry
    left, right = geometry.reach_columns
    sides = [slice(0, 3), slice(-3, None)]
    if geometry.is_offset_detector:  # its short side is meant to cut through the sample
        sides = [sides[right > left]]
    edges, peaks = [], []
    for row in spread(geometry.rows, 128):
        sinogram = projections.data[:, row : row + 1][:, 0]
        edges.append([_in_runs(sinogram[:, side].mean(1)) for side in sides])
        peaks.append(np.percentile(sinogram[:: max(1, geometry.views // 24), ::3], 99))
    peak = float(max(peaks))
    if peak <= 0:
        return None
    level = np.array(edges) / peak
    air = np.minimum(level.min(2, keepdims=True), _BEYOND_DRIFT - NOTICEABLE_EDGE).clip(0)
    # In a faint scan, noise alone can reach the threshold.
    noise = np.median(np.abs(np.diff(level, 2))) if level.shape[2] > 2 else 0.0
    cut = (level - air > max(NOTICEABLE_EDGE, 6 * noise)).any(1)
    return Cut(peak, float(cut.mean(1).max())) if cut.any() else None


def _in_runs(values: np.ndarray) -> np.ndarray:
    """Means over runs of neighbouring views, about 90 in all."""
    run = max(1, len(values) // 90)
    return values[: len(values) // run * run].reshape(-1, run).mean(1)
