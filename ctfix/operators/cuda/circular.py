"""The GPU's `Kernels` for circular scans."""

import numpy as np
import torch
from torch import Tensor

from ctfix.compute import gpu
from ctfix.compute.arrays import Device
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Array
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators.cuda import cones, fans
from ctfix.operators.kernels import StoreSlab, ViewChunks

DEVICE: Device = "cuda"
SLAB_DEPTH, CHUNK_BYTES = 64, 256 << 20


def room(backend: Backend) -> int:
    return backend.room("cuda")


def forward(volume: Array, geometry: CircularGeometry, grid: VolumeGrid) -> Tensor:
    if geometry.beam == "cone":
        return cones.forward(gpu.upload(volume), geometry, grid)
    return fans.to_rays(gpu.upload(volume), geometry, grid, joseph=True)


def adjoint(views: Array, geometry: CircularGeometry, grid: VolumeGrid) -> Tensor:
    if geometry.beam == "cone":
        return cones.adjoint(gpu.upload(views), geometry, grid)
    return fans.to_voxels(gpu.upload(views), geometry, grid, joseph=True)


def backproject_fdk(chunks: ViewChunks, geometry: CircularGeometry, grid: VolumeGrid) -> StoreSlab:
    sums, ready = sum_views(chunks, geometry, grid), gpu.mark()
    return lambda store, slab: gpu.write(store, slab, sums, ready)


def sum_views(chunks: ViewChunks, geometry: CircularGeometry, grid: VolumeGrid) -> Tensor:
    """`backproject_fdk`, leaving the slices on the GPU."""
    sums = gpu.GpuArray.empty(grid.shape).tensor.zero_()
    for views, filtered in chunks:
        if geometry.beam == "cone":
            cones.backproject_fdk(gpu.upload(filtered), geometry.take_views(views), grid, sums)
        else:
            sums += fans.to_voxels(
                gpu.upload(filtered), geometry.take_views(views), grid, joseph=False
            )
    limits = geometry.field_of_view(grid).squared_limits(grid)
    squares = torch.arange(1 - grid.size, grid.size, 2, device=sums.device).square()
    radii = squares[:, None] + squares
    for index in np.flatnonzero(limits < limits.max()):  # the kernels knew only the widest field
        sums[index].masked_fill_(radii > int(limits[index]), 0)
    return sums


def backproject_fdk_adjoint(volume: Array, geometry: CircularGeometry, grid: VolumeGrid) -> Tensor:
    if geometry.beam == "cone":
        raise ValueError("in cone beam, FDK has a gradient only on the CPU")
    return fans.to_rays(gpu.upload(volume), geometry, grid, joseph=False)
