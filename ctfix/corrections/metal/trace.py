"""The metal in an image, and its trace in the rays. Arrays are ``[batch, row or view, column]``."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_IN_TRACE = 0.02  # voxels of path through the widened mask


def dilate(image: Tensor, reach: int) -> Tensor:
    """The greatest value within ``reach`` pixels along both axes."""
    # Doubling the window takes a fraction of the time that a CPU's max_pool2d does.
    greatest, width = functional.pad(image.float(), (reach,) * 4, value=-math.inf), 1
    while step := min(width, 2 * reach + 1 - width):
        greatest = torch.maximum(greatest[..., step:, :], greatest[..., :-step, :])
        greatest = torch.maximum(greatest[..., step:], greatest[..., :-step])
        width += step
    return greatest


def segment(image: Tensor, threshold: Tensor | float) -> Tensor:
    """Voxels above ``threshold``, less the glow and streaks beside much denser metal."""
    near = dilate(image, 3)
    return ((image > threshold) & (image > 0.2 * near) & (image > 0.1 * dilate(near, 12))).float()


def shown(image: Tensor, mask: Tensor, threshold: float) -> Tensor:
    """Where the uncorrected image stays: the metal, and what is bright on its edge or inside it."""
    enclosed = 1 - dilate(1 - dilate(mask, 4), 4)
    return (mask > 0) | ((dilate(mask, 1) + enclosed > 0) & (image > 0.45 * threshold))


def metal_images(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The two images whose projections describe the metal: its extent, and its values."""
    extent = dilate(mask, 1)
    return extent, image * extent


def in_trace(extent_rays: Tensor) -> Tensor:
    return extent_rays > _IN_TRACE


def inpaint_trace(rays: Tensor, trace: Tensor) -> Tensor:
    """Replace the trace with straight lines between its neighbours in each view."""
    count = rays.shape[2]
    column = torch.arange(count, device=rays.device)
    left = torch.where(trace, -1, column).cummax(2).values
    right = torch.where(trace, count, column).flip(2).cummin(2).values.flip(2)
    # A trace that reaches the detector's edge has one neighbour.
    left = torch.where(left < 0, right, left).clamp_max(count - 1)
    right = torch.where(right == count, left, right)
    share = (column - left) / (right - left).clamp_min(1)
    return torch.lerp(rays.gather(2, left), rays.gather(2, right), share.clamp(0, 1))


def tissue_classes(image: Tensor) -> Tensor:
    """NMAR's prior for an image in which water is 1: air, water, and bone as it stands."""
    smooth = functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
    return torch.where(smooth > 1.3, smooth, (smooth > 0.5).float())


def inpaint_normalised(rays: Tensor, prior_rays: Tensor, trace: Tensor) -> Tensor:
    """NMAR (Meyer et al., 2010), for rays in voxels of water."""
    path = prior_rays.relu() + 3  # keeps the ratio tame where a ray meets only air
    return torch.where(trace, inpaint_trace((rays + 3) / path, trace) * path - 3, rays)
