"""How much of a scan an engine is given at once. None of it changes the result."""

from dataclasses import dataclass

from ctfix.blocks.spans import split
from ctfix.blocks.workspace import LARGEST_BLOCK_BYTES, Workspace
from ctfix.geometry import Geometry
from ctfix.recon.engines import Engine
from ctfix.recon.rays import slice_steps

GROUP = 16  # engines work on this many slices or views together, so fewer take as long
FEWEST_VIEWS = 128  # if they fit: the whole slab is read and written again for each chunk of views
DEEPEST_SLAB = 128
DEEPEST_STACK = 64  # its slabs share no rows, so deeper ones would only take more memory

# Shares of the engine's memory. It holds up to three copies of a chunk of views.
SLAB_SHARE, CHUNK_SHARE = 0.7, 0.07


@dataclass(frozen=True)
class Plan:
    slab_depth: int
    rows_held: int  # filtered
    rows_fit: bool  # in the engine's memory, beside a slab
    spare_slab_fits: bool  # so that one can be stored while the next is made
    rows_at_once: int  # read and filtered
    views_at_once: int  # backprojected


def plan_reconstruction(
    filtered: Geometry, measured_columns: int, engine: Engine, work: Workspace
) -> Plan:
    room = engine.room(work)
    slice_bytes, row_bytes = 4 * filtered.size**2, 4 * filtered.views * filtered.columns
    # A deep slab saves a cone more time than keeping its rows out of a scratch file does.
    if filtered.beam == "cone":
        depth = _slab_depth(engine, room, slice_bytes)
    else:
        depth = min(_slab_depth(engine, room, slice_bytes + row_bytes), DEEPEST_STACK)
    rows = rows_held(filtered, depth)
    slab_bytes = min(depth, filtered.slices) * slice_bytes
    fit, spare = (rows * row_bytes + count * slab_bytes <= SLAB_SHARE * room for count in (1, 2.5))
    # Rows are read before their slab is held, and may be computed as they are read.
    held_share = (fit * rows * row_bytes + spare * 1.5 * slab_bytes) / max(room, 1)
    reading = min(0.4 * (1 - held_share) * work.free_bytes, room, LARGEST_BLOCK_BYTES)
    view_bytes = 4 * rows * filtered.columns
    chunk_bytes = min(int(CHUNK_SHARE * room), max(engine.chunk_bytes, FEWEST_VIEWS * view_bytes))
    return Plan(
        slab_depth=depth,
        rows_held=rows,
        rows_fit=fit,
        spare_slab_fits=spare,
        rows_at_once=max(1, int(reading // (4 * filtered.views * measured_columns + row_bytes))),
        views_at_once=_whole_groups(chunk_bytes // view_bytes),
    )


def rows_held(geometry: Geometry, depth: int) -> int:
    """The most rows that a slab of that depth is backprojected from."""
    needs = (geometry.rows_needed(slab.start, slab.stop) for slab in split(geometry.slices, depth))
    return max((stop - start for start, stop in needs), default=0)


def rows_to_project(geometry: Geometry, engine: Engine, work: Workspace) -> int:
    """Both the rows and the slices that they cross are held twice."""
    row_bytes, slice_bytes = 8 * geometry.views * geometry.columns, 8 * geometry.size**2
    ends = [geometry.slices_crossed(row, row + 1) for row in (0, geometry.rows - 1)]
    room = min(engine.room(work), work.free_bytes) - slice_bytes * max(b - a for a, b in ends)
    slices_per_row = slice_steps(geometry)[1] if geometry.beam == "cone" else 1
    return _slab_depth(engine, room, row_bytes + int(slices_per_row * slice_bytes))


def _slab_depth(engine: Engine, room: int, bytes_each: int) -> int:
    """The slices or rows to make at once."""
    return _whole_groups(min(engine.slab_depth, int(SLAB_SHARE * room) // bytes_each))


def _whole_groups(count: int) -> int:
    return count - count % GROUP if count > GROUP else max(count, 1)
