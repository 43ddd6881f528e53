"""Zingers a few pixels wide: the bright spots that stray gamma rays leave in single frames.

A spot is a zinger if it is far brighter than its surroundings, small, and missing from the views
at the nearest angles. A pore fails the last test, and a crack the second. Spots are rare, so they
are sought in the stored values on the CPU, and every device then fills the same gaps.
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


class SpotReference(NamedTuple):
    """What stored values are compared with."""

    dark: np.ndarray
    gain: np.ndarray
    typical_dark: float
    typical_gain: float
    one_count: float  # in stored values
    air: float  # the transmission of the brightest part of the views
    across_rows: bool  # whether rows above and below show a spot's surroundings


def mask_zingers(frames: Frames, exposure: SpotReference, angles_rad: np.ndarray) -> Frames:
    """The frames with NaN in place of zingers, whichever rows and views are read together."""
    count, height, width = frames.shape
    if count < 3 or width <= 2 * HALO:
        return frames
    nearest, apart = _nearest_views(angles_rad)
    shifts = np.minimum(1 + np.ceil(apart * width / 2), width).astype(int)
    halo = HALO * exposure.across_rows

    def around(views: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, int]:
        first, stop = max(int(rows.min()) - halo, 0), min(int(rows.max()) + 1 + halo, height)
        return _native(frames.read(views, slice(first, stop))), first

    def read(views: np.ndarray, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(height)
        block = _native(frames.read(views, rows))
        places = _suspects(block, exposure)
        if not len(places):
            return block
        wider, first, index = block, start, places[:, 0].copy()
        places[:, 1] += start
        if halo and stop - start < height:  # judge them again, with all their surroundings
            chosen = np.unique(index)
            wider, first = around(views[chosen], places[:, 1])
            wanted, places = places[:, 1], _suspects(wider, exposure)
            places[:, 1] += first
            places = places[(places[:, 1] >= wanted.min()) & (places[:, 1] <= wanted.max())]
            index, places[:, 0] = places[:, 0].copy(), chosen[places[:, 0]]
        contrasts = _spot_contrasts(wider, first, index, places, exposure, 2)
        places, contrasts = places[contrasts[:, 0] > 0], contrasts[contrasts[:, 0] > 0]
        if not len(places):
            return block

        own = views[places[:, 0]]
        others, index = np.unique(nearest[own].ravel(), return_inverse=True)
        beside, first = around(others, places[:, 1])
        sought = (index.reshape(-1, 2), places, contrasts[:, 0], shifts[own])
        sightings = _sightings(beside, first, *sought, exposure)
        # Only phase contrast outshines air, and that lasts. A hole seen end-on may not last long.
        zingers = places[sightings < np.where(contrasts[:, 1] > HOT_FACTOR * exposure.air, 2, 1)]
        if len(zingers):
            block = block.astype(np.float32, copy=False)
            block[zingers[:, 0], zingers[:, 1] - start, zingers[:, 2]] = np.nan
        return block

    return replace(frames, read=read)


def spots_in(image: np.ndarray, level: float, across_rows: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of small bright spots in one image, whose beam gives this ``level``."""
    block, ones = image[None].astype(np.float32), np.ones(image.shape, np.float32)
    exposure = SpotReference(0 * ones, f32(level) * ones, 0.0, float(level), 0.0, 0.0, across_rows)
    places = _suspects(block, exposure) if image.shape[1] > 2 * HALO else np.empty((0, 3), int)
    if len(places):
        contrasts = _spot_contrasts(block, 0, places[:, 0].copy(), places, exposure, 1)
        places = places[contrasts[:, 0] > 0]
    return places[:, 1], places[:, 2]


