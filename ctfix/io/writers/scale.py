"""The one mapping between values and 16-bit levels that all slices of a series share."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

TOP_LEVEL = 65535


@dataclass(frozen=True)
class Scale:
    """``value = level * slope + intercept``."""

    slope: float
    intercept: float

    @classmethod
    def spanning(cls, low: float, high: float) -> Self:
        """The scale that puts ``low`` at level 0 and ``high`` at the top level."""
        return cls((high - low) / TOP_LEVEL, low)

    @classmethod
    def covering(cls, low: float, high: float, finest_slope: float = 0) -> Self:
        """A scale that clips nothing, and whose slope is 1, 2 or 5 times a power of ten.

        Such numbers are short enough for DICOM, and keep zero and whole numbers exact.
        """
        # Steps far below float32's own would only make the intercept too long to write.
        finest_slope = max(finest_slope, 1e-8 * max(abs(low), abs(high)))
        least = max((high - low) / TOP_LEVEL, finest_slope) or 1
        decade = math.floor(math.log10(least))
        slopes = (float(f"{digit}e{decade}") for digit in (1, 2, 5, 10, 20))
        fitting = (s for s in slopes if round(high / s) - round(low / s) <= TOP_LEVEL)
        slope = next(s for s in fitting if s >= least)
        return cls(slope, float(f"{round(low / slope) * slope:.10g}"))

    @property
    def window(self) -> tuple[float, float]:
        return self.intercept, self.intercept + TOP_LEVEL * self.slope

    def level(self, value: float) -> int:
        return int(self.levels(np.array([value], np.float32))[0])

    def levels(self, image: np.ndarray) -> np.ndarray:
        """The nearest levels; what lies outside the window is clipped, and NaN is level 0."""
        levels = image - np.float32(self.intercept)
        levels /= np.float32(self.slope)
        np.rint(levels, out=levels)
        return np.minimum(np.fmax(levels, 0, out=levels), TOP_LEVEL, out=levels).astype("<u2")

    def count_clipped(self, image: np.ndarray) -> int:
        low, high = self.window[0] - self.slope / 2, self.window[1] + self.slope / 2
        return int(np.count_nonzero(image < low) + np.count_nonzero(image > high))
