"""Restoring the faint features that the denoising network erased along with the noise.

Slices are ``[batch, row, column]``, and the main material is 1. A voxel only ever gets back what
was taken from its own surroundings in its own slice, so nothing is drawn that was not measured.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ctfix.corrections.metal.trace import dilate, ramp

REACH = 4  # slices on either side that count as evidence
_REACHES = 0, 1, REACH  # features are sought in one slice, and in means over this many each side
_EDGE_STEP = 0.25  # a step this high was kept, and sharpening it is no loss
_FINE_BLUR = 0.8  # voxels; what comes back would otherwise drown in its own noise again

# From here on, lengths are in cells of 2 x 2 voxels.
_BROAD_BLUR, _AIR_BLUR, _SHADING_BLUR, _REGION_SIDE = 1.4, 3.0, 6.0, 8
_SPECK, _GRAIN = (0.0, 0.0, 0.0), (1.0, 1.0, 0.0)  # a Gaussian's length, width and angle
_CRACKS = [(4.0, 0.55, turn * math.pi / 12) for turn in range(12)]

# Each pair is where giving back begins, and where it is complete.
_SIGNIFICANT = 4.5, 6.0  # standard deviations
_TEXTURED = 0.46, 0.58  # grains over specks: 0.3 to 0.4 in a scan's noise, 0.45 in white noise
_MORE_THAN_AIR = 0.003, 0.007


def removed_detail(before: Tensor, after: Tensor, field: Tensor) -> Tensor:
    """What the denoiser removed, and exactly 0 on edges and outside the field."""
    is_even = (dilate(after, 2) + dilate(-after, 2) < _EDGE_STEP) & field
    return _blur((before - after) * is_even, _FINE_BLUR) * is_even


def restore(after: Tensor, removed: Tensor, cells_around: Tensor) -> Tensor:
    """Give the denoised slices ``after`` their erased features back.

    ``removed`` is their `removed_detail`, and ``cells_around`` is that binned to cells, with
    `REACH` more slices each side. In matter, local means always come back, which keeps densities.
    Finer detail comes back where it stands out from the noise around it.
    """
    removed_cells = cells_around[REACH:-REACH]
    matter = ramp(_blur(bin_to_cells(after) + removed_cells, _AIR_BLUR), *_MORE_THAN_AIR)
    windows = cells_around.unfold(0, 2 * REACH + 1, 1)
    means = [windows[..., REACH - reach : REACH + reach + 1].mean(-1) for reach in _REACHES]
    counted = bin_to_cells((removed != 0).float())[:, None]
    flaw, texture = _detect_features(torch.stack(means, 1), counted)
    share = _blur(dilate(torch.maximum(flaw, texture * matter), 1), 0.7)
    broad = _cells_to_voxels(_blur(removed_cells, _BROAD_BLUR) * matter, after)
    return after + torch.lerp(broad, removed, _cells_to_voxels(share, after)) * (removed != 0)


def bin_to_cells(images: Tensor) -> Tensor:
    return functional.avg_pool2d(images, 2, ceil_mode=True)


def _detect_features(cells: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """Evidence of a flaw and of a texture, from 0 to 1; ``cells`` has a channel for each reach."""
    score, noise = torch.zeros_like(cells), {}
    # Each shape has its own noise, so streaks raise the bar for cracks that run their way.
    for shape, mean in _matched_filters(cells):
        strength = mean.abs()
        noise[shape] = _regional_noise(strength, counted)
        score = torch.maximum(score, strength / _regions_to_cells(noise[shape], cells))
    coarseness = _regions_to_cells(noise[_GRAIN] / noise[_SPECK], cells)
    return ramp(score.amax(1), *_SIGNIFICANT), ramp(coarseness.amax(1), *_TEXTURED)


def _matched_filters(cells: Tensor) -> Iterator[tuple[tuple[float, float, float], Tensor]]:
    """Yield each Gaussian shape, and the cells filtered with it after shading is removed."""
    rows, columns = cells.shape[2:]
    padded = [32 * math.ceil(count / 32 + 0.4) for count in (rows, columns)]
    down = torch.fft.fftfreq(padded[0], device=cells.device)[:, None] * math.tau
    right = torch.fft.rfftfreq(padded[1], device=cells.device) * math.tau

    def gaussian(length: float, width: float, angle: float) -> Tensor:
        along = right * math.cos(angle) + down * math.sin(angle)
        across = down * math.cos(angle) - right * math.sin(angle)
        return torch.exp(-0.5 * ((length * along) ** 2 + (width * across) ** 2).clamp_max(40))

    spectrum = torch.fft.rfft2(cells, padded) * (1 - gaussian(_SHADING_BLUR, _SHADING_BLUR, 0))
    for shape in (_SPECK, _GRAIN, *_CRACKS):
        yield shape, torch.fft.irfft2(spectrum * gaussian(*shape), padded)[..., :rows, :columns]


def _regional_noise(magnitudes: Tensor, counted: Tensor) -> Tensor:
    """Each region's standard deviation, from the mean root, which a lone feature hardly raises."""

    def regional(values: Tensor) -> Tensor:
        regions = functional.avg_pool2d(values, _REGION_SIDE, ceil_mode=True)
        return functional.avg_pool2d(regions, 5, 1, 2)

    root = regional(magnitudes.sqrt() * counted) / regional(counted).clamp_min(1e-6)
    return (root / 0.822).square() + 1e-9  # the mean root of a unit normal's magnitude


def _regions_to_cells(regions: Tensor, cells: Tensor) -> Tensor:
    return functional.interpolate(regions, cells.shape[2:], mode="bilinear")


def _cells_to_voxels(cells: Tensor, like: Tensor) -> Tensor:
    doubled = functional.interpolate(cells[:, None], scale_factor=2, mode="bilinear")
    return doubled[:, 0, : like.shape[1], : like.shape[2]]


def _blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur by shifted sums; on a CPU, conv2d of one channel takes 46 times as long."""
    reach = math.ceil(2.5 * sigma)
    taps = [math.exp(-0.5 * (shift / sigma) ** 2) for shift in range(-reach, reach + 1)]
    blurred = functional.pad(images, (reach,) * 4)
    for axis in (1, 2):
        wide, length = blurred, images.shape[axis]
        blurred = torch.zeros_like(wide.narrow(axis, 0, length))
        for shift, tap in enumerate(taps):
            blurred.add_(wide.narrow(axis, shift, length), alpha=tap / sum(taps))
    return blurred
