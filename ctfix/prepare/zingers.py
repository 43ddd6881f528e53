"""Zingers a few pixels wide: the bright spots that stray gamma rays leave in single frames.

A spot is a zinger if it is far brighter than its surroundings, small (unlike a crack), and missing
from the views at the nearest angles (unlike a pore). Spots are rare, so they are sought in the
stored values on the CPU and set to NaN; flat-field correction then interpolates them.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.prepare.kernels import HOT_FACTOR, HOT_MARGIN, HOT_SIGMAS, f32
from ctfix.scan import Frames

WIDEST = 4  # pixels; a spot's surroundings are this far away, or twice as far
LARGEST_CLUSTER = 7  # pixels a side, for spots that touch
HALO = 2 * WIDEST  # rows that a decision depends on, either way
# Throughout, `row0` is the detector row at which a frame or a block starts, `places` holds each
# candidate's (view, row, column), and `index` says which frame of the block to look in.


class SpotReference(NamedTuple):
    """The levels by which stored values are turned into transmission, to judge a spot."""

    dark: np.ndarray
    gain: np.ndarray
    typical_dark: float
    typical_gain: float
    one_count: float  # in stored values
    air: float  # the transmission of the brightest part of the views
    across_rows: bool  # whether rows above and below show a spot's surroundings


def mask_zingers(frames: Frames, levels: SpotReference, angles_rad: np.ndarray) -> Frames:
    """Put NaN in place of zingers. The result does not depend on how the reads are split."""
    count, height, width = frames.shape
    if count < 3 or width <= 2 * HALO:
        return frames
    nearest, apart = _nearest_views(angles_rad)
    shifts = np.minimum(1 + np.ceil(apart * width / 2), width).astype(int)
    halo = HALO * levels.across_rows

    def read_around(views: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, int]:
        row0, stop = max(int(rows.min()) - halo, 0), min(int(rows.max()) + 1 + halo, height)
        return _compiled_type(frames.read(views, slice(row0, stop))), row0

    def read(views: np.ndarray, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(height)
        block = _compiled_type(frames.read(views, rows))
        places = _find_candidates(block, levels)
        if not len(places):
            return block
        wider, row0, index = block, start, places[:, 0].copy()
        places[:, 1] += start
        if halo and stop - start < height:  # judge them again, with all their surroundings
            chosen = np.unique(index)
            wider, row0 = read_around(views[chosen], places[:, 1])
            wanted, places = places[:, 1], _find_candidates(wider, levels)
            places[:, 1] += row0
            places = places[(places[:, 1] >= wanted.min()) & (places[:, 1] <= wanted.max())]
            index, places[:, 0] = places[:, 0].copy(), chosen[places[:, 0]]
        contrasts = _spot_contrasts(wider, row0, index, places, levels, 2)
        places, contrasts = places[contrasts[:, 0] > 0], contrasts[contrasts[:, 0] > 0]
        if not len(places):
            return block

        # Look for each spot in the two nearest views.
        spot_views = views[places[:, 0]]
        others, index = np.unique(nearest[spot_views].ravel(), return_inverse=True)
        beside, row0 = read_around(others, places[:, 1])
        sought = (index.reshape(-1, 2), places, contrasts[:, 0], shifts[spot_views])
        sightings = _count_sightings(beside, row0, *sought, levels)
        # A real spot shows in one of them; if it is brighter than air (phase contrast), in both.
        zingers = places[sightings < np.where(contrasts[:, 1] > HOT_FACTOR * levels.air, 2, 1)]
        if len(zingers):
            block = block.astype(np.float32, copy=False)
            block[zingers[:, 0], zingers[:, 1] - start, zingers[:, 2]] = np.nan
        return block

    return replace(frames, read=read)


def find_spots(image: np.ndarray, level: float, across_rows: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of small bright spots in one image, whose beam gives this ``level``."""
    block, ones = image[None].astype(np.float32), np.ones(image.shape, np.float32)
    levels = SpotReference(0 * ones, f32(level) * ones, 0.0, float(level), 0.0, 0.0, across_rows)
    places = _find_candidates(block, levels) if image.shape[1] > 2 * HALO else np.empty((0, 3), int)
    if len(places):
        contrasts = _spot_contrasts(block, 0, places[:, 0].copy(), places, levels, 1)
        places = places[contrasts[:, 0] > 0]
    return places[:, 1], places[:, 2]


