"""Polychromatic scans of light bodies that hold metal, for training."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.compute.gpu import small_tensor
from ctfix.corrections.metal.trace import segment
from ctfix.corrections.metal.virtual import virtual_projector
from ctfix.operators import CircularProjector
from ctfix.physics.beam import PolychromaticBeam, detect_counts, to_line_integrals
from ctfix.physics.spectrum import tube_spectrum
from ctfix.simulate.objects import split_water_and_bone
from ctfix.training.metal.setup import ScanSetup, batch_beam
from ctfix.training.phantoms import BatchRandom, BodyPool, DrawingPool, augment
from ctfix.training.scanners import fbp, project, random_projector

IMPLANT_METALS = (*["titanium", "alloy-steel"] * 3, "cobalt-chrome", "copper", "solder", "gold")


class ImplantScans(NamedTuple):
    """A batch in which water is 1, and line integrals are in voxels of water."""

    sinograms: Tensor
    raw: Tensor  # the uncorrected image
    mask: Tensor  # of the metal
    truth: Tensor  # the image with water in place of the metal
    weights: Tensor  # how much each pixel's error counts: little in air, nothing at the metal
    A: CircularProjector
    is_virtual: Tensor  # 1 if the sinograms are projections of ``raw``, as for a stack


def simulate_implant_scans(
    bodies: BodyPool, implants: DrawingPool, size: int, rand: BatchRandom, setup: ScanSetup
) -> ImplantScans:
    """Scan each body with and without metal, and reconstruct both."""
    rng = rand.rng
    density = augment(bodies.sample(rand), size, rand, rand.uniform(0.9, 1))[:, 0]
    density = density + (density > 0.3) * rand.normal(size, size) * rand.uniform(0, 0.025)
    metal = _place_implants(density, implants, rand)
    maps = torch.cat([split_water_and_bone(density) * (1 - metal[:, None]), metal[:, None]], 1)
    A = setup.scaled_projector(size, 1.0) or random_projector(rng, size, rng.uniform(0.9, 1.7))
    sinograms, metal_free = _measure(project(A, maps), size, rand, setup)
    is_virtual = rng.random() < 0.4
    odds = [0.5, 0.25, 0.25] if is_virtual else [0.8, 0.1, 0.1]
    filter = rng.choice(["ramp", "shepp-logan", "hann"], p=odds)
    raw, truth = fbp(A, torch.cat([sinograms, metal_free]), filter).chunk(2)
    threshold = rand.uniform(4, 6.5)
    if is_virtual:
        is_12_bit = rand.chance(0.4)  # clipped to -1024 to 3070 HU
        raw = torch.where(is_12_bit, raw.clamp(-0.024, 4.07), raw)
        truth = torch.where(is_12_bit, truth.clamp_min(-0.024), truth)
        threshold = torch.where(is_12_bit, 3.9, threshold)
        A = virtual_projector(size)
        sinograms = project(A, raw)
    mask = segment(raw, threshold)
    near_metal = functional.max_pool2d(metal, 3, 1, 1) > 0.3
    weights = ~near_metal * (1 - mask) * (0.15 + 0.85 * (density > 0.05))
    flag = small_tensor(np.array(is_virtual), rand.device)
    return ImplantScans(sinograms, raw, mask, truth, weights, A, flag)


def _measure(paths: Tensor, size: int, rand: BatchRandom, setup: ScanSetup) -> list[Tensor]:
    """Simulate sinograms with and without the metal, from voxels of water, bone and metal."""
    rng = rand.rng
    voxel_mm = rand.log_uniform(0.2, 0.95) * (512 / size) ** 0.7
    paths = paths * voxel_mm[..., None]
    water, bone, metal = paths.unbind(1)
    materials = [["water", "bone", rng.choice(setup.metals or IMPLANT_METALS)] for _ in paths]
    spectra = [
        tube_spectrum(
            setup.kvp or rng.uniform(80, 150), 0.2 * rng.random() ** 2, rng.uniform(2, 9), bins=10
        )
        for _ in materials
    ]
    beam, photons = batch_beam(spectra, materials, rand.device), rand.log_uniform(6e4, 5e7)
    both = [beam.transmission(p) for p in (paths, torch.stack([water + metal, bone, 0 * metal], 1))]
    # Some samples get a focal spot's blur, and some the scatter that escapes correction.
    blur = rand.uniform(0, 0.3) * rand.chance(0.4)
    scatter = rand.log_uniform(0.002, 0.1) * rand.chance(0.35) * both[1].amin(2, keepdim=True)
    with_metal, metal_free = (
        t.lerp(functional.avg_pool1d(t, 3, 1, 1, count_include_pad=False), 3 * blur) + scatter
        for t in both
    )
    counts = detect_counts(with_metal, photons, 1, rand.generator)
    # A ray that misses the metal has the same noise in both.
    free_counts = torch.where(with_metal < 0.999 * metal_free, metal_free * photons, counts)
    measured = [to_line_integrals(values, photons) for values in (counts, free_counts)]
    # Medical scanners correct the hardening of water; a lab's line integrals are only scaled.
    in_water = [_water_thickness_mm(values, beam) for values in measured]
    slope = in_water[1].sum((1, 2), keepdim=True) / measured[1].sum((1, 2), keepdim=True)
    is_medical, scale = rand.chance(0.75), voxel_mm * rand.log_uniform(0.87, 1.15)
    return [
        torch.where(is_medical, corrected, slope * raw) / scale
        for corrected, raw in zip(in_water, measured, strict=True)
    ]


def _place_implants(density: Tensor, implants: DrawingPool, rand: BatchRandom) -> Tensor:
    """Scatter one to five pieces of metal, and return the share of each voxel that they fill."""
    size = density.shape[-1]
    offset = (torch.arange(2 * size, device=rand.device) + 0.5) / 2
    # The odds of each 8 x 8 block: mostly inside the body, now and then on its skin.
    odds = functional.avg_pool2d((density > 0.8).float(), 8).flatten(1) ** 3 + 1e-4
    metal = torch.zeros(rand.batch, 2 * size, 2 * size, device=rand.device)
    for probability in (1.0, 0.75, 0.5, 0.2, 0.1):
        block = torch.multinomial(odds, 1, generator=rand.generator)[..., None]
        row = 8 * (block // (size // 8) + rand.uniform(0, 1))
        column = 8 * (block % (size // 8) + rand.uniform(0, 1))
        radius = rand.log_uniform(6, 32) * torch.where(rand.chance(0.2), 0.3, 1)
        x, y = (offset - column) / radius, (offset[:, None] - row) / radius
        turn = rand.uniform(0, math.tau)
        grid = torch.stack([x * turn.cos() - y * turn.sin(), x * turn.sin() + y * turn.cos()], -1)
        piece = functional.grid_sample(implants.sample(rand)[:, :1], grid, align_corners=False)
        metal = torch.maximum(metal, piece[:, 0] * rand.chance(probability))
    metal = functional.avg_pool2d(metal, 2)
    return torch.where(rand.chance(0.3), metal.round(), metal)


def _water_thickness_mm(sinograms: Tensor, beam: PolychromaticBeam) -> Tensor:
    """The thickness of water that would give each line integral, interpolated in a table."""
    table_mm = torch.linspace(-20, 1500, 256, device=sinograms.device).expand(len(sinograms), -1)
    water = PolychromaticBeam(beam.spectrum, beam.attenuation[:, :1])
    curve = -water.transmission(table_mm[:, None]).clamp_min(1e-37).log()
    flat = sinograms.flatten(1)
    index = torch.searchsorted(curve, flat).clamp(1, 255)
    low, high = curve.gather(1, index - 1), curve.gather(1, index)
    steps = index - 1 + (flat - low) / (high - low)
    return (-20 + steps * (1520 / 255)).view_as(sinograms)
