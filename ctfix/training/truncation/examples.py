"""Truncated scans and slices for training, with what they should have shown."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.corrections.truncation.cylinder import cylinder_tails
from ctfix.corrections.truncation.networks import (
    FIELD_RADII,
    SINOGRAM_ANGLES,
    SINOGRAM_EDGES,
    STACK_ANGLES,
    STACK_EDGES,
    polar_grid_radius,
)
from ctfix.corrections.truncation.polar import halve_angles, radial_means, to_polar
from ctfix.geometry import CircularGeometry
from ctfix.recon.differentiable import fbp, project
from ctfix.simulate.acquisition import random_geometry
from ctfix.simulate.objects import Bodies, Dice, place
from ctfix.simulate.parts import PARTS, perforated
from ctfix.simulate.samples import SAMPLES

# Round, solid samples are the commonest in interior scans.
_FAMILIES = (*PARTS, *SAMPLES, *SAMPLES[:2], perforated, perforated)


class Pairs(NamedTuple):
    """Polar arrays: what a model is given and the truth, with the sample's extent if known."""

    given: Tensor
    truth: Tensor
    extent: Tensor


def training_bodies(
    slices: Sequence[np.ndarray], real_share: float, device: torch.device
) -> Bodies:
    return Bodies(_FAMILIES, slices, real_share, device)


def cut_sinograms(bodies: Bodies, dice: Dice) -> Pairs:
    """Polar sinograms with up to 70% of the object's width cut off: the measured part, and all."""
    size = 384
    angles_rad = np.arange(SINOGRAM_ANGLES) * math.pi / SINOGRAM_ANGLES
    geometry = CircularGeometry.create("parallel", angles_rad=angles_rad, columns=size)
    rays = _imperfect(project(_off_centre(bodies, size, dice), geometry), dice)
    left, right = rays.chunk(2, dim=2)
    halves = halve_angles(torch.cat([right, left.flip(2)], 1))
    radius = _reach(halves) * dice.between(0.29, 1.02)
    rings = radial_means(halves, radius * dice.tensor(SINOGRAM_EDGES))
    measured = rings[..., :FIELD_RADII]
    noise = dice.normal(*measured.shape[1:]) * dice.scale_between(1e-4, 5e-3)
    noise += dice.normal(1, FIELD_RADII) * dice.between(0, 1e-3) * dice.chance(0.3)  # rings
    extent = _known_extent(_reach(halves, both_sides=True) / radius, dice)
    return Pairs(measured + noise * measured.mean((1, 2), keepdim=True), rings, extent)


def cut_slices(bodies: Bodies, dice: Dice, padded_share: float) -> Pairs:
    """Polar images from cut rays, ``padded_share`` of them padded as scanners' software does."""
    rng, margin = dice.rng, 128
    whole = random_geometry(rng, 512, 0.75)
    rays = _imperfect(project(_off_centre(bodies, 512, dice), whole), dice)
    halves = torch.cat([rays.chunk(2, 2)[1], rays.chunk(2, 2)[0].flip(2)], 1)
    rays = rays + dice.normal(*rays.shape[1:]) * dice.scale_between(0.01, 0.5)
    cut = round(whole.columns / 2 - 256 * rng.uniform(0.28, 0.82))
    measured = rays[..., cut:-cut]
    given = _padded(measured, cut + margin, dice, padded_share)
    rays = functional.pad(rays, (margin, margin))
    # A slice that merely shows part of a complete scan has no artifact.
    given = torch.where(dice.chance(0.4 * padded_share), rays, given)

    field = whole.widened(-cut, -cut).seen_radius_mm
    trimmed = rng.uniform(0, 2.5) if rng.random() < 0.85 else field * rng.uniform(0, 0.08)
    size = 2 * int(field - trimmed)
    grid = replace(whole.widened(margin, margin), size=size)
    images = fbp(torch.cat([given, rays]), grid, "ramp" if rng.random() < 0.7 else "hann")
    if padded_share:
        images = _as_scanners_store(images, dice)
    middle = ((size - 1) / 2,) * 2
    rings = to_polar(images, middle, polar_grid_radius(size / 2), STACK_ANGLES, STACK_EDGES)
    given, truth = rings.chunk(2)
    return Pairs(given, truth, _known_extent(_reach(halves, both_sides=True) / field, dice))


def _off_centre(bodies: Bodies, size: int, dice: Dice) -> Tensor:
    zoom = 1 - 0.4 * dice.between(0, 1) ** 3
    placed = place(bodies.take(dice)[:, None], size, dice, zoom, (1 - zoom) * dice.between(0, 1))
    return placed[:, 0]


def _imperfect(rays: Tensor, dice: Dice) -> Tensor:
    """Add beam hardening, and the offset that a drifting source leaves."""
    peak = rays.amax((1, 2), keepdim=True).clamp_min(1e-6)
    hardening = dice.scale_between(0.02, 0.6) * dice.chance(0.5)
    offset = dice.between(-0.004, 0.015) * dice.chance(0.3)
    return rays / (1 + hardening * rays / peak).sqrt() + offset * peak


def _as_scanners_store(images: Tensor, dice: Dice) -> Tensor:
    """Give some pairs the offset, shading and clipped air that are no truncation artifact."""
    size, stored = images.shape[-1], dice.chance(0.25)
    shading = dice.between(-0.025, 0.025) + dice.between(0, 0.012) * dice.field(size, 5)
    floor = torch.where(stored & dice.chance(0.7), dice.between(-0.025, 0), -math.inf)
    return torch.maximum(images.unflatten(0, (2, -1)) + shading * stored, floor).flatten(0, 1)


def _reach(halves: Tensor, both_sides: bool = False) -> Tensor:
    """How many samples the object reaches from the axis, or half its greatest width."""
    shadow = halves > 0.03 * halves.amax((1, 2), keepdim=True)
    position = torch.arange(1, halves.shape[2] + 1, device=halves.device)
    reach = (shadow * position).amax(2, keepdim=True).float()
    if both_sides:
        reach = (reach + reach.roll(halves.shape[1] // 2, 1)) / 2
    return reach.amax(1, keepdim=True).clamp_min(16)


def _known_extent(extent: Tensor, dice: Dice) -> Tensor:
    return extent * dice.between(0.97, 1.03) * dice.chance(0.15)


def _padded(measured: Tensor, length: int, dice: Dice, share: float) -> Tensor:
    density = dice.scale_between(0.75, 1.35) ** dice.chance(0.6).float()
    fitted = int(dice.rng.integers(4, 24))
    distance = torch.arange(1, length + 1, device=dice.device)
    fade_length = measured.shape[2] * dice.scale_between(0.05, 3)
    fade = torch.cos((distance / fade_length).clamp_max(1) * (math.pi / 2)) ** 2
    padded, by_cylinder = dice.chance(share), dice.chance(0.65)

    def tail(rays: Tensor) -> Tensor:
        cylinder = cylinder_tails(rays, density, length, fitted)
        return padded * torch.where(by_cylinder, cylinder, rays[..., -1:] * fade)

    return torch.cat([tail(measured.flip(2)).flip(2), measured, tail(measured)], 2)