def _nearest_views(angles_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each view, the two that are next to it in angle, and the farther one's distance."""
    order = np.argsort(angles_rad, kind="stable")
    padded = np.concatenate([order[2:3], order, order[-3:-2]])
    nearest = np.stack([padded[:-2], padded[2:]], axis=1)[np.argsort(order)]
    return nearest, np.abs(angles_rad[nearest] - angles_rad[:, None]).max(axis=1)


def _compiled_type(block: np.ndarray) -> np.ndarray:
    """Convert to one of the two types that the loops are compiled for."""
    return np.ascontiguousarray(block, np.uint16 if block.dtype == np.uint16 else np.float32)


def _find_candidates(block: np.ndarray, levels: SpotReference) -> np.ndarray:
    """The view, row and column of the pixels that stand out in the stored values."""
    margin = f32(HOT_MARGIN * levels.typical_gain - (HOT_FACTOR - 1) * levels.typical_dark)
    indices = _bright_pixels(block, margin, levels.across_rows)
    return np.stack(np.unravel_index(indices, block.shape), axis=1)


@compiled
def _bright_pixels(block: np.ndarray, margin: f32, across_rows: bool) -> np.ndarray:
    """The flat index of each pixel that is far brighter than its surroundings."""
    views, rows, columns = block.shape
    indices, padded = [0][:0], np.empty(columns + 2 * HALO, f32)
    for view in range(views):
        for row in range(rows):
            line = block[view, row]
            for column in range(columns):
                padded[column + HALO] = line[column]
            for beyond in range(HALO):  # past an end, the other side stands in
                padded[beyond] = line[min(beyond + HALO + WIDEST, columns - 1)]
                padded[-1 - beyond] = line[max(columns - 1 - beyond - HALO - WIDEST, 0)]
            has_any = False
            for column in range(columns):  # without a branch, so that it is vectorised
                has_any |= _stands_out(padded, column, margin)
            for column in range(columns if has_any else 0):
                if not _stands_out(padded, column, margin):
                    continue
                least = (padded[column + HALO] - margin) * f32(1 / HOT_FACTOR)
                # Most are gaps in the sample, which continue up or down as far as the block shows.
                is_gap = False
                for step in (-WIDEST, WIDEST):
                    if across_rows and 0 <= row + 2 * step < rows:
                        near = block[view, row + step, column]
                        far = block[view, row + 2 * step, column]
                        is_gap |= (near >= least) & (far >= least)
                if not is_gap:
                    indices.append((view * rows + row) * columns + column)
    return np.array(indices)


@compiled
def _stands_out(padded: np.ndarray, column: int, margin: f32) -> np.bool:
    """Whether a pixel is far above three of four pixels beside it; the fourth may be a zinger."""
    least = (padded[column + HALO] - margin) * f32(1 / HOT_FACTOR)
    far_left, left = padded[column] < least, padded[column + WIDEST] < least
    right, far_right = padded[column + HALO + WIDEST] < least, padded[column + 2 * HALO] < least
    return (far_left & left & (right | far_right)) | (far_right & right & (left | far_left))


@compiled
def _transmission(
    frame: np.ndarray, row0: int, row: int, column: int, levels: SpotReference
) -> float:
    """One pixel's transmission; NaN if it is dead or outside the rows that ``frame`` holds."""
    if not (0 <= row - row0 < frame.shape[0] and 0 <= column < frame.shape[1]):
        return np.nan
    return (frame[row - row0, column] - levels.dark[row, column]) / levels.gain[row, column]


@compiled
def _surroundings(
    frame: np.ndarray, row0: int, row: int, column: int, down: int, levels: SpotReference
) -> float:
    """The transmission on the brighter side: above or below if ``down`` is 1, else sideways."""
    brighter = np.nan
    for step in (-WIDEST, WIDEST):
        rows, columns = down * step, (1 - down) * step
        near = _transmission(frame, row0, row + rows, column + columns, levels)
        far = _transmission(frame, row0, row + 2 * rows, column + 2 * columns, levels)
        brighter = np.fmax(brighter, np.fmin(near, far))
    return np.maximum(brighter, 0.0)


@compiled
def _noise(transmission: float, levels: SpotReference) -> float:
    """How far photon noise may raise that transmission."""
    count = levels.one_count / levels.typical_gain
    return HOT_SIGMAS * math.sqrt(max(transmission, count) * count)


@compiled
def _spot_contrasts(
    block: np.ndarray,
    row0: int,
    index: np.ndarray,
    places: np.ndarray,
    levels: SpotReference,
    least_pixels: int,
) -> np.ndarray:
    """Each candidate's ratio to its surroundings, and its transmission; zeros if it is no spot."""
    contrasts = np.zeros((len(places), 2))
    cluster = np.empty((LARGEST_CLUSTER**2 + 1, 2), np.int64)
    for number, (_, row, column) in enumerate(places):
        frame = block[index[number]]
        value = _transmission(frame, row0, row, column, levels)
        base = _surroundings(frame, row0, row, column, 0, levels)
        if levels.across_rows:
            base = np.fmax(base, _surroundings(frame, row0, row, column, 1, levels))
        limit = HOT_FACTOR * base + HOT_MARGIN + _noise(base, levels)
        # In one row alone, a crack seen end-on is as narrow; but it cannot outshine air.
        if value > limit and (levels.across_rows or value > HOT_FACTOR * levels.air):
            cluster[0] = row, column
            if _cluster_size(frame, row0, cluster, (base + limit) / 2, levels) >= least_pixels:
                contrasts[number] = value / max(base, HOT_MARGIN), value
    return contrasts


@compiled
def _cluster_size(
    frame: np.ndarray, row0: int, cluster: np.ndarray, least: float, levels: SpotReference
) -> int:
    """Flood-fill from ``cluster[0]`` over pixels above ``least``. Their count, or 0 if too wide."""
    size, done, reach = 1, 0, int(levels.across_rows)
    top, left = bottom, right = cluster[0, 0], cluster[0, 1]
    while done < size:
        for row in range(cluster[done, 0] - reach, cluster[done, 0] + reach + 1):
            for column in range(cluster[done, 1] - 1, cluster[done, 1] + 2):
                is_new = _transmission(frame, row0, row, column, levels) > least
                for member in range(size if is_new else 0):
                    is_new &= cluster[member, 0] != row or cluster[member, 1] != column
                if is_new:
                    top, bottom = min(top, row), max(bottom, row)
                    left, right = min(left, column), max(right, column)
                    if max(bottom - top, right - left) >= LARGEST_CLUSTER:
                        return 0
                    cluster[size] = row, column
                    size += 1
        done += 1
    return size


@compiled
def _count_sightings(
    block: np.ndarray,
    row0: int,
    index: np.ndarray,
    places: np.ndarray,
    ratios: np.ndarray,
    shifts: np.ndarray,
    levels: SpotReference,
) -> np.ndarray:
    """How many of each spot's two neighbouring views show a trace of it within its ``shifts``.

    A hole that turns out of the beam smears along the row, so the trace is sought across rows.
    """
    sightings, down = np.zeros(len(places), np.int64), int(levels.across_rows)
    for number, (_, row, column) in enumerate(places):
        ratio = ratios[number] ** (1 / 3)
        for frame in (block[index[number, 0]], block[index[number, 1]]):
            for near in range(column - shifts[number], column + shifts[number] + 1):
                base = _surroundings(frame, row0, row, near, down, levels)
                value = _transmission(frame, row0, row, near, levels)
                if value > ratio * base + _noise(base, levels):
                    sightings[number] += 1
                    break
    return sightings
