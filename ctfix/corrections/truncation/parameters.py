"""What the truncation correction estimates: plain values and coarse polar arrays."""

from dataclasses import dataclass

import numpy as np

from ctfix.corrections.truncation.circle import Circle
from ctfix.data import Outcome


@dataclass(frozen=True)
class KeySlices:
    """Values at some heights, top first. Those in between are interpolated linearly."""

    z_mm: np.ndarray
    values: np.ndarray  # [key slice, ...]


@dataclass(frozen=True)
class CylinderExtension:
    """Extends sinograms with the shadow of a uniform cylinder."""

    attenuation_per_mm: float


@dataclass(frozen=True)
class ModelExtension:
    """Extends sinograms with those that the model completed."""

    sinograms: KeySlices  # polar, at the heights of detector rows on the rotation axis
    reach: float  # of the sample, in field radii


@dataclass(frozen=True)
class StackArtifact:
    """Is subtracted from reconstructed slices."""

    circle: Circle
    artifacts: KeySlices  # polar
    levels: KeySlices  # every slice's mean above air


@dataclass(frozen=True)
class Estimate:
    outcome: Outcome
    parameters: CylinderExtension | ModelExtension | StackArtifact | None = None  # None: no change
    columns: int = 0  # of the scan or stack that the parameters are for
