"""The CPU's projector and backprojector, on arrays that are in memory."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from ctfix.blocks.threads import in_threads, split
from ctfix.geometry import Geometry
from ctfix.recon.cpu.kernels import sweep
from ctfix.recon.cpu.simd import LANES, MOST_TAPS
from ctfix.recon.rays import Rays, directions, field_limits, largest_scale, squared_radii

TILE = 32
CACHE_LINE_FLOATS = 16


def backproject(
    chunks: Iterable[tuple[slice, np.ndarray]], geometry: Geometry, out: np.ndarray
) -> None:
    """Backproject filtered views, given as their range and their data, into the slices ``out``."""
    sums = _zero_lines(geometry.size, geometry.size, geometry.slices, geometry)
    for views, filtered in chunks:
        _sweep(sums, _detector_lines(filtered, geometry), geometry, views, projecting=False)
    _store_slices(sums, out)
    limits, radii = field_limits(geometry), squared_radii(geometry.size)
    for index in np.flatnonzero(limits < limits.max()):
        out[index][radii > limits[index]] = 0


def project(volume: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
    """Project the slices ``volume`` onto the rows ``out``, as if each ray were level."""
    sums = _zero_lines(geometry.views, geometry.columns, geometry.rows, geometry)
    _sweep(sums, _volume_lines(volume, geometry), geometry, slice(None), projecting=True)
    _store_views(sums, out)


def backproject_transposed(volume: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
    """The exact transpose of `backproject`, in fan and parallel beam."""
    lines = _zero_lines(geometry.views, geometry.columns, geometry.rows, geometry)
    _sweep(_volume_lines(volume, geometry), lines, geometry, projecting=False, transposed=True)
    _store_views(lines, out)


def project_transposed(views: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
    """The exact transpose of `project`, in fan and parallel beam."""
    lines = _zero_lines(geometry.size, geometry.size, geometry.slices, geometry)
    _sweep(_detector_lines(views, geometry), lines, geometry, projecting=True, transposed=True)
    _store_slices(lines, out)


def _sweep(
    sums: np.ndarray,
    source: np.ndarray,
    geometry: Geometry,
    views: slice = slice(None),
    *,
    projecting: bool,
    transposed: bool = False,
) -> None:
    rays, turn = Rays.of(geometry), np.ascontiguousarray(directions(geometry)[:, views])
    resampling, shift = (np.float32(0),) * 4, 0
    if geometry.beam == "cone":
        rays, resampling, shift = _resampling(rays, geometry, projecting)
    taps_at_once = MOST_TAPS if sums.shape[2] == 1 else 16 if geometry.beam == "cone" else 32
    limit = int(field_limits(geometry).max())
    outer, inner = (geometry.views, geometry.columns) if projecting else (geometry.size,) * 2

    def sweep_tile(tile: tuple[slice, slice]) -> None:
        bounds = tile[0].start, tile[0].stop, tile[1].start, tile[1].stop
        sweep(
            sums,
            source,
            bounds,
            rays,
            turn,
            limit,
            resampling,
            shift,
            taps_at_once,
            projecting,
            transposed,
        )

    tiles = itertools.product(split(outer, TILE), split(inner, TILE))
    if transposed:  # tiles would add to the same lines
        for tile in tiles:
            sweep_tile(tile)
    else:
        in_threads(sweep_tile, tiles)


def _resampling(rays: Rays, geometry: Geometry, projecting: bool) -> tuple[Rays, tuple, int]:
    """Count rows and slices from the source's level, so that all slabs round alike."""
    row, row_fraction = divmod(round(rays.centre_row, 6), 1)
    level, level_fraction = divmod(round(rays.centre_slice, 6), 1)
    if projecting:
        step = (
            1 + rays.divergence * (rays.size + 2 * MOST_TAPS) / math.sqrt(2)
        ) / rays.rows_per_slice
        resampling, shift = (-row, -level, geometry.slices - 1 - level, step), level
    else:
        step = largest_scale(geometry) * rays.rows_per_slice
        resampling, shift = (-level, -row, geometry.rows - 1 - row, step), row
    rays = rays._replace(centre_row=row_fraction, centre_slice=level_fraction)
    return rays, tuple(map(np.float32, resampling)), int(shift)


def _zero_lines(outer: int, inner: int, depth: int, geometry: Geometry) -> np.ndarray:
    """An odd number of lines per plane keeps planes from competing for the same cache sets."""
    if depth > 1 or geometry.beam == "cone":
        depth += -depth % LANES
    shape = outer + 2, (inner + 1) | 1, depth
    memory = np.zeros(math.prod(shape) + CACHE_LINE_FLOATS, np.float32)
    aligned = memory[-memory.ctypes.data // 4 % CACHE_LINE_FLOATS :]
    return aligned[: math.prod(shape)].reshape(shape)


def _detector_lines(views: np.ndarray, geometry: Geometry) -> np.ndarray:
    count, rows, columns = views.shape
    lines = _zero_lines(count, columns, rows, geometry)
    _copy(views.transpose(0, 2, 1), lines[:count, :columns, :rows])
    return lines


def _volume_lines(volume: np.ndarray, geometry: Geometry) -> np.ndarray:
    slices, size, _ = volume.shape
    lines = _zero_lines(size, size, slices, geometry)
    _copy(volume.transpose(1, 2, 0), lines[:size, :size, :slices])
    return lines


def _store_views(lines: np.ndarray, out: np.ndarray) -> None:
    count, rows, columns = out.shape
    _copy(lines[:count, :columns, :rows], out.transpose(0, 2, 1))


def _store_slices(lines: np.ndarray, out: np.ndarray) -> None:
    slices, size, _ = out.shape
    _copy(lines[:size, :size, :slices], out.transpose(1, 2, 0))


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Transpose a few planes at a time, so that they stay in the cache."""
    planes = split(len(source), (1 << 16) // source[0].size)
    in_threads(lambda part: np.copyto(target[part], source[part]), planes)
