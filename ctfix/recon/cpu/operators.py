"""The CPU's projector and backprojector, on arrays that are in memory."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ctfix.blocks.spans import split
from ctfix.blocks.threads import in_threads, thread_count
from ctfix.blocks.workspace import Store
from ctfix.geometry import Geometry
from ctfix.recon.cpu.kernels import Resampling, sweep, to_slices
from ctfix.recon.cpu.simd import LANES, MOST_TAPS
from ctfix.recon.rays import (
    Rays,
    directions,
    field_limits,
    reached,
    row_steps,
    slice_steps,
)
from ctfix.recon.weights import climbs

TILE_WIDTHS = 64, 32, 16  # wider tiles reuse more of what they load
BAND_FLOATS = 1 << 20
SLICES_AT_ONCE = 16  # a cache line of each line of sums
# Lines up to this deep take 32 taps at once, and deeper ones 16: the next line then finds their
# source in the first-level cache.
SHALLOW = 64
CACHE_LINE_FLOATS = 16


def backproject(
    chunks: Iterable[tuple[slice, np.ndarray]],
    geometry: Geometry,
    volume: Store,
    slab: slice,
) -> None:
    """Backproject filtered views, given as their range and their data, into ``volume[slab]``."""
    sum_views(chunks, geometry)(volume, slab)


def sum_views(
    chunks: Iterable[tuple[slice, np.ndarray]], geometry: Geometry
) -> Callable[[Store, slice], None]:
    """`backproject`, but for the storing, which it returns."""
    slices, size, _ = geometry.volume_shape
    sums = _zero_lines((size, size, slices), geometry)
    resampling, rows = _resampling(geometry, projecting=False)
    for views, filtered in chunks:
        lines = _lines(filtered.transpose(0, 2, 1), geometry, rows)
        _sweep(sums, lines, geometry, resampling, views, projecting=False)
        del filtered, lines
    return partial(_store_slices, sums, field_limits(geometry))


def _store_slices(sums: np.ndarray, limits: np.ndarray, volume: Store, slab: slice) -> None:
    """What is not an array gets whole slices, from one small buffer."""
    size, first = volume.shape[1], slab.start or 0

    def transpose(slices: slice, out: np.ndarray) -> None:
        bands = split(size, BAND_FLOATS // (size * len(out)))
        in_threads(partial(to_slices, sums, slices.start, limits[slices], out), map(_ends, bands))

    if isinstance(volume, np.ndarray):
        transpose(slice(0, len(limits)), volume[slab])
        return
    buffer = np.empty((min(SLICES_AT_ONCE, -(-len(limits) // 4)), size, size), np.float32)
    for slices in split(len(limits), len(buffer)):
        transpose(slices, out := buffer[: slices.stop - slices.start])
        volume[first + slices.start : first + slices.stop] = out


def _ends(span: slice) -> tuple[int, int]:
    return span.start, span.stop


def project(volume: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
    """Project the slices ``volume`` onto the rows ``out``."""
    sums = _zero_lines((geometry.views, geometry.columns, geometry.rows), geometry)
    resampling, slices = _resampling(geometry, projecting=True)
    lines = _lines(volume.transpose(1, 2, 0), geometry, slices)
    _sweep(sums, lines, geometry, resampling, projecting=True, is_filled=np.any(volume, axis=0))
    _store(sums, out.transpose(0, 2, 1))
    if geometry.beam == "cone":
        out *= climbs(geometry).astype(np.float32)


def backproject_transposed(volume: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
    """The exact transpose of `backproject`, in fan and parallel beam."""
    _spread(volume.transpose(1, 2, 0), geometry, out.transpose(0, 2, 1), projecting=False)


def project_transposed(views: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
    """The exact transpose of `project`, in fan and parallel beam."""
    _spread(views.transpose(0, 2, 1), geometry, out.transpose(1, 2, 0), projecting=True)


def _spread(values: np.ndarray, geometry: Geometry, out: np.ndarray, projecting: bool) -> None:
    sums, lines = _lines(values, geometry, range(geometry.rows)), _zero_lines(out.shape, geometry)
    _sweep(sums, lines, geometry, Resampling(), projecting=projecting, transposed=True)
    _store(lines, out)


def _sweep(
    sums: np.ndarray,
    lines: np.ndarray,
    geometry: Geometry,
    resampling: Resampling,
    views: slice = slice(None),
    *,
    projecting: bool,
    transposed: bool = False,
    is_filled: np.ndarray | None = None,
) -> None:
    turn, limit = directions(geometry)[:, views].copy(), int(field_limits(geometry).max())
    depth = _depth(geometry, projecting)
    at_once = MOST_TAPS if sums.shape[2] == 1 else 32 if depth <= SHALLOW else 16
    filled = _filled_ranges(is_filled, geometry.size, at_once)
    arguments = Rays.of(geometry), turn, limit, filled, resampling, at_once, projecting, transposed
    sweep_tile = partial(sweep, sums, depth, lines, *arguments)
    outer, inner = (geometry.views, geometry.columns) if projecting else (geometry.size,) * 2
    enough = math.sqrt(outer * inner / (12 * thread_count()))  # to keep all threads busy
    width = next((width for width in TILE_WIDTHS if width <= enough), TILE_WIDTHS[-1])
    tiles = [
        (*_ends(down), *_ends(across))
        for down in split(outer, width)
        for across in split(inner, width)
    ]
    if transposed:  # tiles would add to the same lines
        for tile in tiles:
            sweep_tile(tile)
    else:
        in_threads(sweep_tile, tiles)


def _filled_ranges(is_filled: np.ndarray | None, size: int, at_once: int) -> np.ndarray:
    """``[group, rows|columns, start|stop]``: where each group of planes holds anything but 0."""
    firsts = np.arange(0, size, at_once)
    if is_filled is None:
        return np.tile([0, size], (len(firsts), 2, 1))
    groups = np.stack([np.logical_or.reduceat(one, firsts) for one in (is_filled, is_filled.T)], 1)
    ranges = np.stack([groups.argmax(2), size - groups[..., ::-1].argmax(2)], 2)
    return np.where(groups.any(2, keepdims=True), ranges, [4 * size, -4 * size])


def _resampling(geometry: Geometry, projecting: bool) -> tuple[Resampling, range]:
    """How lines of sums read the source's lines, and which of its rows or slices they reach."""
    if geometry.beam != "cone":
        return Resampling(), range(geometry.rows)
    rays = Rays.of(geometry)
    if projecting:
        steps, sums_level, source_level = slice_steps(geometry), rays.centre_row, rays.centre_slice
    else:
        steps, sums_level, source_level = row_steps(geometry), rays.centre_slice, rays.centre_row
    lines = reached(steps, sums_level, source_level, _depth(geometry, projecting))
    return Resampling(sums_level, source_level - lines.start, *steps.tolist()), lines


