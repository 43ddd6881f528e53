"""Stripes in the sinograms, which would become rings.

A stripe stays at one column in every view. So does anything round that is centred on the axis,
but that shows on both sides of the axis, and a detector's fault does not. Whatever has a mirror
image is kept. Each row is treated on its own.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctfix.blocks.threads import in_threads, split, thread_count
from ctfix.blocks.workspace import Store, Workspace
from ctfix.geometry import Geometry

SECTORS = 12
MIN_VIEWS, MIN_COLUMNS = 2 * SECTORS, 32
WIDEST_STRIPE = 4


@dataclass(frozen=True)
class _Stripes:
    offsets: np.ndarray  # [row, column], to subtract
    is_erratic: np.ndarray  # [row, column], to interpolate


def remove_stripes(store: Store, geometry: Geometry, work: Workspace, always: bool) -> int:
    """Correct ``store`` in place, and return how many pixels of the detector that changed.

    Unless ``always``, only rows whose stripes stand out from their noise are touched.
    """
    views, rows, columns = store.shape
    if views < MIN_VIEWS or columns < MIN_COLUMNS:
        return 0
    sectors = np.array_split(np.argsort(geometry.angles_rad % (2 * np.pi)), SECTORS)

    def correct(part: slice) -> int:
        block = store[:, part]
        stripes = _find(block, sectors, geometry.axis_column, always)
        if not (changed := np.count_nonzero((stripes.offsets != 0) | stripes.is_erratic)):
            return 0
        block = block - stripes.offsets
        for row in np.flatnonzero(stripes.is_erratic.any(axis=1)):
            bad, good = (
                np.flatnonzero(stripes.is_erratic[row] == state) for state in (True, False)
            )
            place = np.interp(bad, good, np.arange(len(good)))
            before, after = (block[:, row, good[f(place).astype(int)]] for f in (np.floor, np.ceil))
            block[:, row, bad] = before + (after - before) * (place % 1)
        store[:, part] = block
        return int(changed)

    changed, row_bytes = 0, 4 * views * columns
    for span in work.spans("Removing rings", rows, 3 * row_bytes):
        count = span.stop - span.start
        pieces = split(count, min(-(-count // thread_count()), (16 << 20) // row_bytes))
        changed += sum(
            in_threads(correct, [slice(span.start + p.start, span.start + p.stop) for p in pieces])
        )
    return changed


def _find(block: np.ndarray, sectors: list[np.ndarray], axis: float, always: bool) -> _Stripes:
    means, jitters = [], []
    for views in sectors:
        part = block[views]
        means.append(part.mean(axis=0))
        jitters.append(np.std(np.diff(part[:: len(part) // 32 + 1], 2), axis=0))
    detail = _detail(np.stack(means))
    steady = np.median(detail, axis=0)
    # How well `steady` is known: the sample's own detail moves on from sector to sector.
    scatter = 1.48 * np.median(np.abs(detail - steady), axis=0)
    error = (
        1.25 * np.sqrt(_local_mean(scatter**2, 5) / SECTORS)
        + 1e-5 * np.abs(means).max(axis=(0, 2))[:, None]
    )
    strength = np.abs(steady)
    # Nearly every column may have a small stripe; this is their size.
    usual = 1.48 * np.median(strength, axis=1, keepdims=True)
    is_striped = np.median(strength / (error + 1e-30), axis=1, keepdims=True) > 1.1
    stands_out = strength > 6 * error

    opposite = _mirrored(ndimage.maximum_filter1d(strength, 5), axis)
    limit = 3 * usual + 3 * error
    is_real = (strength > limit) & (opposite > np.maximum(limit, 0.2 * strength))
    # With nothing opposite to compare, only a lone column is surely the detector's.
    beside = np.maximum(np.roll(strength, 2, axis=1), np.roll(strength, -2, axis=1))
    is_real |= np.isnan(opposite) & (strength > limit) & (beside > 0.15 * strength + limit)
    is_kept = ndimage.maximum_filter1d(is_real, 2 * WIDEST_STRIPE + 1)

    # Shrink towards zero where the estimate is mostly noise.
    trust = strength**2 / (strength**2 + error**2 + 1e-30)
    offsets = np.where(~is_kept & (stands_out | is_striped | always), steady * trust, 0)
    jitter = np.pad(np.median(jitters, axis=0), ((0, 0), (1, 1)), "edge")
    return _Stripes(offsets.astype(np.float32), _erratic(jitter, error, axis))


def _detail(profiles: np.ndarray) -> np.ndarray:
    """What is narrower than a few columns. A median alone would miss it on a slope."""
    window = 2 * WIDEST_STRIPE + 1
    trend = ndimage.gaussian_filter1d(_median(profiles, window), 2.0, mode="nearest")
    level = profiles - trend
    return level - _median(level, window)


def _erratic(jitter: np.ndarray, error: np.ndarray, axis: float) -> np.ndarray:
    """Columns that do not follow their neighbours from view to view: stuck, or not linear."""
    around = np.maximum(np.roll(jitter, 3, axis=1), np.roll(jitter, -3, axis=1))
    around = np.maximum(around, np.median(jitter, axis=1, keepdims=True))
    opposite = np.nan_to_num(_mirrored(ndimage.maximum_filter1d(jitter, 5), axis))
    is_peak = jitter > 0.75 * ndimage.maximum_filter1d(jitter, 3)
    return is_peak & (jitter > 3 * np.maximum(around, opposite)) & (jitter > 10 * error.min())


def _mirrored(values: np.ndarray, axis: float) -> np.ndarray:
    """Each column's counterpart across the axis; NaN if that is off the detector."""
    columns = round(2 * axis) - np.arange(values.shape[1])
    is_on = (columns >= 0) & (columns < values.shape[1])
    return np.where(is_on, values[:, columns * is_on], np.nan)


def _median(profiles: np.ndarray, window: int) -> np.ndarray:
    """Along the columns. SciPy's fast running median takes only one dimension."""
    half = window // 2
    padded = np.pad(profiles, ((0, 0), (0, 0), (half, half)), "reflect", reflect_type="odd")
    return ndimage.median_filter(padded.ravel(), window).reshape(padded.shape)[..., half:-half]


def _local_mean(values: np.ndarray, window: int) -> np.ndarray:
    return np.maximum(ndimage.uniform_filter1d(values, window), 0)
