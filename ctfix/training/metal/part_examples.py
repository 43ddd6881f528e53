"""Polychromatic scans of generated metal parts, for training."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.corrections.metal.dual_domain import REFERENCE_KEV, TRAINING_VOXEL_MM
from ctfix.corrections.metal.prefilter import average_over_voxel
from ctfix.geometry import CircularGeometry
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum
from ctfix.recon.differentiable import fbp, project
from ctfix.simulate.acquisition import Beam, detect, line_integrals, random_geometry
from ctfix.simulate.objects import Dice, Drawings, place, radius_grid

PAPER_METALS = ("iron", "aluminium", "alloy-steel", "aluminium-alloy")
PART_METALS = (*PAPER_METALS, "titanium", "magnesium", "copper", "cobalt-chrome")
PART_SIZE = 320


@dataclass(frozen=True)
class Lab:
    """What a lab's scans have in common, where it is known; the rest is drawn at random."""

    kvp: float | None = None
    metals: tuple[str, ...] | None = None
    geometry: CircularGeometry | None = None

    def scaled_to(self, size: int, voxel_mm: float | None = None) -> CircularGeometry | None:
        """The lab's fan, its rays per voxel and views per width, on a grid of ``size``."""
        if self.geometry is None:
            return None
        own, voxel_mm = self.geometry, voxel_mm or self.geometry.voxel_mm
        share, stretch = size / own.size, voxel_mm / own.voxel_mm
        views = max(32, round(own.views * share))
        return CircularGeometry.create(
            "parallel" if own.beam == "parallel" else "fan",
            angles_rad=np.arange(views) * np.diff(own.angles_rad).mean() * own.views / views,
            columns=round(own.columns * share),
            column_mm=own.column_mm * stretch,
            source_to_axis_mm=own.source_to_axis_mm * share * stretch,
            source_to_detector_mm=own.source_to_detector_mm * share * stretch,
            size=size,
            voxel_mm=voxel_mm,
        )


@dataclass(frozen=True)
class PartScans:
    rays: Tensor
    truth: Tensor
    geometry: CircularGeometry


def paper_scans(drawings: Drawings, dice: Dice, lab: Lab) -> PartScans:
    """The paper's scanner at 260 kV, its distances varied; the truth is at the reference energy."""
    rng = dice.rng
    to_axis, magnification = rng.uniform(450, 650), rng.choice([2, rng.uniform(1.8, 3.2)])
    geometry = lab.scaled_to(384) or CircularGeometry.create(
        "fan",
        angles_rad=np.arange(320) * math.tau / 320,
        columns=704,
        column_mm=0.1,
        source_to_axis_mm=to_axis,
        source_to_detector_mm=to_axis * magnification,
        size=384,
        voxel_mm=TRAINING_VOXEL_MM,
    )
    grid = replace(geometry, size=2 * geometry.size, voxel_mm=geometry.voxel_mm / 2)
    filling = min(1, geometry.field_radius_mm / (geometry.size * geometry.voxel_mm / 2))
    shares = _two_materials(drawings, grid.size, dice, filling)
    paths = project(shares.flatten(0, 1), grid).unflatten(0, (-1, 2))
    pairs = [rng.choice(lab.metals or PAPER_METALS, 2) for _ in range(dice.batch)]
    spectra = [tube_spectrum(lab.kvp or 260, 0.2 * 8 ** rng.random()) for _ in pairs]
    photons = dice.scale_between(2e4, 2e5)
    counts = detect(beam_of(spectra, pairs, dice).transmission(paths), photons, 4, dice.generator)
    levels = dice.tensor([[attenuation_per_mm(m, REFERENCE_KEV) for m in pair] for pair in pairs])
    truth = functional.avg_pool2d((shares * levels[..., None, None]).sum(1), 2)
    return PartScans(line_integrals(counts, photons), truth, geometry)


def linearised_slices(
    drawings: Drawings, dice: Dice, lab: Lab, repeats: int
) -> tuple[Tensor, Tensor]:
    """Slices as the physical correction leaves them, and their truth; the main material is 1.

    Projection costs most, so each shape is scanned ``repeats`` times with other physics.
    """
    rng = dice.rng
    rays_per_column = int(rng.choice([1, 2, 2]))
    pitch = (
        rng.uniform(0.3, 0.7) if rays_per_column == 1 else rng.choice([1, rng.uniform(0.7, 1.3)])
    )
    geometry = lab.scaled_to(PART_SIZE, 1.0) or random_geometry(
        rng, PART_SIZE, 0.55 * 4 ** rng.random(), pitch
    )
    fine = replace(
        geometry,
        size=2 * PART_SIZE,
        voxel_mm=0.5,
        columns=geometry.columns * rays_per_column,
        column_mm=geometry.column_mm / rays_per_column,
        axis_column=(geometry.axis_column + 0.5) * rays_per_column - 0.5,
    )
    shares = _two_materials(drawings, fine.size, dice, 1.0, blurred_share=0.3)
    paths = project(shares.flatten(0, 1), fine).unflatten(0, (-1, 2)).repeat(repeats, 1, 1, 1)
    shares = functional.avg_pool2d(shares, 2).repeat(repeats, 1, 1, 1)
    rays, levels = _linearised(paths, rays_per_column, Dice(rng, len(paths), dice.device), lab)
    chosen = rng.choice(["ramp", "shepp-logan", "hann"], p=[0.75, 0.15, 0.1])
    image = fbp(average_over_voxel(rays, geometry), geometry, chosen)
    # The fitted level is never exact, so the model must not count on it.
    level_error = Dice(rng, len(image), dice.device).scale_between(0.92, 1.08)
    return image * level_error, (shares * levels[..., None, None]).sum(1) * level_error


