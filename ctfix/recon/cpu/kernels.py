"""Backprojection and Joseph's projection as lists of taps on lines along z.

Sums and source are ``[outer, inner, z]``: ``[y, x, slice]`` or ``[view, column, row]``, with spare
zero lines after the last of both outer axes.
"""

import math
from functools import partial

import numba
import numpy as np

from ctfix.blocks.compiled import compiled
from ctfix.recon.cpu.simd import FAR, FIRST, MOST_TAPS, NEAR, STEP, add_taps
from ctfix.recon.rays import NEAREST, Rays

f32 = np.float32
inlined = numba.njit(inline="always")


@inlined
def _straddle(position: f32, count: int) -> tuple[int, f32, f32]:
    """The first of the two lines to blend, and their weights; 0 beyond the ends."""
    line = min(max(np.floor(position), f32(0)), f32(count - 1))
    past = position - line
    near, far = max(f32(1) - abs(past), f32(0)), max(f32(1) - abs(past - f32(1)), f32(0))
    return np.int32(line), near, far  # type: ignore[return-value]


@inlined
def _voxel_taps(
    rays: Rays,
    turn: np.ndarray,
    voxel: tuple[int, int],
    views: tuple[int, int],
    strides: tuple[int, int],
    starts: np.ndarray,
    table: np.ndarray,
) -> tuple[int, int]:
    """One tap per view. Returns their number, and how far apart each one's lines are."""
    half = f32(rays.size - 1) / f32(2)
    x, y = f32(voxel[1]) - half, half - f32(voxel[0])
    first, count = np.uint64(views[0]), views[1] - views[0]
    for tap in range(count):
        view = first + np.uint64(tap)  # unsigned indices let the loop be vectorised
        cos, sin = turn[0, view], turn[1, view]
        distance = f32(1) + f32(rays.divergence) * (y * cos - x * sin)
        scale = f32(1) / max(distance, f32(NEAREST))
        along = f32(rays.columns_per_voxel) * scale * (x * cos + y * sin)
        column, near, far = _straddle(f32(rays.axis_column) + along, rays.columns)
        starts[tap] = np.int64(view) * strides[0] + column * strides[1]
        table[NEAR, tap], table[FAR, tap] = near * scale * scale, far * scale * scale
        step = f32(rays.rows_per_slice) * scale
        table[STEP, tap], table[FIRST, tap] = (
            step,
            f32(rays.centre_row) - step * f32(rays.centre_slice),
        )
    return count, strides[1]


@inlined
def _ray_taps(
    rays: Rays,
    turn: np.ndarray,
    ray: tuple[int, int],
    planes: tuple[int, int],
    strides: tuple[int, int],
    starts: np.ndarray,
    table: np.ndarray,
) -> tuple[int, int]:
    """One tap per plane of voxels that the ray crosses. Returns as `_voxel_taps` does."""
    cos, sin, half = turn[0, ray[0]], turn[1, ray[0]], (rays.size - 1) / 2
    along = (ray[1] - rays.axis_column) / rays.columns_per_voxel
    lean = along * rays.divergence
    # Where the ray passes the axis and where it heads, along the row and column indices.
    major, minor = half - along * sin, half + along * cos
    ahead, aside = -cos - lean * sin, lean * cos - sin
    major_stride, minor_stride = strides
    if abs(aside) > abs(ahead):
        major, minor, ahead, aside = minor, major, aside, ahead
        minor_stride, major_stride = strides
    slope, widening = aside / ahead, rays.divergence / ahead
    length = f32(rays.voxel_mm * math.sqrt(1 + slope * slope))
    entry = minor + slope * (planes[0] - major)
    leaving = entry + slope * (planes[1] - planes[0])
    missed = max(entry, leaving) <= -1 or min(entry, leaving) >= rays.size
    count = 0 if missed else planes[1] - planes[0]
    distance, slices_per_row = f32(1 + widening * (planes[0] - major)), f32(1 / rays.rows_per_slice)
    for tap in range(count):
        line, near, far = _straddle(f32(entry) + f32(slope) * f32(tap), rays.size)
        starts[tap] = (planes[0] + tap) * major_stride + line * minor_stride
        step = max(distance + f32(widening) * f32(tap), f32(0)) * slices_per_row
        weight = length if step > 0 else f32(0)  # nothing behind the source is crossed
        table[NEAR, tap], table[FAR, tap] = near * weight, far * weight
        table[STEP, tap], table[FIRST, tap] = (
            step,
            f32(rays.centre_slice) - step * f32(rays.centre_row),
        )
    return count, minor_stride


@partial(compiled, fastmath=True)
def sweep(
    sums: np.ndarray,
    source: np.ndarray,
    tile: tuple[int, int, int, int],
    rays: Rays,
    turn: np.ndarray,
    field_limit: int,
    resampling: tuple[f32, f32, f32, f32],
    shift: int,
    taps_at_once: int,
    projecting: bool,
    transposed: bool,
) -> None:
    """Add all taps to the lines ``sums[top:bottom, left:right]`` of a tile.

    Position 0 of a resampled line is its element ``shift``. If ``transposed``, the sums are
    spread over the source instead, without resampling.
    """
    top, bottom, left, right = tile
    depth, strides = sums.shape[2], (source.shape[1] * source.shape[2], source.shape[2])
    flat_sums, flat_source = sums.reshape(-1), source.reshape(-1)
    starts, table = np.empty(MOST_TAPS, np.int64), np.empty((4, MOST_TAPS), f32)
    total = rays.size if projecting else turn.shape[1]
    for first in range(0, total, taps_at_once):
        span = first, min(first + taps_at_once, total)
        for i in range(top, bottom):
            for j in range(left, right):
                if projecting:
                    count, apart = _ray_taps(rays, turn, (i, j), span, strides, starts, table)
                elif (2 * i + 1 - rays.size) ** 2 + (2 * j + 1 - rays.size) ** 2 <= field_limit:
                    count, apart = _voxel_taps(rays, turn, (i, j), span, strides, starts, table)
                else:
                    continue
                at = (i * sums.shape[1] + j) * depth
                if transposed:
                    for tap in range(count):
                        for side in (NEAR, FAR):
                            line, weight = starts[tap] + side * apart, table[side, tap]
                            for z in range(depth):
                                flat_source[np.uint64(line + z)] += (
                                    weight * flat_sums[np.uint64(at + z)]
                                )
                elif depth == 1:
                    value = f32(0)
                    for tap in range(count):
                        near, far = np.uint64(starts[tap]), np.uint64(starts[tap] + apart)
                        value += (
                            table[NEAR, tap] * flat_source[near]
                            + table[FAR, tap] * flat_source[far]
                        )
                    flat_sums[at] += value
                else:
                    add_taps(
                        sums, at, depth, source, shift, starts, apart, table, count, resampling
                    )
