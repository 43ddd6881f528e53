"""From path lengths to detector counts, on tensors: polychromatic attenuation and photon noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

DARKEST_COUNT = 0.5  # what a ray that no photon reached is taken to read


@dataclass(frozen=True)
class PolychromaticBeam:
    """The Beer-Lambert law over energy bins E and materials m: ``sum_E w_E exp(-sum_m mu_mE l_m)``.

    Path lengths ``l`` are in mm and ``[batch, material, ...]``; each sample has its own spectrum.
    """

    spectrum: Tensor  # w, [batch, bin], summing to 1
    attenuation: Tensor  # mu, [batch, material, bin], per mm

    def transmission_by_bin(self, paths: Tensor) -> Tensor:
        """The terms of the sum, ``[batch, bin, ...]``."""
        exponent = torch.baddbmm(
            self.spectrum.log()[:, :, None], self.attenuation.mT, paths.flatten(2), alpha=-1
        )
        return exponent.exp_().unflatten(2, paths.shape[2:])

    def transmission(self, paths: Tensor) -> Tensor:
        return self.transmission_by_bin(paths).sum(1)


def detect_counts(
    transmission: Tensor, photons: Tensor | float, read_noise: float, generator: torch.Generator
) -> Tensor:
    """Draw counts with Poisson and Gaussian read noise. ``photons`` is the mean count in air."""
    counts = torch.poisson(transmission * photons, generator)
    return counts + read_noise * torch.empty_like(counts).normal_(generator=generator)


def to_line_integrals(counts: Tensor, photons: Tensor | float) -> Tensor:
    return -torch.log(counts.clamp_min(DARKEST_COUNT) / photons)
