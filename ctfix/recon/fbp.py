"""Filtered backprojection of a whole scan, block by block; FDK in cone beam."""

from collections.abc import Iterator

import numpy as np

from ctfix.blocks.threads import split
from ctfix.blocks.workspace import Store, Workspace, writing
from ctfix.data import Blocks, Projections, Volume
from ctfix.recon.engines import Engine, load_engine
from ctfix.recon.filters import RowFilter
from ctfix.recon.slabs import slab_depth, view_chunk


def reconstruct(projections: Projections, work: Workspace) -> Volume:
    """The whole grid of the geometry. Each detector row is read once, in a block of rows."""
    geometry, engine = projections.geometry, load_engine(work.engine)
    row_filter = engine.row_filter(geometry, projections.filter)
    method = _reconstruct_cone if geometry.beam == "cone" else _reconstruct_stack
    volume = method(projections.data, row_filter, engine, work)
    spacing_mm = geometry.slice_mm, geometry.voxel_mm, geometry.voxel_mm
    return Volume(volume, None if projections.unit == "1/pixel" else spacing_mm, projections.unit)


def _reconstruct_stack(
    data: Blocks, row_filter: RowFilter, engine: Engine, work: Workspace
) -> Store:
    """Each row is a slice, so views are filtered just before they are backprojected."""
    geometry = row_filter.geometry

    def filtered(block: np.ndarray, rows: slice) -> Iterator[tuple[slice, np.ndarray]]:
        for views in split(geometry.views, view_chunk(geometry, block.shape[1], work)):
            chunk = engine.empty((*block[views].shape[:2], geometry.columns))
            engine.filter(block[views], row_filter.take(views, rows), chunk)
            yield views, chunk

    volume = work.allocate(geometry.volume_shape)
    depth = slab_depth(engine, 4 * (geometry.views * data.shape[2] + 2 * geometry.size**2), work)
    for slab in work.steps("Reconstructing", geometry.slices, depth):
        part = geometry.take_slices(slab.start, slab.stop).take_rows(slab.start, slab.stop)
        with writing(volume, slab) as out:
            engine.backproject(filtered(data[:, slab], slab), part, out)
        del out
    return volume


def _reconstruct_cone(
    data: Blocks, row_filter: RowFilter, engine: Engine, work: Workspace
) -> Store:
    """Slabs share detector rows, so all rows are filtered first."""
    geometry = row_filter.geometry
    filtered = engine.allocate(geometry.projection_shape, work)
    row_bytes = 4 * geometry.views * (data.shape[2] + geometry.columns)
    for rows in work.spans("Filtering", geometry.rows, row_bytes):
        with writing(filtered, np.s_[:, rows]) as out:
            engine.filter(data[:, rows], row_filter.take(rows=rows), out)
        del out

    volume = work.allocate(geometry.volume_shape)
    depth = slab_depth(engine, 8 * geometry.size**2, work)
    for slab in work.steps("Reconstructing", geometry.slices, depth):
        start, stop = geometry.rows_needed(slab.start, slab.stop)
        part = geometry.take_slices(slab.start, slab.stop).take_rows(start, stop)
        chunks = split(geometry.views, view_chunk(geometry, stop - start, work))
        with writing(volume, slab) as out:
            engine.backproject(
                ((views, filtered[views, start:stop]) for views in chunks), part, out
            )
        del out
    return volume
