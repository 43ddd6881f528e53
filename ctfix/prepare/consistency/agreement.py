"""How well the rays that a geometry says were measured twice agree, against their noise."""

import math
from dataclasses import dataclass

import numpy as np

WIDE_RAD = math.radians(45)  # pairs that span this are more than a scan's two ends meeting
VERY_WIDE_RAD = math.radians(100)  # what pairs over this range all share is the detector's pattern
SIGNIFICANT = 12  # log-likelihood ratio; 5 standard deviations
# Of the signal: what interpolation and a pixel's width leave unexplained in a perfect scan.
IMPERFECTION = 3e-4


@dataclass(frozen=True)
class Hypothesis:
    """The parameters of a geometry that decide which rays are the same."""

    axis: float  # the centre of rotation, in binned columns
    fan: float  # half the detector's width over its distance; negative if turning the other way
    stretch: float = 1.0  # the true arc over the stated one
    is_curved: bool = False

    def fan_angles_rad(self, width: int) -> np.ndarray:
        ratio = (np.arange(width) - self.axis) * 2 * self.fan / width
        return ratio if self.is_curved else np.arctan(ratio)


@dataclass(frozen=True)
class Agreement:
    """Mean squares, per band, of the differences between the column gradients of paired rays.

    A *band* is a few detector rows, averaged into one sinogram.
    """

    hypothesis: Hypothesis  # with the axis that fits best
    measured: np.ndarray  # the differences themselves
    noise: np.ndarray  # what noise alone gives
    imperfection: np.ndarray  # what even a perfect scan leaves
    floor: np.ndarray  # the imperfection plus the noise away from the scan's ends
    signal: np.ndarray  # what unrelated views would give, less the noise
    stripes: np.ndarray  # what the detector's fixed pattern may add
    artifacts: np.ndarray  # what flicker and extrapolation may add, under this hypothesis only
    samples: float  # the number of independent differences per band
    range_rad: float  # of the pairs' directions

    @property
    def excess(self) -> np.ndarray:
        return np.maximum(self.measured - self.noise, 0)

    @property
    def scatter(self) -> np.ndarray:
        """The scale of chance differences between this hypothesis and another."""
        return self.excess + np.maximum(self.floor, self.noise)

    @property
    def is_wide(self) -> bool:
        return self.range_rad > WIDE_RAD

    @property
    def is_very_wide(self) -> bool:
        return self.range_rad > VERY_WIDE_RAD

    @property
    def is_clear(self) -> bool:
        """Whether the detail that turns with the sample stands out from the noise."""
        chance = self.noise * math.sqrt(4 * SIGNIFICANT / self.samples)
        return bool((self.signal > chance + self.artifacts + self.imperfection).any())

    @property
    def weight(self) -> np.ndarray:
        """Each band's weight: empty bands, and those that a cone makes inexact, get little."""
        return self.signal / np.square(self.scatter)

    @property
    def misfit(self) -> float:
        """0 when the rays agree to within their noise, about 1 when they are unrelated."""
        return float(self.weight @ self.excess / (self.weight @ (self.signal + self.floor) + 1e-30))

    @property
    def overall_misfit(self) -> float:
        """`misfit` without weights, for searches in which one band may fit by chance."""
        return float(self.excess.sum() / (self.signal + self.floor).sum())

    @property
    def cost(self) -> float:
        """What a search minimises. Logarithms keep one unexplained band from drowning the rest."""
        return float(np.log(self.excess + self.floor).sum())

    def exceeds(self, share: float, bands: np.ndarray | slice = slice(None)) -> bool:
        """Whether these bands leave that share of their signal unexplained, beyond all doubt."""
        chance = 1 + math.sqrt(4 * SIGNIFICANT / self.samples)
        allowed = share * self.signal + chance * self.noise
        allowed = allowed + self.stripes + self.artifacts + self.imperfection
        return bool(np.sum(self.excess[bands]) > np.sum(allowed[bands]))

    def beats(self, other: "Agreement") -> bool:
        """Whether this explains most of what the other leaves, and more than chance would."""
        gain = (other.measured - other.noise) - self.excess
        doubt = np.maximum(self.scatter, other.noise)
        evidence = min(self.samples, other.samples) / 2 * np.log(np.maximum(1 + gain / doubt, 0.1))
        left = self.excess + 0.05 * self.floor + self.imperfection
        escaped = other.artifacts + np.maximum(other.stripes - self.stripes, 0)
        # Over many pairs a gain is no chance, even where as much is left over.
        is_near = abs(self.hypothesis.stretch - other.hypothesis.stretch) < 0.015
        share = 0.5 if self.is_very_wide and other.is_very_wide and is_near else 1
        is_most = self.weight @ gain > self.weight @ (share * left + escaped)
        return bool(evidence.sum() > SIGNIFICANT and is_most and other.weight @ gain > 0)
