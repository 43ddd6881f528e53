"""The compiled kernel for circular scans: backprojection, Joseph's projection and their adjoints.

Arrays are lines along z, ``[y, x, slice]`` or ``[view, column, row]``, with spare zero lines after
the last of both outer axes. Each line of *sums* gathers a list of *taps*: one per view for a voxel,
or one per plane of voxels for a ray. A tap interpolates between two lines of the *source*.
"""

import math
from functools import partial
from typing import NamedTuple

import numba
import numpy as np

from ctfix.compute.jit import compiled
from ctfix.operators.cpu.simd import (
    FAR,
    FRACTION_BITS,
    LANES,
    NEAR,
    ONE,
    START,
    STEP,
    add_taps,
    new_table,
)
from ctfix.operators.kernel_geometry import KernelGeometry

f32 = np.float32
unsigned = np.uint64  # unsigned indices let a loop be vectorised
# Fast mathematics without approximate division, which only the vectorised part of a loop would use.
_EXACT_DIVISION = {"nnan", "ninf", "nsz", "contract", "reassoc"}
BAND = 4  # lines side by side are done together, since they read much the same
inlined = numba.njit(inline="always")


class Resampling(NamedTuple):
    """Sum ``z`` reads a source line at ``source_level + step * (z - sums_level)``.

    Without steps, as in fan and parallel beam, it reads the line at ``z``.
    """

    sums_level: float = 0.0
    source_level: float = 0.0
    least_step: float = 0.0
    largest_step: float = 0.0


class Taps(NamedTuple):
    weights: np.ndarray  # [NEAR or FAR line, tap]
    places: np.ndarray  # [START or STEP, tap], in the flattened source
    steps: np.ndarray  # along z, before they are made fixed-point numbers
    strides: tuple[int, int]  # of the source


@inlined
def _set_tap(taps: Taps, tap: int, position: f32, count: int, weight: f32) -> np.int32:
    """Set a tap to interpolate at ``position`` among ``count`` lines; return its first."""
    line = min(max(np.floor(position), f32(0)), f32(count - 1))
    taps.weights[NEAR, tap] = weight * max(f32(1) - abs(position - line), f32(0))
    taps.weights[FAR, tap] = weight * max(f32(1) - abs(position - line - f32(1)), f32(0))
    return np.int32(line)


@inlined
def _voxel_taps(
    taps: Taps,
    scan: KernelGeometry,
    cos_sin: np.ndarray,
    row: int,
    column: int,
    first: int,
    count: int,
) -> tuple[int, int]:
    """Set a voxel's taps, one per view. Returns their count and the stride between lines."""
    half = f32(scan.size - 1) / f32(2)
    x, y = f32(column) - half, half - f32(row)
    for tap in range(count):
        cos, sin = cos_sin[0, unsigned(first + tap)], cos_sin[1, unsigned(first + tap)]
        scale = f32(1) / (f32(1) + f32(scan.divergence) * (y * cos - x * sin))
        projected = f32(scan.axis_column) + f32(scan.columns_per_voxel) * scale * (
            x * cos + y * sin
        )
        line = _set_tap(taps, tap, projected, scan.columns, scale * scale)
        taps.places[START, tap] = (first + tap) * taps.strides[0] + line * taps.strides[1]
        taps.steps[tap] = f32(scan.rows_per_slice) * scale
    return count, taps.strides[1]


@inlined
def _ray_taps(
    taps: Taps,
    scan: KernelGeometry,
    cos_sin: np.ndarray,
    view: int,
    column: int,
    first: int,
    count: int,
    occupied: np.ndarray,
) -> tuple[int, int]:
    """Set a ray's taps, one per plane of voxels that it crosses. Returns as `_voxel_taps` does.

    There are none if it misses the ``occupied`` range of these planes, as rows or as columns.
    """
    cos, sin, half = cos_sin[0, view], cos_sin[1, view], (scan.size - 1) / 2
    along = (column - scan.axis_column) / scan.columns_per_voxel
    tan_fan = along * scan.divergence
    # Where the ray passes the axis and where it heads, along the row and column indices.
    major, minor = half - along * sin, half + along * cos
    ahead, aside = -cos - tan_fan * sin, tan_fan * cos - sin
    major_stride, minor_stride = taps.strides
    start, stop = occupied[0, 0], occupied[0, 1]
    if abs(aside) > abs(ahead):
        major, minor, ahead, aside = minor, major, aside, ahead
        minor_stride, major_stride = taps.strides
        start, stop = occupied[1, 0], occupied[1, 1]
    slope, widening = aside / ahead, scan.divergence / ahead
    # Planes count from the middle one, so that each rounds alike whichever list it is in.
    middle = scan.size // 2
    crossing, distance = minor + slope * (middle - major), f32(1 + widening * (middle - major))
    entry = crossing + slope * (first - middle)
    leaving = entry + slope * count
    if max(entry, leaving) <= start - 1 or min(entry, leaving) >= stop:
        count = 0
    length = f32(scan.voxel_mm * math.sqrt(1 + slope * slope))
    for tap in range(count):
        plane = f32(np.int32(first - middle + tap))
        step = (distance + f32(widening) * plane) * f32(1 / scan.rows_per_slice)
        weight = length if step > 0 else f32(0)  # nothing behind the source is crossed
        line = _set_tap(taps, tap, f32(crossing) + f32(slope) * plane, scan.size, weight)
        taps.places[START, tap] = (first + tap) * major_stride + line * minor_stride
        taps.steps[tap] = step
    return count, minor_stride


