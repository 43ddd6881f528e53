"""Truncated scans and slices for training, with what they should have shown."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.compute.gpu import small_tensor
from ctfix.corrections.truncation import networks
from ctfix.corrections.truncation.cylinder import cylinder_tails
from ctfix.corrections.truncation.networks import FIELD_RADII, SINOGRAM_ANGLES, SINOGRAM_EDGES
from ctfix.corrections.truncation.polar import halve_angles, polar_grid_radius, to_polar
from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector
from ctfix.training.phantoms import BatchRandom, BodyPool, augment
from ctfix.training.scanners import fbp, project, random_projector


class PolarPairs(NamedTuple):
    """A model's input and its truth, both ``[batch, angle, radius]``."""

    truncated: Tensor
    truth: Tensor
    extent: Tensor  # the sample's half width in field radii, or 0 where the model is not told


def simulate_truncated_sinograms(bodies: BodyPool, rand: BatchRandom) -> PolarPairs:
    """Make polar sinograms with up to 70% of the object's width cut off; the truth has it all."""
    angles_rad = np.arange(SINOGRAM_ANGLES) * math.pi / SINOGRAM_ANGLES
    geometry = CircularGeometry.create("parallel", angles_rad=angles_rad, columns=384)
    folded = halve_angles(_fold(_scan(Projector(geometry, geometry.default_grid()), bodies, rand)))
    object_radius = _shadow_radii(folded).amax(1, keepdim=True).clamp_min(16)
    field_radius = object_radius * rand.uniform(0.29, 1.02)
    whole = _radial_means(folded, field_radius * small_tensor(SINOGRAM_EDGES, rand.device))
    measured = whole[..., :FIELD_RADII]
    noise = rand.normal(*measured.shape[1:]) * rand.log_uniform(1e-4, 5e-3)
    ring_artifacts = rand.normal(1, FIELD_RADII) * rand.uniform(0, 1e-3) * rand.chance(0.3)
    measured = measured + (noise + ring_artifacts) * measured.mean((1, 2), keepdim=True)
    return PolarPairs(measured, whole, _told_extent(folded, field_radius, rand))


def simulate_truncated_slices(
    bodies: BodyPool, rand: BatchRandom, padded_share: float
) -> PolarPairs:
    """Make polar images from truncated sinograms; ``padded_share`` are extrapolated before FBP."""
    rng, margin = rand.rng, 128
    A = random_projector(rng, 512, 0.75)
    noiseless = _scan(A, bodies, rand)
    whole = noiseless + rand.normal(*noiseless.shape[1:]) * rand.log_uniform(0.01, 0.5)
    cut = round(A.geometry.columns / 2 - 256 * rng.uniform(0.28, 0.82))  # columns on each side
    truncated = _pad_as_scanners_do(whole[..., cut:-cut], cut + margin, rand, padded_share)
    whole = functional.pad(whole, (margin, margin))
    # A slice that merely shows part of a complete scan has no artifact.
    truncated = torch.where(rand.chance(0.4 * padded_share), whole, truncated)

    field_radius = A.geometry.widened(-cut, -cut).seen_radius_mm
    trimmed = rng.uniform(0, 2.5) if rng.random() < 0.85 else field_radius * rng.uniform(0, 0.08)
    size = 2 * int(field_radius - trimmed)
    padded = Projector(A.geometry.widened(margin, margin), A.grid.resized(size))
    images = fbp(padded, torch.cat([truncated, whole]), "ramp" if rng.random() < 0.7 else "hann")
    if padded_share:
        images = _add_shading(images, rand)
    middle, radius = ((size - 1) / 2,) * 2, polar_grid_radius(size / 2)
    polar = to_polar(images, middle, radius, networks.STACK_ANGLES, networks.STACK_EDGES)
    truncated, truth = polar.chunk(2)
    return PolarPairs(truncated, truth, _told_extent(_fold(noiseless), field_radius, rand))


