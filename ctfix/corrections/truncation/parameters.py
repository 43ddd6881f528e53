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
class Extension:
    """How to extend sinograms: with the model's completed ones, or with a cylinder's shadow."""

    reach: float  # in field radii
    sinograms: KeySlices | None = None  # polar, at the heights of detector rows on the axis
    cylinder_per_mm: float = 0.0  # its attenuation


@dataclass(frozen=True)
class StackArtifact:
    """The truncation artifact of reconstructed slices, which is subtracted from them."""

    circle: Circle
    artifacts: KeySlices  # polar
    levels: KeySlices  # every slice's mean above air


@dataclass(frozen=True)
class Diagnosis:
    """What the default model finds in a stack. Sizes are shares of the image's mean above air."""

    artifact: StackArtifact
    confidence: float  # that there is an artifact at all
    cupping: float  # how far the artifact rises towards the edge, in the worst slice
    is_rise_seen: bool  # whether the slices themselves brighten at the edge as the artifact does
    peak: float  # the artifact's height, of either sign, averaged around the circle
    rms: float
    expected_error: float  # of the slices once it is subtracted


@dataclass(frozen=True)
class Estimate:
    outcome: Outcome
    parameters: Extension | StackArtifact | None = None  # None if nothing is to be changed
    columns: int = 0  # of the scan or stack that the parameters are for