def _nearest_views(angles_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each view, the two that are next to it in angle, and the farther one's distance."""
    order = np.argsort(angles_rad, kind="stable")
    padded = np.concatenate([order[2:3], order, order[-3:-2]])
    nearest = np.stack([padded[:-2], padded[2:]], axis=1)[np.argsort(order)]
    return nearest, np.abs(angles_rad[nearest] - angles_rad[:, None]).max(axis=1)


def _native(block: np.ndarray) -> np.ndarray:
    """In one of the two types that the loops are compiled for."""
    return np.ascontiguousarray(block, np.uint16 if block.dtype == np.uint16 else np.float32)


def _suspects(block: np.ndarray, exposure: SpotReference) -> np.ndarray:
    """The view, row and column of the pixels that stand out in the stored values."""
    margin = f32(HOT_MARGIN * exposure.typical_gain - (HOT_FACTOR - 1) * exposure.typical_dark)
    found = _bright_pixels(block, margin, exposure.across_rows)
    return np.stack(np.unravel_index(found, block.shape), axis=1)


@compiled
def _bright_pixels(block: np.ndarray, margin: f32, across_rows: bool) -> np.ndarray:
    """The flat index of each pixel that is far brighter than its surroundings."""
    views, rows, columns = block.shape
    found, padded = [0][:0], np.empty(columns + 2 * HALO, f32)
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
                # Most are gaps that run on up or down. What this block cannot show stays suspect.
                is_gap = False
                for step in (-WIDEST, WIDEST):
                    if across_rows and 0 <= row + 2 * step < rows:
                        near, far = (
                            block[view, row + step, column],
                            block[view, row + 2 * step, column],
                        )
                        is_gap |= (near >= least) & (far >= least)
                if not is_gap:
                    found.append((view * rows + row) * columns + column)
    return np.array(found)


@compiled
def _stands_out(padded: np.ndarray, column: int, margin: f32) -> np.bool:
    """Above three of four pixels beside it: the fourth may be a zinger too."""
    least = (padded[column + HALO] - margin) * f32(1 / HOT_FACTOR)
    far_left, left = padded[column] < least, padded[column + WIDEST] < least
    right, far_right = padded[column + HALO + WIDEST] < least, padded[column + 2 * HALO] < least
    return (far_left & left & (right | far_right)) | (far_right & right & (left | far_left))


@compiled
def _transmission(
    frame: np.ndarray, first: int, row: int, column: int, light: SpotReference
) -> float:
    """NaN off the detector and at dead pixels. The ``frame`` starts at row ``first``."""
    if not (0 <= row - first < frame.shape[0] and 0 <= column < frame.shape[1]):
        return np.nan
    return (frame[row - first, column] - light.dark[row, column]) / light.gain[row, column]


@compiled
def _surroundings(
    frame: np.ndarray, first: int, row: int, column: int, down: int, light: SpotReference
) -> float:
    """The brighter of the two sides: above and below if ``down`` is 1, else left and right."""
    brighter = np.nan
    for step in (-WIDEST, WIDEST):
        rows, columns = down * step, (1 - down) * step
        near = _transmission(frame, first, row + rows, column + columns, light)
        far = _transmission(frame, first, row + 2 * rows, column + 2 * columns, light)
        brighter = np.fmax(brighter, np.fmin(near, far))
    return np.maximum(brighter, 0.0)


@compiled
def _noise(transmission: float, light: SpotReference) -> float:
    count = light.one_count / light.typical_gain
    return HOT_SIGMAS * math.sqrt(max(transmission, count) * count)


@compiled
def _spot_contrasts(
    block: np.ndarray,
    first: int,
    index: np.ndarray,
    places: np.ndarray,
    light: SpotReference,
    least_pixels: int,
) -> np.ndarray:
    """Each pixel's ratio to its surroundings, and its transmission; zeros outside spots."""
    contrasts = np.zeros((len(places), 2))
    cluster = np.empty((LARGEST_CLUSTER**2 + 1, 2), np.int64)
    for number, (_, row, column) in enumerate(places):
        frame = block[index[number]]
        value = _transmission(frame, first, row, column, light)
        base = _surroundings(frame, first, row, column, 0, light)
        if light.across_rows:
            base = np.fmax(base, _surroundings(frame, first, row, column, 1, light))
        limit = HOT_FACTOR * base + HOT_MARGIN + _noise(base, light)
        # In one row alone, a crack seen end-on is as narrow; but it cannot outshine air.
        if value > limit and (light.across_rows or value > HOT_FACTOR * light.air):
            cluster[0] = row, column
            if _cluster_size(frame, first, cluster, (base + limit) / 2, light) >= least_pixels:
                contrasts[number] = value / max(base, HOT_MARGIN), value
    return contrasts


@compiled
def _cluster_size(
    frame: np.ndarray, first: int, cluster: np.ndarray, least: float, light: SpotReference
) -> int:
    """How many pixels above ``least`` connect to the first of ``cluster``; 0 if they reach far."""
    size, done, reach = 1, 0, int(light.across_rows)
    top, left = bottom, right = cluster[0, 0], cluster[0, 1]
    while done < size:
        for row in range(cluster[done, 0] - reach, cluster[done, 0] + reach + 1):
            for column in range(cluster[done, 1] - 1, cluster[done, 1] + 2):
                is_new = _transmission(frame, first, row, column, light) > least
                for known in range(size if is_new else 0):
                    is_new &= cluster[known, 0] != row or cluster[known, 1] != column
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
def _sightings(
    block: np.ndarray,
    first: int,
    index: np.ndarray,
    places: np.ndarray,
    ratios: np.ndarray,
    shifts: np.ndarray,
    light: SpotReference,
) -> np.ndarray:
    """How many of each spot's two neighbouring views show a trace of it within its ``shifts``.

    A hole that turns out of the beam smears along the row, so the trace is sought across rows.
    """
    sightings, down = np.zeros(len(places), np.int64), int(light.across_rows)
    for number, (_, row, column) in enumerate(places):
        ratio = ratios[number] ** (1 / 3)
        for frame in (block[index[number, 0]], block[index[number, 1]]):
            for near in range(column - shifts[number], column + shifts[number] + 1):
                base = _surroundings(frame, first, row, near, down, light)
                if _transmission(frame, first, row, near, light) > ratio * base + _noise(
                    base, light
                ):
                    sightings[number] += 1
                    break
    return sightings
