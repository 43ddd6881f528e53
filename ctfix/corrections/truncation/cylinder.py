"""Water-cylinder extrapolation (Hsieh et al., 2004), the classical way to extend a sinogram."""

import torch
from torch import Tensor
from torch.nn import functional


def cylinder_tails(
    sinograms: Tensor, attenuation: Tensor | float, length: int, fitted: int = 12
) -> Tensor:
    """The ``length`` columns that follow ``[batch, view, column]``, as the shadow of a disc.

    The disc matches the edge's value, and its slope over the last ``fitted`` columns.
    ``attenuation`` is per column.
    """
    edge = sinograms[..., -1:].relu()
    position = torch.arange(fitted, device=sinograms.device) - (fitted - 1) / 2
    slope = (sinograms[..., -fitted:] * position).sum(2, keepdim=True) / position.square().sum()
    slope = smooth_views(slope, sinograms.shape[1] // 72)
    half_chord = edge / (2 * attenuation)
    beyond_middle = (-slope * half_chord / (2 * attenuation)).relu()
    distance = torch.arange(1, length + 1, device=sinograms.device)
    squared = half_chord.square() - distance * (distance + 2 * beyond_middle)
    return 2 * attenuation * squared.relu().sqrt()


def smooth_views(values: Tensor, reach: int) -> Tensor:
    """The running mean of ``[batch, view, column]`` over ``reach`` views either way."""
    window, margin = (2 * reach + 1, 1), (reach, 0)
    return functional.avg_pool2d(values, window, 1, margin, count_include_pad=False)
