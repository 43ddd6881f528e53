"""Filtered backprojection of a whole scan, slab by slab; FDK in cone beam."""

from contextlib import closing

from ctfix.blocks.spans import split
from ctfix.blocks.workspace import Store, Workspace
from ctfix.data import Projections, Volume
from ctfix.recon.engines import load_engine
from ctfix.recon.plan import plan_reconstruction
from ctfix.recon.ring import RowRing


def reconstruct(projections: Projections, work: Workspace, volume: Store | None = None) -> Volume:
    """The whole grid of the geometry. Each detector row is read and filtered once.

    A given ``volume`` is handed each slice once, whole, as soon as it is made.
    """
    with closing(load_engine(work.engine)) as engine:
        row_filter = engine.row_filter(projections.geometry, projections.filter)
        geometry = row_filter.geometry
        volume = work.allocate(geometry.volume_shape) if volume is None else volume
        plan = plan_reconstruction(geometry, projections.geometry.columns, engine, work)
        shape = geometry.views, plan.rows_held, geometry.columns
        filtered = RowRing(shape, engine, None if plan.rows_fit else work)

        for slab in work.steps("Reconstructing", geometry.slices, plan.slab_depth):
            start, stop = geometry.rows_needed(slab.start, slab.stop)
            for rows, out in filtered.advance(start, stop, plan.rows_at_once):
                engine.filter(projections.data, rows, row_filter, out)
                del out  # so that two blocks are never held at once
            chunks = split(geometry.views, plan.views_at_once)
            engine.backproject(
                ((views, filtered.read(views, start, stop)) for views in chunks),
                geometry.take_slices(slab.start, slab.stop).take_rows(start, stop),
                volume,
                slab,
            )
            if not plan.spare_slab_fits:
                engine.drop_slab()
    return Volume(volume, projections.spacing_mm, projections.unit)
