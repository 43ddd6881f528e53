"""The CPU's `Kernels` for circular scans: lays blocks out for `sweep`, and runs it in threads."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import product

import numpy as np

from ctfix.compute.arrays import Device, to_numpy
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Array, Store
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads, thread_count
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators import kernel_geometry as derived
from ctfix.operators.cpu.simd import LANES, MOST_TAPS
from ctfix.operators.cpu.taps import Resampling, sweep, to_slices
from ctfix.operators.kernels import StoreSlab, ViewChunks
from ctfix.operators.plan import DEEPEST_SLAB

DEVICE: Device = "cpu"
SLAB_DEPTH, CHUNK_BYTES = DEEPEST_SLAB, 32 << 20

TILE_WIDTHS = 64, 32, 16  # wider tiles reuse more of what they load
BAND_FLOATS = 1 << 20
CACHE_LINE_FLOATS = 16
# Lines up to this deep take 32 taps at once, and deeper ones 16, so that the next line finds their
# source in the first-level cache.
SHALLOW = 64


def room(backend: Backend) -> int:
    """The free memory once the kernel is loaded, since Numba's compiler takes some."""
    one_ray = CircularGeometry.create("parallel", angles_rad=np.zeros(1), columns=1)
    forward(np.zeros((1, 1, 1), np.float32), one_ray, one_ray.default_grid())
    return backend.room("cpu")


def forward(volume: Array, geometry: CircularGeometry, grid: VolumeGrid) -> np.ndarray:
    volume, run = to_numpy(volume), _Sweep(geometry, grid, projecting=True)
    sums = run.zero_lines((geometry.views, geometry.columns, geometry.rows))
    run.gather(sums, run.lines(volume.transpose(1, 2, 0)), occupied=np.any(volume, axis=0))
    views = _unpacked(sums, geometry.projection_shape, (0, 2, 1))
    if geometry.beam == "cone":
        views *= derived.cone_lengthening(geometry).astype(np.float32)
    return views


def adjoint(views: Array, geometry: CircularGeometry, grid: VolumeGrid) -> np.ndarray:
    views = to_numpy(views)
    if geometry.beam == "cone":
        views = views * derived.cone_lengthening(geometry).astype(np.float32)
    lines = _Sweep(geometry, grid, projecting=True).scatter(views.transpose(0, 2, 1))
    return _unpacked(lines, grid.shape, (1, 2, 0))


def backproject_fdk(chunks: ViewChunks, geometry: CircularGeometry, grid: VolumeGrid) -> StoreSlab:
    run = _Sweep(geometry, grid, projecting=False)
    sums = run.zero_lines((grid.size, grid.size, grid.slices))
    for views, filtered in chunks:
        run.gather(sums, run.lines(to_numpy(filtered).transpose(0, 2, 1)), views)
        del filtered
    return partial(_store_slices, sums, geometry.field_of_view(grid).squared_limits(grid))


def backproject_fdk_adjoint(
    volume: Array, geometry: CircularGeometry, grid: VolumeGrid
) -> np.ndarray:
    volume = to_numpy(volume) * geometry.field_of_view(grid).mask(grid)
    lines = _Sweep(geometry, grid, projecting=False).scatter(volume.transpose(1, 2, 0))
    return _unpacked(lines, geometry.projection_shape, (0, 2, 1))


