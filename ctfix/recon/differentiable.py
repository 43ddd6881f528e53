"""Fan and parallel FBP and projection for training, on the CPU or a GPU.

They use the weights, filter and kernels of `ctfix.recon.fbp`, each with its exact transpose as
its gradient. A batch stands in for the detector's rows. Results are float32, even under autocast.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctfix.data import FilterName
from ctfix.geometry import Geometry
from ctfix.recon.filters import RowFilter
from ctfix.recon.tensors import place

Operator = Callable[[Tensor], Tensor]


def fbp(sinograms: Tensor, geometry: Geometry, filter: FilterName = "ramp") -> Tensor:
    """``[batch, view, column]`` to ``[batch, size, size]``, 0 outside the field."""
    geometry = _one_slice(geometry, sinograms, (geometry.views, geometry.columns))
    row_filter = RowFilter.create(
        geometry, filter, partial(place, device=sinograms.device), torch.fft
    )
    filtered = row_filter(sinograms.float()[:, :, None])[:, :, 0]
    to_voxels, to_rays = _operators(row_filter.geometry, sinograms.is_cuda, joseph=False)
    return _Linear.apply(filtered, to_voxels, to_rays)


def project(images: Tensor, geometry: Geometry) -> Tensor:
    """``[batch, size, size]`` to ``[batch, view, column]``, in the images' unit times mm."""
    geometry = _one_slice(geometry, images, (geometry.size, geometry.size))
    to_voxels, to_rays = _operators(geometry, images.is_cuda, joseph=True)
    return _Linear.apply(images.float(), to_rays, to_voxels)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, operator: Operator, transpose: Operator) -> Tensor:
        context.reversed = transpose, operator
        # A view, which the operators may return, could not be changed in place afterwards.
        return operator(values.detach()).contiguous().detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradients[0], *context.reversed), None, None


def _one_slice(geometry: Geometry, batch: Tensor, shape: tuple[int, int]) -> Geometry:
    if geometry.beam == "cone":
        raise ValueError("the differentiable operators take fan and parallel beams")
    if batch.shape[1:] != shape:
        raise ValueError(f"expected a batch of {shape}, not {tuple(batch.shape)}")
    return replace(geometry, rows=1, slices=1)


def _operators(geometry: Geometry, on_gpu: bool, joseph: bool) -> tuple[Operator, Operator]:
    """The operator from rays to voxels, and its transpose."""
    if on_gpu:
        from ctfix.recon.cuda.stacks import to_rays, to_voxels
    else:
        to_rays, to_voxels = _cpu_to_rays, _cpu_to_voxels
    return (
        partial(to_voxels, geometry=geometry, joseph=joseph),
        partial(to_rays, geometry=geometry, joseph=joseph),
    )


def _cpu_to_voxels(sinograms: Tensor, geometry: Geometry, *, joseph: bool) -> Tensor:
    from ctfix.recon.cpu import operators

    geometry = replace(geometry, rows=len(sinograms), slices=len(sinograms))
    views, images = sinograms.numpy().swapaxes(0, 1), np.empty(geometry.volume_shape, np.float32)
    if joseph:
        operators.project_transposed(views, geometry, images)
    else:
        operators.backproject([(slice(None), views)], geometry, images, slice(None))
    return torch.from_numpy(images)


def _cpu_to_rays(images: Tensor, geometry: Geometry, *, joseph: bool) -> Tensor:
    from ctfix.recon.cpu import operators

    geometry = replace(geometry, rows=len(images), slices=len(images))
    sinograms = np.empty((len(images), geometry.views, geometry.columns), np.float32)
    operator = operators.project if joseph else operators.backproject_transposed
    operator(images.numpy(), geometry, sinograms.swapaxes(0, 1))
    return torch.from_numpy(sinograms)
