"""The CPU's operators behind the `Engine` interface."""

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.geometry import Geometry
from ctfix.recon.cpu import operators
from ctfix.recon.host import HostEngine
from ctfix.recon.plan import DEEPEST_SLAB


class CpuEngine(HostEngine):
    slab_depth = DEEPEST_SLAB
    chunk_bytes = 32 << 20
    sum_views = staticmethod(operators.sum_views)
    project = staticmethod(operators.project)

    def room(self, work: Workspace) -> int:
        """Measured with the kernel loaded: Numba's compiler takes memory of its own."""
        one_voxel = Geometry.create("parallel", angles_rad=np.zeros(1), columns=1)
        operators.project(np.zeros((1, 1, 1), np.float32), one_voxel, self.empty((1, 1, 1)))
        return work.free_bytes
