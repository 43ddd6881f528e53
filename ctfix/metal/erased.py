"""Giving back what a denoiser took from a part that was more than noise.

Slices are ``[batch, row, column]``, and the main material is 1. A voxel only ever gets back what
was taken from its own surroundings in its own slice, so nothing is drawn that was not measured.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ctfix.metal.trace import dilate

REACH = 4  # slices on either side that count as evidence
_REACHES = 0, 1, REACH
_EDGE = 0.25  # a step this high was kept, and sharpening it is no loss
_FINE_BLUR = 0.8  # voxels; what comes back would otherwise drown in its own noise again

# From here on, lengths are in cells of 2 x 2 voxels.
_BROAD_BLUR, _AIR_BLUR, _SHADING, _REGION = 1.4, 3.0, 6.0, 8
_SPECK, _GRAIN = (0.0, 0.0, 0.0), (1.0, 1.0, 0.0)  # a Gaussian's length, width and angle
_CRACKS = [(4.0, 0.55, turn * math.pi / 12) for turn in range(12)]

# Each pair is where giving back begins, and where it is complete.
_SIGNIFICANT = 4.0, 5.5  # standard deviations
_TEXTURED = 0.46, 0.58  # grains over specks: 0.3 to 0.4 in a scan's noise, 0.45 in white noise
_MORE_THAN_AIR = 0.003, 0.007


def taken(before: Tensor, after: Tensor) -> Tensor:
    """What the denoiser removed, and exactly 0 on edges and outside the field."""
    is_even = (dilate(after, 2) + dilate(-after, 2) < _EDGE) & (before != 0)
    return _blurred((before - after) * is_even, _FINE_BLUR) * is_even


def restored(after: Tensor, removed: Tensor) -> Tensor:
    """``after`` with its features, given `taken` of its slices and of `REACH` more on each side.

    In matter, local means always come back. That keeps densities, and lets averaging find what it
    would have found. Finer detail comes back where it stands out from the noise around it.
    """
    own, cells = removed[REACH:-REACH], _in_cells(removed)
    counted, own_cells = _in_cells((own != 0).float()), cells[REACH:-REACH]
    matter = _ramp(_blurred(_in_cells(after) + own_cells, _AIR_BLUR), *_MORE_THAN_AIR)
    share = torch.zeros_like(matter)
    for reach in _REACHES:
        near = cells[REACH - reach : len(cells) - REACH + reach].unfold(0, 2 * reach + 1, 1)
        flaw, texture = _evidence(near.mean(-1), counted)
        share = torch.maximum(share, torch.maximum(flaw, texture * matter))
    broad, share = _blurred(own_cells, _BROAD_BLUR) * matter, _blurred(dilate(share, 1), 0.7)
    return after + torch.lerp(_in_voxels(broad, own), own, _in_voxels(share, own)) * (own != 0)


def _evidence(cells: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """From 0 on noise to 1: of a speck, grain or crack, and of a texture."""
    strength = _matched(cells).abs()
    # Each shape has its own noise, so streaks raise the bar for cracks that run their way.
    noise = _deviation(strength, counted[:, None])
    flaw = _ramp((strength / noise).amax(1), *_SIGNIFICANT)
    return flaw, _ramp(noise[:, 1] / noise[:, 0], *_TEXTURED)


def _matched(cells: Tensor) -> Tensor:
    """The mean under each shape, less the shading around it, as ``[batch, shape, row, column]``."""
    rows, columns = cells.shape[1:]
    padded = [32 * math.ceil(count / 32 + 0.4) for count in (rows, columns)]
    down = torch.fft.fftfreq(padded[0], device=cells.device)[:, None] * math.tau
    right = torch.fft.rfftfreq(padded[1], device=cells.device) * math.tau
    length, width, angle = cells.new_tensor([_SPECK, _GRAIN, *_CRACKS]).T[..., None, None]
    along = right * (length * angle.cos()) + down * (length * angle.sin())
    across = down * (width * angle.cos()) - right * (width * angle.sin())
    passed = torch.exp(-0.5 * (along.square() + across.square()).clamp_max(40))
    passed *= 1 - torch.exp(-0.5 * (_SHADING**2 * (right.square() + down.square())).clamp_max(40))
    means = torch.fft.irfft2(torch.fft.rfft2(cells, padded)[:, None] * passed, padded)
    return means[..., :rows, :columns]


def _deviation(magnitudes: Tensor, counted: Tensor) -> Tensor:
    """The regional standard deviation, from the mean root, which a lone feature hardly raises."""

    def regional(values: Tensor) -> Tensor:
        return functional.avg_pool2d(
            functional.avg_pool2d(values, _REGION, ceil_mode=True), 5, 1, 2
        )

    root = regional(magnitudes.sqrt() * counted) / regional(counted).clamp_min(1e-6)
    deviation = (root / 0.822).square() + 1e-9  # the mean root of a unit normal's magnitude
    return functional.interpolate(deviation, magnitudes.shape[2:], mode="bilinear")


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def _in_cells(images: Tensor) -> Tensor:
    return functional.avg_pool2d(images, 2, ceil_mode=True)


def _in_voxels(cells: Tensor, like: Tensor) -> Tensor:
    doubled = functional.interpolate(cells[:, None], scale_factor=2, mode="bilinear")
    return doubled[:, 0, : like.shape[1], : like.shape[2]]


def _blurred(images: Tensor, sigma: float) -> Tensor:
    """Shifted sums: a CPU's convolution is slow on a single channel."""
    reach = math.ceil(2.5 * sigma)
    taps = [math.exp(-0.5 * (shift / sigma) ** 2) for shift in range(-reach, reach + 1)]
    blurred = functional.pad(images, (reach,) * 4)
    for axis in (1, 2):
        wide, length = blurred, images.shape[axis]
        blurred = torch.zeros_like(wide.narrow(axis, 0, length))
        for shift, tap in enumerate(taps):
            blurred.add_(wide.narrow(axis, shift, length), alpha=tap / sum(taps))
    return blurred
