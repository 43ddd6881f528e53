"""Fan and parallel operators on ``[slice, row, column]`` and ``[slice, view, column]``."""

import torch
import triton
from torch import Tensor

from ctfix.geometry import Geometry
from ctfix.recon.cuda import stack_kernels
from ctfix.recon.rays import Rays, directions, field_limits
from ctfix.recon.tensors import place

GROUP = 4


def to_voxels(sinograms: Tensor, geometry: Geometry, *, joseph: bool) -> Tensor:
    """Backprojection or, with ``joseph``, the transpose of projection."""
    shape = geometry.size, geometry.size
    images = _launch(stack_kernels.to_voxels, _grouped(sinograms), shape, (8, 16), geometry, joseph)
    return images[: len(sinograms)]


def to_rays(images: Tensor, geometry: Geometry, *, joseph: bool) -> Tensor:
    """The transpose of backprojection or, with ``joseph``, projection."""
    grouped, shape = _grouped(images), (geometry.views, geometry.columns)
    both_ways = torch.stack([grouped, grouped.transpose(1, 2)], 1)
    sinograms = _launch(stack_kernels.to_rays, both_ways, shape, (32, 4), geometry, joseph)
    return sinograms[: len(images)]


def _grouped(planes: Tensor) -> Tensor:
    if missing := -len(planes) % GROUP:
        planes = torch.nn.functional.pad(planes, (0, 0, 0, 0, 0, missing))
    return planes.unflatten(0, (-1, GROUP)).movedim(1, -1)


def _launch(
    kernel: triton.JITFunction,
    source: Tensor,
    shape: tuple[int, int],
    tile: tuple[int, int],
    geometry: Geometry,
    joseph: bool,
) -> Tensor:
    rays, result = Rays.of(geometry), source.new_empty((len(source), *shape, GROUP))
    tiles = triton.cdiv(shape[1], tile[0]) * triton.cdiv(shape[0], tile[1])
    with torch.cuda.device_of(source):
        kernel[tiles, len(source)](
            source.contiguous(),
            result,
            place(directions(geometry), source.device),
            geometry.views,
            rays.columns,
            rays.size,
            int(field_limits(geometry).max()),
            rays.axis_column,
            rays.columns_per_voxel,
            rays.divergence,
            rays.voxel_mm,
            joseph,
            *tile,
        )
    return result.movedim(-1, 1).flatten(0, 1)