def _scan(A: CircularProjector, bodies: BodyPool, rand: BatchRandom) -> Tensor:
    """Project off-centre bodies; some get beam hardening, some a drifting source's offset."""
    zoom = 1 - 0.4 * rand.uniform(0, 1) ** 3
    images = augment(bodies.sample(rand), A.grid.size, rand, zoom, (1 - zoom) * rand.uniform(0, 1))
    sinograms = project(A, images[:, 0])
    peak = sinograms.amax((1, 2), keepdim=True).clamp_min(1e-6)
    hardening = rand.log_uniform(0.02, 0.6) * rand.chance(0.5)
    offset = rand.uniform(-0.004, 0.015) * rand.chance(0.3)
    return sinograms / (1 + hardening * sinograms / peak).sqrt() + offset * peak


def _fold(sinograms: Tensor) -> Tensor:
    """Split each view at the axis into two opposite ones, whose columns run outwards."""
    left, right = sinograms.chunk(2, dim=2)
    return torch.cat([right, left.flip(2)], 1)


def _add_shading(pairs: Tensor, rand: BatchRandom) -> Tensor:
    """Give both images of some pairs an offset, shading and clipped air, which must be kept."""
    size, is_shaded = pairs.shape[-1], rand.chance(0.25)
    shading = rand.uniform(-0.025, 0.025) + rand.uniform(0, 0.012) * rand.smooth_noise(size, 5)
    floor = torch.where(is_shaded & rand.chance(0.7), rand.uniform(-0.025, 0), -math.inf)
    return torch.maximum(pairs.unflatten(0, (2, -1)) + shading * is_shaded, floor).flatten(0, 1)


def _shadow_radii(folded: Tensor) -> Tensor:
    """How many columns the object reaches from the axis in each view, ``[batch, view, 1]``."""
    shadow = folded > 0.03 * folded.amax((1, 2), keepdim=True)
    column = torch.arange(1, folded.shape[2] + 1, device=folded.device)
    return (shadow * column).amax(2, keepdim=True).float()


def _told_extent(folded: Tensor, field_radius: Tensor | float, rand: BatchRandom) -> Tensor:
    """Half the object's greatest width, as a user might state it for a few samples; else 0."""
    radii = _shadow_radii(folded)
    half_width = ((radii + radii.roll(folded.shape[1] // 2, 1)) / 2).amax(1, keepdim=True)
    return half_width.clamp_min(16) / field_radius * rand.uniform(0.97, 1.03) * rand.chance(0.15)


def _pad_as_scanners_do(measured: Tensor, length: int, rand: BatchRandom, share: float) -> Tensor:
    """Add ``length`` columns a side: a cylinder or a cosine for ``share`` of them, else zeros."""
    density = rand.log_uniform(0.75, 1.35) ** rand.chance(0.6).float()
    fitted = int(rand.rng.integers(4, 24))
    distance = torch.arange(1, length + 1, device=rand.device)
    fade_length = measured.shape[2] * rand.log_uniform(0.05, 3)
    fade = torch.cos((distance / fade_length).clamp_max(1) * (math.pi / 2)) ** 2
    is_padded, by_cylinder = rand.chance(share), rand.chance(0.65)

    def right_tail(sinograms: Tensor) -> Tensor:
        cylinder = cylinder_tails(sinograms, density, length, fitted)
        return is_padded * torch.where(by_cylinder, cylinder, sinograms[..., -1:] * fade)

    return torch.cat([right_tail(measured.flip(2)).flip(2), measured, right_tail(measured)], 2)


def _radial_means(samples: Tensor, edges: Tensor) -> Tensor:
    """Means of ``[batch, angle, n]`` between ``edges[batch, 1, k]``, counted in samples."""
    totals = functional.pad(samples.cumsum(2), (1, 0))
    position = edges.clamp(0, samples.shape[2]).expand(*samples.shape[:2], -1)
    index = position.long().clamp_max(samples.shape[2] - 1)
    at_edges = totals.gather(2, index) + (position - index) * samples.gather(2, index)
    return at_edges.diff() / edges.diff()
