"""The projector's operations on tensors. Each is linear, so its gradient is its transpose."""

from typing import Any, Literal

import torch
from torch import Tensor

from ctfix.compute.arrays import Device, empty_store
from ctfix.compute.blocks import read_in_place
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators.kernels import kernels_of

Operation = Literal["forward", "adjoint", "backproject_fdk", "backproject_fdk_adjoint"]
_TRANSPOSE = {
    "forward": "adjoint",
    "adjoint": "forward",
    "backproject_fdk": "backproject_fdk_adjoint",
    "backproject_fdk_adjoint": "backproject_fdk",
}


class LinearOperation(torch.autograd.Function):
    """Runs the kernels of the device that the tensor is on. Results are float32."""

    @staticmethod
    def forward(
        context: Any, values: Tensor, name: Operation, geometry: CircularGeometry, grid: VolumeGrid
    ) -> Tensor:
        context.transpose = _TRANSPOSE[name], geometry, grid
        device: Device = "cuda" if values.is_cuda else "cpu"
        kernels, values = kernels_of(device), values.detach()
        with torch.cuda.device_of(values):  # kernels and allocations use the current GPU
            if name == "forward":
                result = kernels.forward(values, geometry, grid)
            elif name == "adjoint":
                result = kernels.adjoint(values, geometry, grid)
            elif name == "backproject_fdk_adjoint":
                result = kernels.backproject_fdk_adjoint(values, geometry, grid)
            else:
                volume, whole = empty_store(grid.shape, device), slice(0, grid.slices)
                kernels.backproject_fdk([(slice(None), values)], geometry, grid)(volume, whole)
                result = read_in_place(volume, whole)
        return torch.as_tensor(result).detach()  # autograd forbids changing a view in place

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return LinearOperation.apply(gradients[0], *context.transpose), None, None, None
