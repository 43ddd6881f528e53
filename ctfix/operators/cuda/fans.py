"""Launching fan and parallel kernels on ``[slice, row, column]`` and ``[view, row, column]``."""

import torch
import triton
from torch import Tensor

from ctfix.compute.gpu import small_tensor
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators import kernel_geometry as derived
from ctfix.operators.cuda import fan_kernels

GROUP = 4  # slices that a thread serves together


def to_voxels(
    views: Tensor, geometry: CircularGeometry, grid: VolumeGrid, *, joseph: bool
) -> Tensor:
    """FDK's backprojection or, with ``joseph``, the adjoint of projection."""
    source = _grouped(views.swapaxes(0, 1))
    return _launch(fan_kernels.to_voxels, source, grid.shape[1:], (8, 16), geometry, grid, joseph)


def to_rays(
    images: Tensor, geometry: CircularGeometry, grid: VolumeGrid, *, joseph: bool
) -> Tensor:
    """The adjoint of FDK's backprojection or, with ``joseph``, projection."""
    grouped, shape = _grouped(images), (geometry.views, geometry.columns)
    source = torch.stack([grouped, grouped.transpose(1, 2)], 1)
    sinograms = _launch(fan_kernels.to_rays, source, shape, (32, 4), geometry, grid, joseph)
    return sinograms.swapaxes(0, 1)


def _grouped(planes: Tensor) -> Tensor:
    if missing := -len(planes) % GROUP:
        planes = torch.nn.functional.pad(planes, (0, 0, 0, 0, 0, missing))
    return planes.unflatten(0, (-1, GROUP)).movedim(1, -1)


def _launch(
    kernel: triton.JITFunction,
    source: Tensor,
    shape: tuple[int, int],
    tile: tuple[int, int],
    geometry: CircularGeometry,
    grid: VolumeGrid,
    joseph: bool,
) -> Tensor:
    scan = derived.KernelGeometry.of(geometry, grid)
    result = source.new_empty((len(source), *shape, GROUP))
    tiles = triton.cdiv(shape[1], tile[0]) * triton.cdiv(shape[0], tile[1])
    kernel[tiles, len(source)](
        source.contiguous(), result,
        small_tensor(derived.cosines_and_sines(geometry), source.device),
        geometry.views, scan.columns, scan.size, derived.field_limit(geometry, grid),
        scan.axis_column, scan.columns_per_voxel, scan.divergence, scan.voxel_mm, joseph, *tile,
    )  # fmt: skip
    return result.movedim(-1, 1).flatten(0, 1)[: grid.slices]
