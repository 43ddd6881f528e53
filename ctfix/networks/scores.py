"""Image quality, one figure per image of a batch ``[batch, row, column]``."""

import torch
from torch import Tensor
from torch.nn import functional


def mean_square(error: Tensor, weights: Tensor | None = None) -> Tensor:
    if weights is None:
        return error.square().mean((1, 2))
    weights = weights.expand_as(error)
    return (error.square() * weights).sum((1, 2)) / weights.sum((1, 2)).clamp_min(1e-9)


def psnr(image: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    """In dB, the peak being the truth's maximum where the weights are not zero."""
    peak = (truth if weights is None else truth * (weights > 0)).amax((1, 2))
    return 10 * torch.log10(peak.square() / mean_square(image - truth, weights).clamp_min(1e-30))


def ssim(image: Tensor, truth: Tensor, data_range: Tensor) -> Tensor:
    """Wang et al.'s index with a 7 x 7 window and sample covariance, as in scikit-image."""
    x, y = (values / data_range.reshape(-1, 1, 1) for values in (image, truth))
    means = functional.avg_pool2d(torch.stack([x, y, x * x + y * y, x * y], 1), 7, 1)
    x, y, squares, product = means.unbind(1)
    brightness = (2 * x * y + 0.01**2) / (x * x + y * y + 0.01**2)
    covariance, variances = (49 / 48 * v for v in (product - x * y, squares - x * x - y * y))
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean((1, 2))


def log_error(error: Tensor, floor: float, weights: Tensor | None = None) -> Tensor:
    """A loss that values each decibel alike, in easy and hard cases, down to RMS ``floor``."""
    return torch.log(mean_square(error, weights) + floor**2).mean() / 2
