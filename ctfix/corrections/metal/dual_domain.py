"""The joint network of doi:10.3390/app14083261: a UNet on the rays, FBP, a ResNet on the image."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from ctfix.networks.unet import (
    ResidualBlock,
    convolution,
    pad_to_multiple,
    reduced_precision,
    zero_initialise,
)

REFERENCE_KEV = 100.0
# The paper's voxel. Attenuation per voxel of this size is what the ResNet sees, at any scale.
TRAINING_VOXEL_MM = 0.1
_LEVEL = 0.3  # per mm: iron at the reference energy
_WIDTHS = (16, 32, 48, 64, 64, 96)


class SinogramUNet(nn.Module):
    """Five strided 3 x 3 steps down, five 1 x 1 steps up, and a residual output."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.stem = convolution(1, _WIDTHS[0])
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.SiLU(), ResidualBlock(b)) for a, b in steps
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in steps)
        self.up = nn.ModuleList(ResidualBlock(a) for a, _ in steps)
        self.head = zero_initialise(convolution(_WIDTHS[0], 1))

    def forward(self, rays: Tensor) -> Tensor:
        with reduced_precision(rays):
            features = functional.silu(
                self.stem(pad_to_multiple(rays[:, None], 2 ** len(self.down)) - 1)
            )
            skips = []
            for down in self.down:
                skips.append(features)
                features = down(features)
            for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
                features = up(
                    functional.interpolate(narrow(features), scale_factor=2) + skips.pop()
                )
            change = self.head(features)[:, 0, : rays.shape[1], : rays.shape[2]]
        # Small steps, because the ramp filter magnifies their rounding.
        return rays + 0.25 * change.float()


class ImageResNet(nn.Module):
    """Four residual blocks, and a residual output."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(convolution(1, 32), *(ResidualBlock(32) for _ in range(4)))
        self.head = zero_initialise(convolution(32, 1))

    def forward(self, image: Tensor) -> Tensor:
        with reduced_precision(image, also_on_cpu=True):
            change = self.head(self.body(image[:, None] * (4 / _LEVEL)))[:, 0]
        return image + change.float() * (_LEVEL / 4)


class DualDomain(nn.Module):
    """The two networks; FBP runs between them."""

    def __init__(self) -> None:
        super().__init__()
        self.rays, self.image = SinogramUNet(), ImageResNet()
