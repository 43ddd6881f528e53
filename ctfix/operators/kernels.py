"""What each engine provides for circular scans: a module of functions on blocks in memory."""

from collections.abc import Callable, Iterable
from typing import Protocol

from ctfix.compute.arrays import Device
from ctfix.compute.backend import Backend, EngineName
from ctfix.compute.blocks import Array, Store
from ctfix.geometry import CircularGeometry, VolumeGrid

ViewChunks = Iterable[tuple[slice, Array]]  # ranges of views, each with its projections
StoreSlab = Callable[[Store, slice], None]  # writes finished slices to ``store[slab]``


class Kernels(Protocol):
    """The methods of `Projector` on one block. They take arrays and tensors alike."""

    DEVICE: Device  # where its blocks are held
    SLAB_DEPTH: int  # how many slices or rows it computes best at once
    CHUNK_BYTES: int  # how much of the filtered views it takes best at once

    def room(self, backend: Backend) -> int:
        """The bytes that its blocks may take."""

    def forward(self, volume: Array, geometry: CircularGeometry, grid: VolumeGrid) -> Array: ...

    def adjoint(self, views: Array, geometry: CircularGeometry, grid: VolumeGrid) -> Array: ...

    def backproject_fdk(
        self, chunks: ViewChunks, geometry: CircularGeometry, grid: VolumeGrid
    ) -> StoreSlab:
        """Sum the views. Storing the slices is left for later, so that it can overlap more work."""

    def backproject_fdk_adjoint(
        self, volume: Array, geometry: CircularGeometry, grid: VolumeGrid
    ) -> Array: ...


def kernels_of(engine: EngineName) -> Kernels:
    """Import an engine's kernels, and with them Numba or PyTorch, which take a while."""
    if engine == "cuda":
        from ctfix.operators.cuda import circular as cuda

        return cuda
    if engine == "tigre":
        from ctfix.operators.tigre import circular as tigre

        return tigre
    from ctfix.operators.cpu import circular as cpu

    return cpu
