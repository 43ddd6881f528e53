"""The CPU's operators behind the `Engine` interface."""

from ctfix.blocks.workspace import Workspace
from ctfix.recon.cpu import operators
from ctfix.recon.host import HostEngine


class CpuEngine(HostEngine):
    slab_depth = 128
    chunk_bytes = 32 << 20
    backproject = staticmethod(operators.backproject)
    project = staticmethod(operators.project)

    def room(self, work: Workspace) -> int:
        return work.free_bytes
