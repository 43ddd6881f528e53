"""Stripes in the sinograms, which would become rings.

A stripe stays at one column in every view. So does anything round that is centred on the axis,
but that shows on both sides of the axis, and a detector's fault does not. Whatever has a mirror
image is kept. Each row is treated on its own.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctfix.blocks.threads import in_threads, thread_count
from ctfix.blocks.workspace import Store, Workspace
from ctfix.geometry import Geometry
from ctfix.prepare.kernels import fill_gaps
from ctfix.prepare.passes import pieces_of, spread

SECTORS = 12
MIN_VIEWS, MIN_COLUMNS = 2 * SECTORS, 32
PIECE_BYTES = 16 << 20
WIDEST_STRIPE = 4
COARSE, MIN_COLUMNS_FOR_BANDS = 5, 400
# Responds to a step between three columns to the left and to the right, but not to a slope.
_STEP = (0.5, *(0,) * 5, -1.5, *(0,) * 5, 1.5, *(0,) * 5, -0.5)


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
        stripes = _find(block, sectors, geometry, always)
        if not (changed := np.count_nonzero((stripes.offsets != 0) | stripes.is_erratic)):
            return 0
        block = np.subtract(block, stripes.offsets, order="C")
        if stripes.is_erratic.any():
            block[:, stripes.is_erratic] = np.nan
            fill_gaps(block.reshape(-1, columns), 0)
        store[:, part] = block
        return int(changed)

    changed, row_bytes = 0, 4 * views * columns
    for span in work.spans("Removing rings", rows, 3 * row_bytes):
        step = min(math.ceil((span.stop - span.start) / thread_count()), PIECE_BYTES // row_bytes)
        changed += sum(in_threads(correct, pieces_of(span, step)))
    return changed


def _find(
    block: np.ndarray, sectors: list[np.ndarray], geometry: Geometry, always: bool
) -> _Stripes:
    axis = geometry.axis_column
    profiles = np.stack([block[views].mean(axis=0) for views in sectors])
    offsets, floor = _offsets(profiles, axis, always)
    columns = np.arange(block.shape[2])
    if len(columns) >= MIN_COLUMNS_FOR_BANDS:
        # Wide stripes, as from a blemished scintillator, are narrow ones on coarser columns.
        first = (COARSE - 1) // 2
        smooth = ndimage.uniform_filter1d(profiles - offsets, COARSE, mode="nearest")
        bands, _ = _offsets(smooth[..., first::COARSE], (axis - first) / COARSE, always)
        offsets += [np.interp(columns, columns[first::COARSE], band) for band in bands]
    return _Stripes(offsets, _erratic(block, sectors, geometry, floor))


def _offsets(profiles: np.ndarray, axis: float, always: bool) -> tuple[np.ndarray, np.ndarray]:
    """From ``[sector, row, column]``: the stripes, and the jitter that the sample explains."""
    detail = _detail(profiles)
    steady, error = _steady_part(detail)
    error += 1e-4 * np.abs(profiles).max(axis=(0, 2))[:, None] + 1e-12
    strength = np.abs(steady)
    usual, is_striped = _usual_stripe(steady, error, axis)
    is_striped |= always
    limit = 3 * (usual + error)

    # With nothing opposite to compare, what is real shows by an edge or by having company.
    bend = np.median(np.abs(_curvature(profiles - detail)), axis=0)
    edge = ndimage.maximum_filter1d(bend, 7)
    company = np.maximum.reduce([np.roll(strength, n, axis=1) for n in (-5, -4, -3, 3, 4, 5)])
    echo = np.where(steady > 0, _opposite(steady, axis), _opposite(-steady, axis))
    echo = np.where(np.isnan(echo), np.maximum(3 * edge, company), echo)
    is_real = (strength > limit) & (echo > np.maximum(0.5 * limit, 0.15 * strength))
    # What lies on the axis, or just beside it, is its own mirror image.
    is_central = np.abs(np.arange(steady.shape[1]) - axis) <= WIDEST_STRIPE - 1
    broad = np.abs(ndimage.uniform_filter1d(steady, 3))
    is_real |= is_central & (broad > 0.5 * limit)
    is_ring = ndimage.maximum_filter1d(_has_tail(profiles, detail, axis, limit), 7)
    is_free = ~(ndimage.maximum_filter1d(is_real, 7) | is_ring)

    # A crack that follows the sample's curve stays at one column too, but not in every view.
    weakest = np.sort(detail * np.sign(steady), axis=0)[1]
    is_lasting = (weakest > 0.25 * strength) | always
    is_lone = is_lasting & (strength > 4.5 * error + edge)
    offsets = _trusted(steady, error) * (is_free & (is_striped | is_lone))
    offsets = np.where(is_lasting, offsets, np.clip(offsets, -usual, usual))
    if is_striped.any():
        # A median leaves a third of close stripes behind. What it left is small, and not real.
        rest = _trusted(*_steady_part(_above_trend(profiles - steady)))
        offsets += np.clip(rest, -usual, usual) * (is_free & is_striped)
    return offsets.astype(np.float32), np.where(is_ring, np.inf, edge + error)


def _has_tail(
    profiles: np.ndarray, detail: np.ndarray, axis: float, limit: np.ndarray
) -> np.ndarray:
    """Rays just inside a real ring or arc still cross it, so its peak trails towards the axis."""
    step = ndimage.correlate1d(profiles - detail, _STEP, mode="nearest")
    step *= np.sign(axis - np.arange(profiles.shape[2]))
    peak, tail, both = (np.mean(x, axis=0) for x in (detail**2, step**2, detail * step))
    is_strong = peak > np.maximum(limit**2, ndimage.maximum_filter1d(peak, 7) / 2)
    is_strong &= tail > limit**2 / 2
    return is_strong & (both > np.maximum(0.3 * peak, 0.85 * np.sqrt(peak * tail)))


def _usual_stripe(
    steady: np.ndarray, error: np.ndarray, axis: float
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the size of the small stripes that nearly every column may have, and if it does.

    Both come from what differs across the axis, so the layers of a cable do not count.
    """
    columns = np.arange(steady.shape[1])
    paired = columns[np.abs(columns - axis) <= max(min(axis, columns[-1] - axis), 1)]
    mirrored = [ndimage.map_coordinates(row, [2 * axis - paired], mode="nearest") for row in steady]
    odd, even = (np.abs(steady[:, paired] + sign * np.array(mirrored)) / 1.4 for sign in (-1, 1))
    usual, alike = (1.48 * np.median(part, axis=1, keepdims=True) for part in (odd, even))
    above_noise = np.median(odd / error[:, paired], axis=1, keepdims=True)
    return usual, (above_noise > 0.7 + 3 / math.sqrt(len(paired))) & (alike < 2 * usual)


