"""Segmenting metal, and inpainting its trace. Tensors are ``[batch, row or view, column]``."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_IN_TRACE = 0.02  # voxels of path through the widened mask


def dilate(image: Tensor, reach: int) -> Tensor:
    """The greatest value within ``reach`` pixels along both axes."""
    # This doubles the window in steps. On a CPU, max_pool2d takes up to 27 times as long.
    greatest, width = functional.pad(image.float(), (reach,) * 4, value=-math.inf), 1
    while step := min(width, 2 * reach + 1 - width):
        greatest = torch.maximum(greatest[..., step:, :], greatest[..., :-step, :])
        greatest = torch.maximum(greatest[..., step:], greatest[..., :-step])
        width += step
    return greatest


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """A soft threshold: 0 up to ``low``, rising linearly to 1 at ``high``."""
    return ((values - low) / (high - low)).clamp(0, 1)


def segment(image: Tensor, threshold: Tensor | float) -> Tensor:
    """Voxels above ``threshold``, less the glow and streaks beside much denser metal."""
    near = dilate(image, 3)
    return ((image > threshold) & (image > 0.2 * near) & (image > 0.1 * dilate(near, 12))).float()


def metal_images(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The two images whose projections describe the metal: its extent, and its values."""
    extent = dilate(mask, 1)
    return extent, image * extent


def in_trace(paths: Tensor) -> Tensor:
    """Which rays meet the metal, from their paths through its extent."""
    return paths > _IN_TRACE


def inpaint_trace(sinograms: Tensor, trace: Tensor) -> Tensor:
    """Replace the trace with straight lines between its neighbours in each view."""
    count = sinograms.shape[2]
    column = torch.arange(count, device=sinograms.device)
    left = torch.where(trace, -1, column).cummax(2).values
    right = torch.where(trace, count, column).flip(2).cummin(2).values.flip(2)
    # A trace that reaches the detector's edge has one neighbour.
    left = torch.where(left < 0, right, left).clamp_max(count - 1)
    right = torch.where(right == count, left, right)
    share = (column - left) / (right - left).clamp_min(1)
    return torch.lerp(sinograms.gather(2, left), sinograms.gather(2, right), share.clamp(0, 1))


def inpaint_normalised(sinograms: Tensor, prior: Tensor, trace: Tensor) -> Tensor:
    """NMAR (Meyer et al., Med. Phys. 37, 2010), for line integrals in voxels of water."""
    path = prior.relu() + 3  # keeps the ratio tame where a ray meets only air
    return torch.where(trace, inpaint_trace((sinograms + 3) / path, trace) * path - 3, sinograms)
