"""Matching the rays' resolution to the voxels'."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ctfix.geometry import Geometry


def average_over_voxel(rays: Tensor, geometry: Geometry) -> Tensor:
    """Average the columns that one voxel spans, so that their noise does not alias into it."""
    half = geometry.voxel_mm / geometry.pitch_at_axis_mm / 2
    if half <= 0.501:
        return rays
    reach = math.ceil(half - 0.5)
    overlap = (half + 0.5 - torch.arange(-reach, reach + 1.0, device=rays.device).abs()).clamp(0, 1)
    windows = functional.pad(rays, (reach, reach), "replicate").unfold(2, len(overlap), 1)
    return (windows * (overlap / overlap.sum())).sum(3)