def _erratic(
    block: np.ndarray, sectors: list[np.ndarray], geometry: Geometry, floor: np.ndarray
) -> np.ndarray:
    """Columns that do not follow their neighbours from view to view: stuck, or not linear."""
    bends = _curvature(block[np.stack([views[spread(len(sectors[-1]), 16)] for views in sectors])])
    jitters = np.abs(bends - np.median(bends.mean(axis=1), axis=0)).mean(axis=1)
    beside = np.maximum.reduce([np.roll(jitters, shift, axis=2) for shift in (-4, -3, 3, 4)])
    ranked, apart = np.sort(jitters, axis=0), np.count_nonzero(jitters > 3 * beside, axis=0)

    def is_erratic(count: int, unmirrored: float) -> np.ndarray:
        jitter = ranked[-count]
        echo = np.nan_to_num(_opposite(jitter, geometry.axis_column), nan=unmirrored)
        is_peak = jitter > 0.75 * ndimage.maximum_filter1d(jitter, 3)
        return (apart >= count) & is_peak & (jitter > 3 * np.maximum(echo, floor))

    # In a full turn all that is real comes by the mirror image too, so a brief fault is plain.
    return is_erratic(SECTORS // 2, 0) | (geometry.is_full_turn and is_erratic(2, np.inf))


def _steady_part(details: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What all sectors share, and its uncertainty: the sample's own detail moves on."""
    steady = np.median(details, axis=0)
    scatter = np.sort(np.abs(details - steady), axis=0)[-3]
    pooled = np.sqrt(np.maximum(ndimage.uniform_filter1d(scatter**2, 3), 0))
    return steady, 1.1 * np.maximum(pooled, 0.8 * scatter) / math.sqrt(SECTORS)


def _trusted(estimate: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Shrunk towards zero where it is mostly noise."""
    return estimate**3 / (estimate**2 + error**2 + 1e-30)


def _detail(profiles: np.ndarray) -> np.ndarray:
    """What is narrower than a few columns. A median alone would miss it on a slope."""
    window, detail = 2 * WIDEST_STRIPE + 1, np.zeros_like(profiles)
    for _ in range(2):
        trend = ndimage.gaussian_filter1d(_median(profiles - detail, window), 2.0, mode="nearest")
        level = profiles - trend
        detail = level - _median(level, window)
    return detail


def _above_trend(profiles: np.ndarray) -> np.ndarray:
    """Smoothing twice takes out curvature as well as slope."""
    for _ in range(2):
        profiles = profiles - ndimage.gaussian_filter1d(profiles, 3.0, mode="nearest")
    return profiles


def _curvature(values: np.ndarray) -> np.ndarray:
    return ndimage.correlate1d(values, [1, -2, 1], mode="nearest")


def _opposite(values: np.ndarray, axis: float) -> np.ndarray:
    """The largest value around each column's mirror image; NaN if that is off the detector."""
    columns = round(2 * axis) - np.arange(values.shape[1])
    is_on = (columns >= 0) & (columns < values.shape[1])
    return np.where(is_on, ndimage.maximum_filter1d(values, 5)[:, columns * is_on], np.nan)


def _median(profiles: np.ndarray, window: int) -> np.ndarray:
    """Along the columns. SciPy's fast running median takes only one dimension."""
    half = window // 2
    padded = np.pad(profiles, ((0, 0), (0, 0), (half, half)), "reflect", reflect_type="odd")
    return ndimage.median_filter(padded.ravel(), window).reshape(padded.shape)[..., half:-half]
