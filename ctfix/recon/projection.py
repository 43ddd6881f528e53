"""Forward projection of a whole volume, block by block."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np

from ctfix.blocks.workspace import Workspace, writing
from ctfix.data import Blocks
from ctfix.geometry import Geometry
from ctfix.recon.engines import load_engine
from ctfix.recon.plan import rows_to_project


def project(volume: Blocks, geometry: Geometry, work: Workspace) -> Blocks:
    """Line integrals through the whole grid, in the volume's unit times mm.

    In cone beam the volume continues its first and last slices upwards and downwards.
    """
    if tuple(volume.shape) != geometry.volume_shape:
        raise ValueError(f"the volume is {volume.shape}, but the grid is {geometry.volume_shape}")
    result = work.allocate(geometry.projection_shape)
    grid = replace(geometry, field_radius_mm=math.inf)
    with closing(load_engine(work.engine)) as engine:
        for rows in work.steps("Projecting", geometry.rows, rows_to_project(grid, engine, work)):
            start, stop = grid.slices_crossed(rows.start, rows.stop)
            part = grid.take_rows(rows.start, rows.stop).take_slices(start, stop)
            with writing(result, np.s_[:, rows]) as out:
                engine.project(volume[start:stop], part, out)
            del out
    return result
