"""How many slices, rows and views the kernels get at once. None of it changes the result."""

from dataclasses import dataclass

from ctfix.compute.backend import LARGEST_BLOCK_BYTES, Backend
from ctfix.compute.spans import split
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators.kernel_geometry import slice_steps
from ctfix.operators.kernels import Kernels

GROUP = 16  # kernels work on this many slices or views together, so fewer take as long
FEWEST_VIEWS = 128  # if they fit: the whole slab is read and written again for each chunk of views
DEEPEST_SLAB = 128
DEEPEST_FAN_SLAB = 64  # fan and parallel slabs share no rows, so deeper ones only cost memory

# Shares of the kernels' memory. They hold up to three copies of a chunk of views.
SLAB_SHARE, CHUNK_SHARE = 0.7, 0.07


@dataclass(frozen=True)
class Plan:
    slab_depth: int
    rows_held: int  # filtered rows in the cache
    rows_fit: bool  # whether the cache fits in the kernels' memory, beside a slab
    spare_slab_fits: bool  # whether one slab can be stored while the next is made
    rows_at_once: int  # read and filtered together
    views_at_once: int  # backprojected together


def plan_backprojection(
    filtered: CircularGeometry,
    grid: VolumeGrid,
    read_columns: int,
    kernels: Kernels,
    backend: Backend,
) -> Plan:
    """Size the blocks of FDK, for rows that have ``read_columns`` before they are filtered."""
    room = kernels.room(backend)
    slice_bytes, row_bytes = 4 * grid.size**2, 4 * filtered.views * filtered.columns
    # A deep slab saves a cone more time than keeping its rows out of a scratch file does.
    if filtered.beam == "cone":
        depth = _slab_depth(kernels, room, slice_bytes)
    else:
        depth = min(_slab_depth(kernels, room, slice_bytes + row_bytes), DEEPEST_FAN_SLAB)
    rows = rows_held(filtered, grid, depth)
    slab_bytes = min(depth, grid.slices) * slice_bytes
    fit, spare = (rows * row_bytes + count * slab_bytes <= SLAB_SHARE * room for count in (1, 2.5))
    # Rows are read before their slab is allocated, and may be computed as they are read.
    held_share = (fit * rows * row_bytes + spare * 1.5 * slab_bytes) / max(room, 1)
    reading = min(0.4 * (1 - held_share) * backend.free_bytes, room, LARGEST_BLOCK_BYTES)
    view_bytes = 4 * rows * filtered.columns
    chunk_bytes = min(int(CHUNK_SHARE * room), max(kernels.CHUNK_BYTES, FEWEST_VIEWS * view_bytes))
    return Plan(
        slab_depth=depth,
        rows_held=rows,
        rows_fit=fit,
        spare_slab_fits=spare,
        rows_at_once=max(1, int(reading // (4 * filtered.views * read_columns + row_bytes))),
        views_at_once=_whole_groups(chunk_bytes // view_bytes),
    )


def rows_held(geometry: CircularGeometry, grid: VolumeGrid, depth: int) -> int:
    """The most rows that any slab of that depth is backprojected from."""
    needs = (geometry.rows_needed(grid, s.start, s.stop) for s in split(grid.slices, depth))
    return max((stop - start for start, stop in needs), default=0)


def rows_to_project(
    geometry: CircularGeometry, grid: VolumeGrid, kernels: Kernels, backend: Backend
) -> int:
    """How many rows to project at once. They and the slices that they cross are held twice."""
    row_bytes, slice_bytes = 8 * geometry.views * geometry.columns, 8 * grid.size**2
    ends = [geometry.slices_crossed(grid, row, row + 1) for row in (0, geometry.rows - 1)]
    room = min(kernels.room(backend), backend.free_bytes)
    room -= slice_bytes * max(stop - start for start, stop in ends)
    slices_per_row = slice_steps(geometry, grid)[1] if geometry.beam == "cone" else 1
    return _slab_depth(kernels, room, row_bytes + int(slices_per_row * slice_bytes))


def _slab_depth(kernels: Kernels, room: int, bytes_each: int) -> int:
    return _whole_groups(min(kernels.SLAB_DEPTH, int(SLAB_SHARE * room) // bytes_each))


def _whole_groups(count: int) -> int:
    return count - count % GROUP if count > GROUP else max(count, 1)
