"""`Kernels` from TIGRE's ``Ax`` and ``Atb``.

TIGRE's own ``fdk`` is not used: it is wrong for short scans, uneven views and most offset
detectors. TIGRE has no exact adjoint, so the CPU's stands in. That is the transpose of TIGRE's
projection only as far as the two interpolate alike: within about 1% for a smooth volume.
"""

import numpy as np

from ctfix.compute.arrays import Device, to_numpy
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Array
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators.cpu import circular as cpu
from ctfix.operators.kernel_geometry import KernelGeometry, reached, slice_steps
from ctfix.operators.kernels import StoreSlab, ViewChunks
from ctfix.operators.plan import DEEPEST_SLAB
from ctfix.operators.tigre.mapping import tigre_fields
from ctfix.operators.tigre.process import shared_process

DEVICE: Device = "cpu"
SLAB_DEPTH, CHUNK_BYTES = DEEPEST_SLAB, 1 << 30
PROCESS_BYTES = 512 << 20  # about what Python, TIGRE and the CUDA runtime take in TIGRE's process

adjoint, backproject_fdk_adjoint = cpu.adjoint, cpu.backproject_fdk_adjoint


def room(backend: Backend) -> int:
    """A third of the free memory: blocks are held twice here and once in TIGRE's process."""
    return max(backend.room("cpu") - PROCESS_BYTES, 0) // 3


def forward(volume: Array, geometry: CircularGeometry, grid: VolumeGrid) -> np.ndarray:
    volume = to_numpy(volume)
    if geometry.beam == "cone":  # continue the end slices as far as the rays go
        scan = KernelGeometry.of(geometry, grid)
        slices = reached(
            slice_steps(geometry, grid), scan.centre_row, scan.centre_slice, geometry.rows
        )
        volume, grid = (
            volume.take(slices, 0, mode="clip"),
            grid.take_slices(slices.start, slices.stop),
        )
    return _call(volume, geometry, grid, projecting=True)


def backproject_fdk(chunks: ViewChunks, geometry: CircularGeometry, grid: VolumeGrid) -> StoreSlab:
    sums = np.zeros(grid.shape, np.float32)
    for views, chunk in chunks:
        part, filtered = geometry.take_views(views), to_numpy(chunk)
        if geometry.beam == "cone":  # TIGRE fades to 0 over the outer half of the end rows
            part = part.take_rows(-1, part.rows + 1)
            filtered = np.pad(filtered, [(0, 0), (1, 1), (0, 0)], "edge")
        sums += _call(filtered, part, grid, projecting=False)
    sums[~geometry.field_of_view(grid).mask(grid)] = 0
    return lambda store, slab: store.__setitem__(slab, sums)


def _call(
    array: np.ndarray, geometry: CircularGeometry, grid: VolumeGrid, *, projecting: bool
) -> np.ndarray:
    """Run ``Ax`` or ``Atb``. TIGRE knows a fan only as the middle of a cone, so rows go singly."""
    if geometry.beam == "fan" and geometry.rows > 1:
        one = geometry.take_rows(0, 1), grid.take_slices(0, 1)
        parts = np.split(array, geometry.rows, axis=int(not projecting))
        results = [_call(part, *one, projecting=projecting) for part in parts]
        return np.concatenate(results, axis=int(projecting))
    fields = tigre_fields(geometry, grid) | {"projecting": projecting}
    if projecting:
        return shared_process().call(fields, array[:, ::-1])
    return shared_process().call(fields, array)[:, ::-1]
