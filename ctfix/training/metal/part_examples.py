"""Polychromatic scans of generated metal parts, for training."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.compute.gpu import small_tensor
from ctfix.corrections.metal.dual_domain import REFERENCE_KEV, TRAINING_VOXEL_MM
from ctfix.corrections.metal.parts import average_over_voxel
from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector
from ctfix.physics.beam import detect_counts, to_line_integrals
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum
from ctfix.simulate.objects import radius_grid
from ctfix.training.metal.setup import ScanSetup, batch_beam
from ctfix.training.phantoms import BatchRandom, DrawingPool, augment
from ctfix.training.scanners import fbp, project, random_projector

PAPER_METALS = ("iron", "aluminium", "alloy-steel", "aluminium-alloy")
PART_METALS = (*PAPER_METALS, "titanium", "magnesium", "copper", "cobalt-chrome")
PART_SIZE = 320


class PartScans(NamedTuple):
    sinograms: Tensor
    truth: Tensor  # attenuation per mm at the reference energy
    A: CircularProjector


def simulate_paper_scans(drawings: DrawingPool, rand: BatchRandom, setup: ScanSetup) -> PartScans:
    """Scan parts as the dual-domain paper does (doi:10.3390/app14083261), at varied distances."""
    rng, size = rand.rng, 384
    to_axis, magnification = rng.uniform(450, 650), rng.choice([2, rng.uniform(1.8, 3.2)])
    paper = CircularGeometry.create(
        "fan",
        angles_rad=np.arange(320) * math.tau / 320,
        columns=704,
        column_mm=0.1,
        source_to_axis_mm=to_axis,
        source_to_detector_mm=to_axis * magnification,
    )
    paper_grid = paper.default_grid(size, TRAINING_VOXEL_MM)
    A = setup.scaled_projector(size) or Projector(paper, paper_grid)
    filling = min(1, A.grid.field_radius_mm / (size * A.grid.voxel_mm / 2))
    maps = _sample_parts(drawings, 2 * size, rand, filling)
    paths = project(replace(A, grid=A.grid.resized(2 * size, A.grid.voxel_mm / 2)), maps)
    pairs = [rng.choice(setup.metals or PAPER_METALS, 2).tolist() for _ in range(rand.batch)]
    spectra = [tube_spectrum(setup.kvp or 260, 0.2 * 8 ** rng.random()) for _ in pairs]
    transmission = batch_beam(spectra, pairs, rand.device).transmission(paths)
    photons = rand.log_uniform(2e4, 2e5)
    counts = detect_counts(transmission, photons, 4, rand.generator)
    levels = np.array([[attenuation_per_mm(m, REFERENCE_KEV) for m in pair] for pair in pairs])
    truth = functional.avg_pool2d(_mix(maps, small_tensor(levels, rand.device)), 2)
    return PartScans(to_line_integrals(counts, photons), truth, A)


def simulate_linearised_slices(
    drawings: DrawingPool, rand: BatchRandom, setup: ScanSetup
) -> tuple[Tensor, Tensor]:
    """Make slices as beam-hardening correction leaves them, and their truth; the main metal is 1.

    Projection costs most, so each part is scanned with two beams, which doubles the batch.
    """
    rng = rand.rng
    subrays = int(rng.choice([1, 2, 2]))  # traced for each detector column
    pitch = rng.uniform(0.3, 0.7) if subrays == 1 else rng.choice([1, rng.uniform(0.7, 1.3)])
    A = setup.scaled_projector(PART_SIZE, 1.0)
    A = A or random_projector(rng, PART_SIZE, 0.55 * 4 ** rng.random(), pitch)
    fine = replace(
        A.geometry,
        columns=A.geometry.columns * subrays,
        column_mm=A.geometry.column_mm / subrays,
        axis_column=(A.geometry.axis_column + 0.5) * subrays - 0.5,
    )
    maps = _sample_parts(drawings, 2 * PART_SIZE, rand, 1.0, blurred_share=0.3)
    paths = project(Projector(fine, A.grid.resized(2 * PART_SIZE, 0.5)), maps).repeat(2, 1, 1, 1)
    maps = functional.avg_pool2d(maps, 2).repeat(2, 1, 1, 1)
    sinograms, levels = _linearise(paths, subrays, BatchRandom(rng, len(maps), rand.device), setup)
    filter = rng.choice(["ramp", "shepp-logan", "hann"], p=[0.75, 0.15, 0.1])
    image = fbp(A, average_over_voxel(sinograms, A), filter)
    # The fitted level is never exact, so the model must not count on it.
    level_error = BatchRandom(rng, len(image), rand.device).log_uniform(0.92, 1.08)
    return image * level_error, _mix(maps, levels) * level_error


def _mix(maps: Tensor, levels: Tensor) -> Tensor:
    """Sum ``[batch, material, ...]`` over the materials, weighted by ``[batch, material]``."""
    return (maps * levels[..., None, None]).sum(1)


def _sample_parts(
    drawings: DrawingPool, size: int, rand: BatchRandom, filling: float, blurred_share: float = 0.0
) -> Tensor:
    """Two metals' densities ``[batch, 2, size, size]``, within ``filling`` of the grid's radius."""
    body, insert, filler = drawings.sample(rand).unbind(1)
    maps = torch.stack([body + filler * rand.uniform(0.05, 0.5), insert * rand.chance(0.7)], 1)
    zoom = 1 - 0.45 * rand.uniform(0, 1) ** 2
    maps = augment(maps, size, rand, filling * zoom, filling * (1 - zoom) * rand.uniform(0, 1))
    # Real density varies, smoothly or in grains, and the model must learn to keep that.
    texture = rand.log_uniform(0.004, 0.06) * rand.chance(0.25)
    maps[:, 0] *= 1 + texture * rand.smooth_noise(size, int(2 ** rand.rng.uniform(2, 7)))
    if blurred_share:  # by a Gaussian of each sample's own width
        offset = torch.arange(-5, 6, device=rand.device)
        kernel = torch.softmax(-0.5 * (offset / rand.uniform(0.6, 2.2)) ** 2, 2)
        kernel = torch.where(rand.chance(blurred_share), kernel, (offset == 0).float())
        for window in (kernel[:, :, None], kernel[:, :, :, None]):
            maps = functional.conv2d(
                maps.transpose(0, 1), window, padding="same", groups=rand.batch
            ).transpose(0, 1)
    return maps * (radius_grid(size, rand.device) < filling)


def _linearise(
    paths: Tensor, subrays: int, rand: BatchRandom, setup: ScanSetup
) -> tuple[Tensor, Tensor]:
    """Simulate hardening-corrected sinograms, in voxels of the main metal, and the metals' levels.

    One Newton step from the true paths stands in for inverting the fitted beam model.
    """
    rng = rand.rng
    pairs = [rng.choice(setup.metals or PART_METALS, 2).tolist() for _ in range(rand.batch)]
    voltages = [setup.kvp or 60 * 7.5 ** rng.random() for _ in pairs]
    spectra = [tube_spectrum(kvp, kvp / 1500 * 12 ** rng.random(), bins=8) for kvp in voltages]
    beam = batch_beam(spectra, pairs, rand.device)
    # Scale the part so that, in a hard bin, its thickest ray is anything from faint to starved.
    thickest = _mix(paths, beam.attenuation[:, :, -3]).amax((1, 2), keepdim=True).clamp_min(1e-6)
    depth = rand.log_uniform(0.4, 7)
    beam = replace(beam, attenuation=beam.attenuation * depth / thickest)

    transmission = functional.avg_pool1d(beam.transmission(paths), subrays)
    paths = functional.avg_pool2d(paths, (1, subrays))
    signals = beam.transmission_by_bin(paths)
    expected = signals.sum(1).clamp_min(1e-12)
    slope = torch.einsum("be,bevc->bvc", beam.attenuation[:, 0], signals) / expected
    photons = torch.maximum(rand.log_uniform(4e3, 4e5), 3 * depth.exp())
    scatter = rand.uniform(0, 0.1) * rand.chance(0.3) * expected.amin((1, 2), keepdim=True)
    counts = detect_counts(transmission + scatter, photons, 3, rand.generator)
    noise = (to_line_integrals(counts, photons) + expected.log()) / slope.clamp_min(1e-9)

    # A real fit leaves some of the hardening, and misplaces the second metal's edges.
    levels = (beam.attenuation[:, :, -4] / beam.attenuation[:, :1, -4]).clamp(0.1, 10)
    ideal, raw = _mix(paths, levels), -expected.log()
    gain = ideal.square().sum((1, 2), keepdim=True) / (ideal * raw).sum((1, 2), keepdim=True)
    misfit = rand.normal(1, 1) * rand.log_uniform(0.005, 0.08)
    edges = paths[:, 1] - functional.avg_pool1d(paths[:, 1], 5, 1, 2)
    edge_error = rand.normal(1, 1) * 0.1 * (levels[:, 1, None, None] - 1) * edges
    return ideal + noise + misfit * (gain.nan_to_num() * raw - ideal) + edge_error, levels
