"""Robust statistics."""

import numpy as np

MAD_TO_SIGMA = 1.4826


def robust_sigma(deviations: np.ndarray) -> float:
    """The standard deviation of noise about zero, from its median: outliers do not count."""
    return MAD_TO_SIGMA * float(np.median(np.abs(deviations))) if deviations.size else 0.0


def robust_sigma_of_rows(deviations: np.ndarray) -> np.ndarray:
    """`robust_sigma` along the last axis, which is kept with length 1."""
    return MAD_TO_SIGMA * np.median(np.abs(deviations), axis=-1, keepdims=True)


def quantile_by_mass(values: np.ndarray, share: float = 0.5) -> float:
    """A quantile weighted by the values: an object's typical value, however much air is around."""
    values = np.sort(values, axis=None)
    mass = np.cumsum(values, dtype=np.float64)
    return float(values[np.searchsorted(mass, share * mass[-1])])
