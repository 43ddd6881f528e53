"""PIDNet (doi:10.3390/e26020101): truncation removal learned from unpaired polar images."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctfix.networks.unet import PolarConv, reduced_precision, zero_initialise

MEAN_LEVEL = 0.1  # of a slice whose 12-bit range spans 0 to 1; the loss weights depend on it
_WIDTHS = (24, 48, 64, 96, 96)

# The image and the encoder's five feature maps. Sums and differences apply to each.
Latent = list[Tensor]


def scale_of(polar: Tensor) -> Tensor:
    return polar.abs().mean((-2, -1), keepdim=True).clamp_min(1e-12) / MEAN_LEVEL


def input_channels(polar: Tensor) -> Tensor:
    """Stack a scaled image with a copy that magnifies how far its air is from zero."""
    relative = polar / MEAN_LEVEL
    return torch.stack([2 * torch.asinh(relative / 2) - 1, torch.tanh(6 * relative)], 1)


class Encoder(nn.Module):
    """Five convolutions, three of which halve the size."""

    def __init__(self) -> None:
        super().__init__()
        # The last is spread along the angle: the whole rim sets the level in the middle.
        shapes = (3, 1, 1), (4, 2, 1), (4, 2, 1), (4, 2, 1), (5, 1, 6)
        layers = zip(pairwise((2, *_WIDTHS)), shapes, strict=True)
        self.layers = nn.ModuleList(PolarConv(*widths, *shape) for widths, shape in layers)

    def forward(self, polar: Tensor) -> Latent:
        latent = [polar[:, None]]
        features = input_channels(polar)
        with reduced_precision(polar):
            for layer in self.layers:
                features = functional.leaky_relu(layer(features), 0.2)
                latent.append(features)
        return latent


class Decoder(nn.Module):
    """Five convolutions, three of which follow a doubling of the size."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(PolarConv(b, a) for a, b in pairwise(_WIDTHS))
        self.head = zero_initialise(PolarConv(_WIDTHS[0], 1))

    def forward(self, latent: Latent) -> Tensor:
        image, *skips, features = latent
        with reduced_precision(image):
            for layer, skip in zip(self.layers[::-1], skips[::-1], strict=True):
                features = functional.interpolate(features, skip.shape[2:], mode="nearest")
                features = functional.leaky_relu(layer(features), 0.2) + skip
            return (image + 2 * MEAN_LEVEL * self.head(features).float())[:, 0]


class Pidnet(nn.Module):
    """The half of PIDNet that corrects. `ctfix.training.truncation.pidnet` has the rest."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.clean_decoder = Encoder(), Decoder()

    def forward(self, polar: Tensor) -> Tensor:
        """The corrected image, in the input's unit."""
        scale = scale_of(polar)
        return self.clean_decoder(self.encoder(polar / scale)) * scale
