"""The residual U-Net that the default methods are built from."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.nn import functional

from ctfix.compute.spans import split

TILE = 1024
_CPU_HAS_BFLOAT16 = get_host_cpu_features().get("avx512bf16", False)


class PolarConv(nn.Conv2d):
    """A convolution on ``[angle, radius]`` images, whose first axis wraps around."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, spread: int = 1
    ) -> None:
        """The kernel's taps lie ``spread`` angles apart."""
        reach = (kernel - stride) // 2
        super().__init__(inputs, outputs, kernel, stride, (0, reach), dilation=(spread, 1))
        self.margin = reach * spread

    def forward(self, image: Tensor) -> Tensor:
        before, after = image[..., -self.margin :, :], image[..., : self.margin, :]
        return super().forward(torch.cat([before, image, after], -2))


def convolution(inputs: int, outputs: int, polar: bool = False) -> nn.Conv2d:
    return PolarConv(inputs, outputs) if polar else nn.Conv2d(inputs, outputs, 3, padding=1)


def zero_initialise(layer: nn.Conv2d) -> nn.Conv2d:
    """Zero a layer's parameters, so that the branch that it ends starts out changing nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ResidualBlock(nn.Module):
    def __init__(self, width: int, polar: bool = False) -> None:
        super().__init__()
        self.first = convolution(width, width, polar)
        self.second = zero_initialise(convolution(width, width, polar))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(functional.silu(self.first(features)))


class UNet(nn.Module):
    """A U-Net of residual blocks for images of any size. Its output is zero until it is trained.

    Each 2 x 2 block of pixels is folded into channels first: no detail is lost, and the widest
    level costs a quarter. There is no normalisation, because absolute levels carry the physics.
    """

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], polar: bool = False
    ) -> None:
        super().__init__()
        self.multiple, self.polar = 2 ** len(widths), polar
        self.stem = convolution(4 * inputs, widths[0], polar)
        self.descending = nn.ModuleList(ResidualBlock(w, polar) for w in widths[:-1])
        self.halve = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in pairwise(widths))
        self.bottom = nn.Sequential(*(ResidualBlock(widths[-1], polar) for _ in range(2)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(widths))
        self.ascending = nn.ModuleList(ResidualBlock(w, polar) for w in widths[:-1])
        self.head = zero_initialise(convolution(widths[0], 4 * outputs, polar))

    def forward(self, image: Tensor) -> Tensor:
        """Run on ``[batch, channel, row, column]``; overlapping tiles bound the memory needed."""
        reach = 9 * self.multiple  # further than any output pixel sees
        for axis in (2, 3):
            if image.shape[axis] > TILE + 2 * reach:
                tiles = []
                for tile in split(image.shape[axis], TILE):
                    start = max(tile.start - reach, 0)
                    stop = min(tile.stop + reach, image.shape[axis])
                    result = self.forward(image.narrow(axis, start, stop - start))
                    tiles.append(result.narrow(axis, tile.start - start, tile.stop - tile.start))
                return torch.cat(tiles, axis)
        return self._forward_whole(image)

    def _forward_whole(self, image: Tensor) -> Tensor:
        rows, columns = image.shape[-2:]
        # Polar networks set a whole slice's level, which bfloat16 would round.
        with reduced_precision(image, also_on_cpu=not self.polar):
            folded = functional.pixel_unshuffle(pad_to_multiple(image, self.multiple), 2)
            features = self.stem(folded.contiguous(memory_format=torch.channels_last))
            skips = []
            for block, halve in zip(self.descending, self.halve, strict=True):
                skips.append(block(features))
                features = halve(skips[-1])
            features = self.bottom(features)
            for block, enlarge in zip(self.ascending[::-1], self.enlarge[::-1], strict=True):
                features = block(enlarge(features) + skips.pop())
            result = functional.pixel_shuffle(self.head(features), 2)
        return result[..., :rows, :columns].float()


def pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until both lengths are a ``multiple``."""
    rows, columns = (-length % multiple for length in image.shape[-2:])
    return functional.pad(image, (0, columns, 0, rows), "replicate") if rows or columns else image


def reduced_precision(image: Tensor, also_on_cpu: bool = False) -> torch.autocast:
    """Compute in bfloat16 while training on a GPU and, if asked, on a CPU that has it built in."""
    enabled = torch.is_grad_enabled() if image.is_cuda else also_on_cpu and _CPU_HAS_BFLOAT16
    return torch.autocast(image.device.type, torch.bfloat16, enabled=enabled)