class _Sweep:
    """One pass of the kernel, whose sums are rays if ``projecting`` and voxels if not.

    Arrays are held as lines along z: ``[y, x, slice]`` or ``[view, column, row]``.
    """

    def __init__(self, geometry: CircularGeometry, grid: VolumeGrid, projecting: bool) -> None:
        self.geometry, self.grid, self.projecting = geometry, grid, projecting
        self.scan = scan = derived.KernelGeometry.of(geometry, grid)
        rays = geometry.views, geometry.columns, geometry.rows
        voxels = grid.size, grid.size, grid.slices
        self.sums_shape, self.source_shape = (rays, voxels) if projecting else (voxels, rays)
        self.depth = depth = self.sums_shape[2]
        self.is_cone = geometry.beam == "cone"
        self.at_once = (
            MOST_TAPS if depth == 1 and not self.is_cone else 32 if depth <= SHALLOW else 16
        )
        self.resampling, self.reach = Resampling(), range(geometry.rows)  # of the source's lines
        if self.is_cone:
            steps = (derived.slice_steps if projecting else derived.row_steps)(geometry, grid)
            own, other = (scan.centre_row, scan.centre_slice)[:: 1 if projecting else -1]
            self.reach = derived.reached(steps, own, other, depth)
            self.resampling = Resampling(own, other - self.reach.start, *steps.tolist())

    def gather(
        self,
        sums: np.ndarray,
        lines: np.ndarray,
        views: slice = slice(None),
        occupied: np.ndarray | None = None,
    ) -> None:
        """Add ``lines`` to ``sums``, tile by tile. Voxels that are not ``occupied`` are skipped."""
        outer, inner, _ = self.sums_shape
        enough = math.sqrt(outer * inner / (12 * thread_count()))  # to keep all threads busy
        width = next((width for width in TILE_WIDTHS if width <= enough), TILE_WIDTHS[-1])
        taps = self.grid.size if self.projecting else len(self.geometry.angles_rad[views])
        tiles = product(split(outer, width), split(inner, width), [slice(0, taps)])
        self._run(sums, lines, views, self._occupied_ranges(occupied), False, tiles)

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `lines` followed by `gather`.

        Each thread owns some views, or some planes of voxels. Those planes are rows for some rays
        and columns for others, so the two kinds of ray take turns.
        """
        (outer, inner, _), (planes, across, depth) = self.sums_shape, self.source_shape
        sums = self.lines(values, range(self.depth))
        lines = self.zero_lines((planes, across, len(self.reach)))
        for skipped in range(1 + self.projecting):
            ranges = self._occupied_ranges(None)
            ranges[:, skipped] = _nowhere(self.grid.size)
            tasks = product([slice(0, outer)], [slice(0, inner)], split(planes, self.at_once))
            self._run(sums, lines, slice(None), ranges, True, tasks)
        if not self.is_cone:
            return lines
        folded = np.zeros(self.source_shape, np.float32)  # what lies beyond the ends goes to them
        for z, index in enumerate(np.clip(self.reach, 0, depth - 1)):
            folded[..., index] += lines[:planes, :across, z]
        return folded

    def _run(
        self,
        sums: np.ndarray,
        lines: np.ndarray,
        views: slice,
        ranges: np.ndarray,
        transposed: bool,
        tiles: Iterable[tuple[slice, slice, slice]],
    ) -> None:
        cos_sin = derived.cosines_and_sines(self.geometry)[:, views].copy()
        limit = derived.field_limit(self.geometry, self.grid)
        shared = self.scan, cos_sin, limit, ranges, self.resampling, self.at_once, self.projecting
        ends = (tuple(end for span in tile for end in (span.start, span.stop)) for tile in tiles)
        in_threads(partial(sweep, sums, self.depth, lines, *shared, transposed), ends)

    def _occupied_ranges(self, occupied: np.ndarray | None) -> np.ndarray:
        """Where each group of planes is not all 0: ``[group, rows|columns, start|stop]``."""
        size = self.grid.size
        firsts = np.arange(0, size, self.at_once)
        if occupied is None:
            return np.tile([0, size], (len(firsts), 2, 1))
        groups = np.stack(
            [np.logical_or.reduceat(one, firsts) for one in (occupied, occupied.T)], 1
        )
        ranges = np.stack([groups.argmax(2), size - groups[..., ::-1].argmax(2)], 2)
        return np.where(groups.any(2, keepdims=True), ranges, _nowhere(size))

    def zero_lines(self, shape: tuple[int, ...]) -> np.ndarray:
        """Aligned lines with room for vector loads. Odd counts avoid cache conflicts."""
        outer, inner, depth = shape
        if self.is_cone:
            depth += LANES - 1  # a vector may start at the last element
        elif depth > 1:
            depth += -depth % LANES
        shape = outer + 2, (inner + 1) | 1, depth
        memory = np.zeros(math.prod(shape) + CACHE_LINE_FLOATS, np.float32)
        aligned = memory[-memory.ctypes.data // 4 % CACHE_LINE_FLOATS :]
        return aligned[: math.prod(shape)].reshape(shape)

    def lines(self, values: np.ndarray, wanted: range | None = None) -> np.ndarray:
        """``values[:, :, wanted]`` laid out for the kernel, repeating its ends as needed."""
        (outer, inner, depth), wanted = values.shape, wanted or self.reach
        lines = self.zero_lines((outer, inner, len(wanted)))
        first, last = np.clip([wanted[0], wanted[-1]], 0, depth - 1)
        start = min(max(first - wanted.start, 0), len(wanted) - 1)
        stop = start + last + 1 - first

        def fill(planes: slice) -> None:
            target = lines[planes, :inner]
            target[..., start:stop] = values[planes, :, first : last + 1]
            target[..., :start] = target[..., start, None]
            target[..., stop : len(wanted)] = target[..., stop - 1, None]

        in_threads(fill, _cached_planes(values))
        return lines


def _nowhere(size: int) -> list[int]:
    """A range of voxels that every ray misses."""
    return [4 * size, -4 * size]


def _unpacked(lines: np.ndarray, shape: tuple[int, ...], order: tuple[int, ...]) -> np.ndarray:
    """An array of ``shape`` from lines that hold its axes in that ``order``."""
    result = np.empty(shape, np.float32)
    out = result.transpose(order)
    unpadded = lines[:, : out.shape[1], : out.shape[2]]
    in_threads(lambda planes: np.copyto(out[planes], unpadded[planes]), _cached_planes(out))
    return result


def _cached_planes(array: np.ndarray) -> list[slice]:
    """Groups of planes that stay in the cache while they are transposed."""
    return split(len(array), (1 << 16) // array[0].size)


def _store_slices(sums: np.ndarray, limits: np.ndarray, volume: Store, slab: slice) -> None:
    """Turn lines into slices: in place for an array, else a few at a time through one buffer."""
    size = volume.shape[1]

    def transpose(slices: slice, out: np.ndarray) -> None:
        bands = [(rows.start, rows.stop) for rows in split(size, BAND_FLOATS // (size * len(out)))]
        in_threads(partial(to_slices, sums, slices.start, limits[slices], out), bands)

    if isinstance(volume, np.ndarray):
        transpose(slice(0, len(limits)), volume[slab])
        return
    buffer = np.empty((min(CACHE_LINE_FLOATS, -(-len(limits) // 4)), size, size), np.float32)
    for slices in split(len(limits), len(buffer)):
        transpose(slices, out := buffer[: slices.stop - slices.start])
        volume[slab.start + slices.start : slab.start + slices.stop] = out
