"""What a detector measures behind a sample when the beam holds many energies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class BeamModel:
    """A spectrum, the attenuation of a sample's materials (the main one first), and scatter.

    Behind the path lengths ``L``, the transmission is ``T = sum(spectrum * exp(-L @ attenuation))``
    and the measured line integral is ``offset - log((T + scatter) / (1 + scatter))``.
    """

    kev: np.ndarray  # of the spectrum's bins
    spectrum: np.ndarray  # each bin's share of the signal
    attenuation: np.ndarray  # [material, bin], per unit of path length
    scatter: float  # over the open beam's primary signal
    offset: float  # what air reads
    typical_path: float  # through the main material
    longest_paths: np.ndarray  # through each material

    def line_integrals(self, paths: np.ndarray) -> np.ndarray:
        """What is measured behind ``paths[material, ...]``."""
        primary = np.exp(-np.tensordot(paths, self.attenuation, (0, 0))) @ self.spectrum
        return self.offset - np.log((primary + self.scatter + 1e-30) / (1 + self.scatter))

    @cached_property
    def reference_kev(self) -> float:
        """The energy at which the main material attenuates as it does over a typical path."""
        apparent = self._apparent_attenuation(self.typical_path, 0)
        return float(np.interp(-apparent, -self.attenuation[0], self.kev))

    @cached_property
    def levels(self) -> list[float]:
        """Each material's attenuation at the reference energy."""
        return [float(np.interp(self.reference_kev, self.kev, row)) for row in self.attenuation]

    @property
    def hardening(self) -> list[float]:
        """Per material, the share by which its longest path attenuates less than a short one."""
        apparent = self._apparent_attenuation
        return [
            float(1 - apparent(path, material) / apparent(path / 20, material))
            for material, path in enumerate(np.maximum(self.longest_paths, 1e-9))
        ]

    def _apparent_attenuation(self, path: float, material: int) -> float:
        """The line integral per unit of length, behind that material alone."""
        paths = path * np.eye(len(self.attenuation))[material]
        return float(self.line_integrals(paths) - self.offset) / path
