"""Polychromatic scans of light bodies that hold metal, for training."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.corrections.metal.trace import segment
from ctfix.corrections.metal.virtual import virtual_geometry
from ctfix.geometry import CircularGeometry
from ctfix.physics.spectrum import tube_spectrum
from ctfix.recon.differentiable import fbp, project
from ctfix.simulate.acquisition import Beam, detect, line_integrals, random_geometry
from ctfix.simulate.objects import Bodies, Dice, Drawings, place, water_and_bone
from ctfix.training.metal.part_examples import Lab, beam_of

IMPLANT_METALS = (*["titanium", "alloy-steel"] * 3, "cobalt-chrome", "copper", "solder", "gold")


@dataclass(frozen=True)
class ImplantScans:
    """Images are relative to water and rays in voxels of it. The truth has no metal."""

    rays: Tensor
    raw: Tensor
    mask: Tensor
    truth: Tensor
    counted: Tensor  # where the truth is known: not at the metal
    geometry: CircularGeometry
    virtual: Tensor


def implant_scans(
    bodies: Bodies, implants: Drawings, size: int, dice: Dice, lab: Lab
) -> ImplantScans:
    rng = dice.rng
    density = place(bodies.take(dice)[:, None], size, dice, dice.between(0.9, 1))[:, 0]
    density = density + (density > 0.3) * dice.normal(size, size) * dice.between(0, 0.025)
    metal = _metal_in(density, implants, dice)
    maps = torch.cat([water_and_bone(density) * (1 - metal[:, None]), metal[:, None]], 1)

    geometry = lab.scaled_to(size, 1.0) or random_geometry(rng, size, rng.uniform(0.9, 1.7))
    voxel_mm = dice.scale_between(0.2, 0.95) * (512 / size) ** 0.7
    paths = project(maps.flatten(0, 1), geometry).unflatten(0, (-1, 3)) * voxel_mm[..., None]
    beam = _beam(dice, lab)
    photons = dice.scale_between(6e4, 5e7)
    # Without the metal, water stands in its place, and a ray that missed it keeps its noise.
    water, bone_mm, metal_mm = paths.unbind(1)
    without = torch.stack([water + metal_mm, bone_mm, 0 * water], 1)
    seen, clear = _through_a_real_detector(
        beam.transmission(paths), beam.transmission(without), dice
    )
    counts = detect(seen, photons, 1, dice.generator)
    clear_counts = torch.where(seen < 0.999 * clear, clear * photons, counts)
    measured = [line_integrals(values, photons) for values in (counts, clear_counts)]
    # Medical scanners linearise for water; a lab's raw rays are only scaled.
    in_water = [_water_mm(values, beam) for values in measured]
    slope = in_water[1].sum((1, 2), keepdim=True) / measured[1].sum((1, 2), keepdim=True)
    linearised, scale = dice.chance(0.75), voxel_mm * dice.scale_between(0.87, 1.15)
    rays, clear_rays = (
        torch.where(linearised, straight, slope * raw) / scale
        for straight, raw in zip(in_water, measured, strict=True)
    )
    virtual = rng.random() < 0.4
    chosen = rng.choice(
        ["ramp", "shepp-logan", "hann"], p=[0.5, 0.25, 0.25] if virtual else [0.8, 0.1, 0.1]
    )
    raw, truth = fbp(torch.cat([rays, clear_rays]), geometry, chosen).chunk(2)
    threshold = dice.between(4, 6.5)
    if virtual:
        twelve_bit = dice.chance(0.4)
        raw = torch.where(twelve_bit, raw.clamp(-0.024, 4.07), raw)
        truth = torch.where(twelve_bit, truth.clamp_min(-0.024), truth)
        threshold = torch.where(twelve_bit, 3.9, threshold)
        geometry = virtual_geometry(size)
        rays = project(raw, geometry)
    mask = segment(raw, threshold)
    near = functional.max_pool2d(metal, 3, 1, 1) > 0.3
    counted = ~near * (1 - mask) * (0.15 + 0.85 * (density > 0.05))
    return ImplantScans(rays, raw, mask, truth, counted, geometry, dice.tensor(virtual))


def _through_a_real_detector(seen: Tensor, clear: Tensor, dice: Dice) -> list[Tensor]:
    """Give some samples the blur of a focal spot, and some the scatter that escapes correction."""
    blur = dice.between(0, 0.3) * dice.chance(0.4)
    scatter = dice.scale_between(0.002, 0.1) * dice.chance(0.35) * clear.amin(2, keepdim=True)
    return [
        torch.lerp(
            values, functional.avg_pool1d(values, 3, 1, 1, count_include_pad=False), 3 * blur
        )
        + scatter
        for values in (seen, clear)
    ]


def _metal_in(density: Tensor, implants: Drawings, dice: Dice) -> Tensor:
    """The share of each voxel that one to five pieces of metal fill."""
    size = density.shape[-1]
    offset = (torch.arange(2 * size, device=dice.device) + 0.5) / 2
    # Mostly inside the body, now and then on its skin.
    odds = functional.avg_pool2d((density > 0.8).float(), 8).flatten(1) ** 3 + 1e-4
    metal = torch.zeros(dice.batch, 2 * size, 2 * size, device=dice.device)
    for presence in (1.0, 0.75, 0.5, 0.2, 0.1):
        site = torch.multinomial(odds, 1, generator=dice.generator)[..., None]
        row, column = (
            8 * (index + dice.between(0, 1)) for index in (site // (size // 8), site % (size // 8))
        )
        radius = dice.scale_between(6, 32) * torch.where(dice.chance(0.2), 0.3, 1)
        x, y = (offset - column) / radius, (offset[:, None] - row) / radius
        turn = dice.between(0, math.tau)
        grid = torch.stack([x * turn.cos() - y * turn.sin(), x * turn.sin() + y * turn.cos()], -1)
        piece = functional.grid_sample(implants.take(dice)[:, :1], grid, align_corners=False)[:, 0]
        metal = torch.maximum(metal, piece * dice.chance(presence))
    metal = functional.avg_pool2d(metal, 2)
    return torch.where(dice.chance(0.3), metal.round(), metal)


def _beam(dice: Dice, lab: Lab) -> Beam:
    rng = dice.rng
    materials = [
        np.array(["water", "bone", rng.choice(lab.metals or IMPLANT_METALS)])
        for _ in range(dice.batch)
    ]
    spectra = [
        tube_spectrum(
            lab.kvp or rng.uniform(80, 150), 0.2 * rng.random() ** 2, rng.uniform(2, 9), 10
        )
        for _ in materials
    ]
    return beam_of(spectra, materials, dice)


def _water_mm(measured: Tensor, beam: Beam) -> Tensor:
    """The thickness of water that would give each ray, as a scanner's calibration finds it."""
    depth = torch.linspace(-20, 1500, 256, device=measured.device).expand(len(measured), -1)
    water = Beam(beam.shares, beam.attenuation[:, :1])
    curve = -water.transmission(depth[:, None]).clamp_min(1e-37).log()
    flat = measured.flatten(1)
    index = torch.searchsorted(curve, flat).clamp(1, 255)
    low, high = curve.gather(1, index - 1), curve.gather(1, index)
    steps = index - 1 + (flat - low) / (high - low)
    return (-20 + steps * (1520 / 255)).view_as(measured)