def beam_of(
    spectra: list[tuple[np.ndarray, np.ndarray]], materials: list[np.ndarray], dice: Dice
) -> Beam:
    attenuation = [
        [attenuation_per_mm(name, kev) for name in names]
        for (kev, _), names in zip(spectra, materials, strict=True)
    ]
    return Beam(dice.tensor([shares for _, shares in spectra]), dice.tensor(attenuation))


def _two_materials(
    drawings: Drawings, size: int, dice: Dice, filling: float, blurred_share: float = 0.0
) -> Tensor:
    """Densities ``[batch, 2, size, size]`` of a part within ``filling`` of the grid's circle."""
    body, insert, filler = drawings.take(dice).unbind(1)
    shares = torch.stack([body + filler * dice.between(0.05, 0.5), insert * dice.chance(0.7)], 1)
    zoom = 1 - 0.45 * dice.between(0, 1) ** 2
    shares = place(shares, size, dice, filling * zoom, filling * (1 - zoom) * dice.between(0, 1))
    # Real density varies, smoothly or in grains, and that has to survive.
    unevenness = dice.scale_between(0.004, 0.06) * dice.chance(0.25)
    shares[:, 0] *= 1 + unevenness * dice.field(size, int(2 ** dice.rng.uniform(2, 7)))
    if blurred_share:
        offset = torch.arange(-5, 6, device=dice.device)
        kernel = torch.softmax(-0.5 * (offset / dice.between(0.6, 2.2)) ** 2, 2)
        kernel = torch.where(dice.chance(blurred_share), kernel, (offset == 0).float())
        for window in (kernel[:, :, None], kernel[:, :, :, None]):
            shares = functional.conv2d(
                shares.transpose(0, 1), window, padding="same", groups=dice.batch
            ).transpose(0, 1)
    return shares * (radius_grid(size, dice.device) < filling)


def _linearised(paths: Tensor, rays_per_column: int, dice: Dice, lab: Lab) -> tuple[Tensor, Tensor]:
    """Noisy rays in voxels of the main material, and each material's level beside it.

    One Newton step from the true paths stands in for the fitted model's inversion, and a share
    of the hardening is put back for the error of that fit.
    """
    rng = dice.rng
    pairs = [rng.choice(lab.metals or PART_METALS, 2) for _ in range(dice.batch)]
    voltages = [lab.kvp or 60 * 7.5 ** rng.random() for _ in pairs]
    spectra = [tube_spectrum(kvp, kvp / 1500 * 12 ** rng.random(), bins=8) for kvp in voltages]
    beam = beam_of(spectra, pairs, dice)
    # The part is sized so that its thickest ray is anything from faint to starved.
    hard = beam.attenuation[:, :, -3]
    thickest = (paths * hard[..., None, None]).sum(1).amax((1, 2), keepdim=True).clamp_min(1e-6)
    depth = dice.scale_between(0.4, 7)
    beam = replace(beam, attenuation=beam.attenuation * depth / thickest)

    transmission = functional.avg_pool1d(beam.transmission(paths), rays_per_column)
    paths = functional.avg_pool2d(paths, (1, rays_per_column))
    signals = beam.by_energy(paths)
    expected = signals.sum(1).clamp_min(1e-12)
    slope = torch.einsum("be,bevc->bvc", beam.attenuation[:, 0], signals) / expected
    photons = torch.maximum(dice.scale_between(4e3, 4e5), 3 * depth.exp())
    scatter = dice.between(0, 0.1) * dice.chance(0.3) * expected.amin((1, 2), keepdim=True)
    counts = detect(transmission + scatter, photons, 3, dice.generator)
    noise = (line_integrals(counts, photons) + expected.log()) / slope.clamp_min(1e-9)

    levels = (beam.attenuation[:, :, -4] / beam.attenuation[:, :1, -4]).clamp(0.1, 10)
    ideal = (paths * levels[..., None, None]).sum(1)
    hardened = -expected.log()
    gain = ideal.square().sum((1, 2), keepdim=True) / (ideal * hardened).sum((1, 2), keepdim=True)
    misfit = dice.normal(1, 1) * dice.scale_between(0.005, 0.08)
    insert = paths[:, 1]
    outline = insert - functional.avg_pool1d(insert, 5, 1, 2)
    misplaced = dice.normal(1, 1) * 0.1 * (levels[:, 1, None, None] - 1) * outline
    return ideal + noise + misfit * (gain.nan_to_num() * hardened - ideal) + misplaced, levels
