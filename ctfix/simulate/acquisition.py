"""From path lengths to detector counts."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector

DARKEST_COUNT = 0.5  # what a ray that no photon reached is taken to read


@dataclass(frozen=True)
class Beam:
    """Per sample, the spectrum ``[batch, bin]`` and each material's ``[batch, material, bin]``."""

    shares: Tensor
    attenuation: Tensor

    def by_energy(self, paths: Tensor) -> Tensor:
        """What each bin delivers, ``[batch, bin, ...]``, behind ``paths[batch, material, ...]``."""
        depth = torch.baddbmm(
            self.shares.log()[:, :, None], self.attenuation.mT, paths.flatten(2), alpha=-1
        )
        return depth.exp_().unflatten(2, paths.shape[2:])

    def transmission(self, paths: Tensor) -> Tensor:
        return self.by_energy(paths).sum(1)


def detect(
    transmission: Tensor, photons: Tensor | float, read_noise: float, generator: torch.Generator
) -> Tensor:
    """Counts with Poisson noise and the electronics' Gaussian noise."""
    counts = torch.poisson(transmission * photons, generator)
    return counts + read_noise * torch.empty_like(counts).normal_(generator=generator)


def line_integrals(counts: Tensor, photons: Tensor | float) -> Tensor:
    return -torch.log(counts.clamp_min(DARKEST_COUNT) / photons)


def random_scanner(
    rng: np.random.Generator, size: int, views_per_voxel: float, pitch: float = 1.0
) -> CircularProjector:
    """A fan or parallel scan that sees all of a grid of unit voxels, with rays ``pitch`` apart.

    ``views_per_voxel`` times ``size`` is the number of views in a full turn.
    """
    parallel = rng.random() < 0.25
    to_axis = math.inf if parallel else size * 1.1 * 20 ** rng.random()
    turns = 0.5 if parallel else 1.0
    views = 32 * round(size * views_per_voxel * max(turns, 0.7) / 32)  # few FFT plans on a GPU
    reach = size / 2 / math.sqrt(1 - (size / 2 / to_axis) ** 2) + 2
    columns = 2 * math.ceil(reach / pitch)
    geometry = CircularGeometry.create(
        "parallel" if parallel else "fan",
        angles_rad=np.arange(views) * turns * math.tau / views * rng.choice([-1, 1]),
        columns=columns,
        column_mm=pitch,
        axis_column=(columns - 1) / 2 + rng.choice([0, rng.uniform(-0.5, 0.5)]),
        source_to_axis_mm=to_axis,
        source_to_detector_mm=to_axis,
    )
    return Projector(geometry, geometry.default_grid(size, 1.0))