def _depth(geometry: Geometry, projecting: bool) -> int:
    return geometry.rows if projecting else geometry.slices


def _zero_lines(shape: tuple[int, ...], geometry: Geometry) -> np.ndarray:
    """An odd number of lines per plane keeps planes from competing for the same cache sets."""
    outer, inner, depth = shape
    if geometry.beam == "cone":
        depth += LANES - 1  # a vector may start at the last element
    elif depth > 1:
        depth += -depth % LANES
    shape = outer + 2, (inner + 1) | 1, depth
    memory = np.zeros(math.prod(shape) + CACHE_LINE_FLOATS, np.float32)
    aligned = memory[-memory.ctypes.data // 4 % CACHE_LINE_FLOATS :]
    return aligned[: math.prod(shape)].reshape(shape)


def _lines(values: np.ndarray, geometry: Geometry, wanted: range) -> np.ndarray:
    """``values[:, :, wanted]`` laid out for the kernel, the ends continued."""
    outer, inner, depth = values.shape
    lines = _zero_lines((outer, inner, len(wanted)), geometry)
    first, last = np.clip([wanted[0], wanted[-1]], 0, depth - 1)
    start = min(max(first - wanted.start, 0), len(wanted) - 1)
    stop = start + last + 1 - first

    def fill(planes: slice) -> None:
        target = lines[planes, :inner]
        target[..., start:stop] = values[planes, :, first : last + 1]
        target[..., :start] = target[..., start, None]
        target[..., stop : len(wanted)] = target[..., stop - 1, None]

    in_threads(fill, _planes(values))
    return lines


def _store(lines: np.ndarray, out: np.ndarray) -> None:
    _, inner, depth = out.shape
    in_threads(lambda planes: np.copyto(out[planes], lines[planes, :inner, :depth]), _planes(out))


def _planes(array: np.ndarray) -> list[slice]:
    """As many at a time as stay in the cache while they are transposed."""
    return split(len(array), (1 << 16) // array[0].size)
