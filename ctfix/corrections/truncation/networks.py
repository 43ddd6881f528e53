"""The default truncation models. Each applies one U-Net four times, refining its own result.

Both work on a coarse polar grid and divide by the input's mean, so they cannot draw fine detail
and are indifferent to size, unit and density.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ctfix.corrections.truncation.polar import (
    PolarOperator,
    centres,
    fbp_matrices,
    outer_edges,
    projection_matrices,
)
from ctfix.networks.unet import UNet

SINOGRAM_ANGLES, FIELD_RADII = 192, 48
_FIELD_EDGES = np.arange(FIELD_RADII) / FIELD_RADII
SINOGRAM_EDGES = np.concatenate([_FIELD_EDGES, outer_edges(48, 1 / FIELD_RADII)])

# Radii crowd towards the rim, where the artifact is steep.
STACK_ANGLES = 256
_DEPTH = np.linspace(1, 0, 65)
STACK_EDGES = 1 - 0.15 * _DEPTH - 0.85 * _DEPTH**2

_MEMORY = 8  # channels that one round hands to the next


@dataclass(frozen=True)
class Prediction:
    """Each round's result in the input's unit, and the model's own judgement of the last."""

    rounds: list[Tensor]
    log_error: Tensor  # of the RMS error left in the image, relative to the image's mean
    artifact_logit: Tensor | None = None  # that there is an artifact at all


class SinogramModel(nn.Module):
    """Predicts a polar sinogram's tails, from its FBP and that image's reprojection error."""

    radii: Tensor

    def __init__(self) -> None:
        super().__init__()
        radii = centres(SINOGRAM_EDGES)
        self.register_buffer("radii", torch.from_numpy(radii).float(), persistent=False)
        self.fbp = PolarOperator(fbp_matrices(SINOGRAM_ANGLES, radii, radii))
        self.project = PolarOperator(projection_matrices(SINOGRAM_ANGLES, SINOGRAM_EDGES))
        self.unet = UNet(8 + _MEMORY, 3 + _MEMORY, (48, 96, 128, 144), polar=True)

    def forward(self, measured: Tensor, extent: Tensor) -> Prediction:
        """``extent[batch, 1, 1]`` is the sample's half width in field radii, or 0 if unknown."""
        scale = measured.abs().mean((1, 2), keepdim=True).clamp_min(1e-12)
        inner = measured / scale
        fade = torch.cos((self.radii[FIELD_RADII:] - 1).clamp_max(0.8) * (torch.pi / 1.6)) ** 2
        tails = inner[..., -1:] * fade
        within = torch.tanh(3 * (extent - self.radii)) * (extent > 0)
        memory = inner.new_zeros(len(inner), _MEMORY, SINOGRAM_ANGLES, len(self.radii))
        rounds = []
        for index in range(4):
            sinogram = torch.cat([inner, tails], 2)
            image = self.fbp(sinogram)
            disagreement = self.project(image.relu()) - sinogram
            features = [sinogram, *_level_channels(3 * image), torch.asinh(10 * disagreement)]
            context = [self.radii.log1p(), (self.radii < 1).float(), within]
            output = self.unet(_channels([*features, *context], index, memory))
            # Matter drawn outside the field gives tails that agree from view to view.
            tails = tails + 0.1 * (output[:, 0] + self.project(output[:, 1]))[..., FIELD_RADII:]
            memory = output[:, 3:]
            rounds.append(tails * scale)
        return Prediction(rounds, output[:, 2].mean((1, 2)) - 4)


class StackModel(nn.Module):
    """Estimates the truncation artifact in a polar image, however its sinogram was padded."""

    radii: Tensor

    def __init__(self) -> None:
        super().__init__()
        radii = centres(STACK_EDGES)
        self.register_buffer("radii", torch.from_numpy(radii).float(), persistent=False)
        offsets = centres(outer_edges(len(radii), 0.003)) + 0.005
        self.fbp = PolarOperator(fbp_matrices(STACK_ANGLES, offsets, radii))
        self.unet = UNet(8 + _MEMORY, 4 + _MEMORY, (48, 80, 112, 128), polar=True)

    def forward(self, polar: Tensor, extent: Tensor) -> Prediction:
        scale = polar.abs().mean((1, 2), keepdim=True).clamp_min(1e-12)
        image = polar / scale
        artifact = torch.zeros_like(image)
        memory = image.new_zeros(len(image), _MEMORY, *image.shape[1:])
        rounds = []
        for index in range(4):
            current = image - artifact
            slope = torch.asinh(10 * current.diff(dim=2, prepend=current[..., :1]))
            features = [torch.asinh(artifact), *_level_channels(current), slope]
            context = [self.radii, (1.002 - self.radii).log() / 3, extent]
            output = self.unet(_channels([*features, *context], index, memory))
            # The missing rays are drawn mirrored in the rim, beside the voxels that they affect.
            artifact = artifact + 0.1 * output[:, 0] - self.fbp(output[:, 1].flip(2))
            memory = output[:, 4:]
            rounds.append(artifact * scale)
        scalars = output[:, 2:4].mean((2, 3))
        return Prediction(rounds, scalars[:, 0] - 4, scalars[:, 1])


def _level_channels(image: Tensor) -> list[Tensor]:
    """Two input channels: the image with its peaks compressed, and with air's error magnified."""
    return [2 * torch.asinh(image / 2), torch.tanh(8 * image)]


def _channels(planes: list[Tensor], round_index: int, memory: Tensor) -> Tensor:
    """Stack the U-Net's input: the planes, a constant that tells it the round, and its memory."""
    stretched = torch.broadcast_tensors(*planes, memory.new_full((1,), round_index / 2))
    return torch.cat([torch.stack(stretched, 1), memory], 1)
