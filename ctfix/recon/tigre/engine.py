"""TIGRE's ``Ax`` and ``Atb`` behind the `Engine` interface.

Its own ``fdk`` is not used: that is wrong for short scans, uneven views and most offset detectors.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.geometry import Geometry
from ctfix.recon.host import HostEngine, StoreSlab
from ctfix.recon.plan import DEEPEST_SLAB
from ctfix.recon.rays import Rays, field_limits, reached, slice_steps, squared_radii
from ctfix.recon.tigre.mapping import tigre_fields
from ctfix.recon.tigre.process import shared_process

PROCESS_BYTES = 512 << 20  # about what Python, TIGRE and the CUDA runtime take once they work


class TigreEngine(HostEngine):
    slab_depth = DEEPEST_SLAB
    chunk_bytes = 1 << 30

    def room(self, work: Workspace) -> int:
        """Blocks are held twice here and once in TIGRE's process."""
        return max(work.free_bytes - PROCESS_BYTES, 0) // 3

    def sum_views(
        self, chunks: Iterable[tuple[slice, np.ndarray]], geometry: Geometry
    ) -> StoreSlab:
        sums = np.zeros(geometry.volume_shape, np.float32)
        for views, filtered in chunks:
            part = replace(geometry, angles_rad=geometry.angles_rad[views])
            if geometry.beam == "cone":  # TIGRE fades to 0 over the outer half of the end rows
                part = part.take_rows(-1, part.rows + 1)
                filtered = np.pad(filtered, [(0, 0), (1, 1), (0, 0)], "edge")
            if geometry.beam == "fan":
                for row in range(geometry.rows):
                    one = slice(row, row + 1)
                    sums[one] += _call(_one_slice(part), filtered[:, one], projecting=False)
            else:
                sums += _call(part, filtered, projecting=False)
        radii = squared_radii(geometry.size)
        for plane, limit in zip(sums, field_limits(geometry), strict=True):
            plane[radii > limit] = 0
        return lambda volume, slab: volume.__setitem__(slab, sums)

    def project(self, volume: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
        if geometry.beam == "fan":
            for row in range(geometry.rows):
                out[:, row] = _call(_one_slice(geometry), volume[row, None], projecting=True)[:, 0]
            return
        if geometry.beam == "cone":
            rays = Rays.of(geometry)
            slices = reached(
                slice_steps(geometry), rays.centre_row, rays.centre_slice, geometry.rows
            )
            volume = volume.take(slices, 0, mode="clip")
            geometry = geometry.take_slices(slices.start, slices.stop)
        out[:] = _call(geometry, volume, projecting=True)


def _one_slice(fan: Geometry) -> Geometry:
    """TIGRE knows a fan only as the middle of a cone."""
    return replace(fan, rows=1, slices=1)


def _call(geometry: Geometry, array: np.ndarray, *, projecting: bool) -> np.ndarray:
    fields = tigre_fields(geometry) | {"projecting": projecting}
    if projecting:
        return shared_process().call(fields, array[:, ::-1])
    return shared_process().call(fields, array)[:, ::-1]