@inlined
def _fix_positions(taps: Taps, count: int, resampling: Resampling) -> int:
    """Turn the taps' starts and steps into fixed-point numbers, within what the lines cover.

    Returns how many samples, with the values below them, one vector of any of the lines holds.
    """
    longest = 1
    source_level = math.floor(resampling.source_level * ONE + 0.5)
    whole, fraction = divmod(np.int64(math.floor(resampling.sums_level * 4096 + 0.5)), 4096)
    for tap in range(count):
        step = min(max(taps.steps[tap], f32(resampling.least_step)), f32(resampling.largest_step))
        fixed = taps.places[STEP, tap] = np.int64(step * f32(ONE))
        start = taps.places[START, tap] * ONE + source_level
        taps.places[START, tap] = start - fixed * whole - (fixed * fraction >> 12)
        longest = max(longest, int(fixed))
    return min((LANES - 2) * ONE // longest + 1, LANES)


@inlined
def _sum_taps(taps: Taps, count: int, apart: int, source: np.ndarray) -> f32:
    """`add_taps` for lines of one element."""
    total = f32(0)
    for tap in range(count):
        start = taps.places[START, tap]
        total += taps.weights[NEAR, tap] * source[unsigned(start)]
        total += taps.weights[FAR, tap] * source[unsigned(start + apart)]
    return total


@inlined
def _scatter_taps(
    taps: Taps, count: int, apart: int, source: np.ndarray, line: np.ndarray, is_resampled: bool
) -> None:
    """The transpose of `add_taps`: add ``line`` to the source through each tap."""
    for tap, side in np.ndindex(count, 2):
        start, weight = taps.places[START, tap], taps.weights[side, tap]
        if not is_resampled:
            for z in range(len(line)):
                source[unsigned(start + side * apart + z)] += weight * line[z]
        elif weight:
            for z in range(len(line)):
                position = start + taps.places[STEP, tap] * z
                at, value = (position >> FRACTION_BITS) + side * apart, weight * line[z]
                below = value * f32(position & (ONE - 1)) * f32(1 / ONE)
                source[unsigned(at)] += value - below
                source[unsigned(at + 1)] += below


@partial(compiled, fastmath=_EXACT_DIVISION, _nrt=False)  # no reference counts in the loops
def sweep(
    sums: np.ndarray,
    depth: int,
    lines: np.ndarray,
    scan: KernelGeometry,
    cos_sin: np.ndarray,
    field_limit: int,
    occupied: np.ndarray,
    resampling: Resampling,
    taps_at_once: int,
    projecting: bool,
    transposed: bool,
    tile: tuple[int, int, int, int, int, int],
) -> None:
    """Add a range of taps to a tile of ``sums`` or, if ``transposed``, scatter it to ``lines``."""
    top, bottom, left, right, first_tap, total = tile
    source = lines.reshape(-1)
    weights, places, steps = new_table(f32), new_table(np.int64), new_table(f32)[0]
    taps = Taps(weights, places, steps, (lines.shape[1] * lines.shape[2], lines.shape[2]))
    for first in range(first_tap, total, taps_at_once):
        most, ranges = (
            min(taps_at_once, total - first),
            occupied[first // taps_at_once * projecting],
        )
        for band, j, down in np.ndindex(-((top - bottom) // BAND), right - left, BAND):
            i, j = top + band * BAND + down, left + j
            if i >= bottom:
                continue
            if projecting:
                count, apart = _ray_taps(taps, scan, cos_sin, i, j, first, most, ranges)
            elif (2 * i + 1 - scan.size) ** 2 + (2 * j + 1 - scan.size) ** 2 <= field_limit:
                count, apart = _voxel_taps(taps, scan, cos_sin, i, j, first, most)
            else:
                count = apart = 0
            if not count:
                continue
            samples = _fix_positions(taps, count, resampling) if resampling.largest_step else 0
            if transposed:
                _scatter_taps(taps, count, apart, source, sums[i, j, :depth], samples > 0)
            elif sums.shape[2] == 1:
                sums[i, j, 0] += _sum_taps(taps, count, apart, source)
            else:
                at = (i * sums.shape[1] + j) * sums.shape[2]
                add_taps(sums, at, depth, source, apart, weights, places, count, samples)


@compiled
def to_slices(
    sums: np.ndarray, first: int, field_limits: np.ndarray, out: np.ndarray, rows: tuple[int, int]
) -> None:
    """Fill ``rows`` of ``out[slice, y, x]`` from ``sums[y, x, first:]``; 0 outside the field."""
    size = out.shape[2]
    for row in range(*rows):
        for left in range(0, size, 64):  # so that the lines stay in the cache
            count = min(64, size - left)
            for z in range(len(out)):
                source, target = sums[row, left:, first + z], out[z, row, left:]
                for step in range(count):
                    target[step] = source[step]
        for z in range(len(out)):
            room = field_limits[z] - (2 * row + 1 - size) ** 2
            margin = (size - int(math.sqrt(room))) // 2 if room >= 0 else size
            out[z, row, : max(margin, 0)] = 0
            out[z, row, size - max(margin, 0) :] = 0
