"""Differentiable scores (one per image) and losses (one in all) of ``[batch, row, column]``."""

import torch
from torch import Tensor
from torch.nn import functional


def mean_square(error: Tensor, weights: Tensor | None = None) -> Tensor:
    if weights is None:
        return error.square().mean((1, 2))
    weights = weights.expand_as(error)
    return (error.square() * weights).sum((1, 2)) / weights.sum((1, 2)).clamp_min(1e-9)


def psnr(image: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    """Peak signal-to-noise ratio in dB; the peak is the truth's where the weights are not 0."""
    peak = (truth if weights is None else truth * (weights > 0)).amax((1, 2))
    return 10 * torch.log10(peak.square() / mean_square(image - truth, weights).clamp_min(1e-30))


def ssim(image: Tensor, truth: Tensor, data_range: Tensor) -> Tensor:
    """Structural similarity (Wang et al., 2004), with scikit-image's window and covariance."""
    x, y = (values / data_range.reshape(-1, 1, 1) for values in (image, truth))
    means = functional.avg_pool2d(torch.stack([x, y, x * x + y * y, x * y], 1), 7, 1)
    x, y, squares, product = means.unbind(1)
    brightness = (2 * x * y + 0.01**2) / (x * x + y * y + 0.01**2)
    covariance, variances = (49 / 48 * v for v in (product - x * y, squares - x * x - y * y))
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean((1, 2))


def log_error(error: Tensor, floor: float, weights: Tensor | None = None) -> Tensor:
    """The mean log of the RMS error, so that easy and hard cases count alike down to ``floor``."""
    return torch.log(mean_square(error, weights) + floor**2).mean() / 2


def joint_losses(image: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """The dual-domain paper's loss, 0.8 MSE + 0.1 L1 + 0.1 (1 - SSIM), with a true peak of 1."""
    peak = truth.amax((1, 2), keepdim=True).clamp_min(1e-6)
    error = (image - truth) / peak
    return {
        "square": 0.8 * error.square().mean(),
        "absolute": 0.1 * error.abs().mean(),
        "structure": 0.1 * (1 - torch.mean(ssim(image, truth, peak))),
    }
