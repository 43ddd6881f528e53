"""Robust estimates of noise."""

import numpy as np

MAD_TO_SIGMA = 1.4826


def robust_sigma(deviations: np.ndarray) -> float:
    """The standard deviation of noise about zero, unmoved by edges and outliers."""
    return MAD_TO_SIGMA * float(np.median(np.abs(deviations))) if deviations.size else 0.0


def robust_sigma_of_rows(deviations: np.ndarray) -> np.ndarray:
    """The same for each row, shaped to broadcast along it."""
    return MAD_TO_SIGMA * np.median(np.abs(deviations), axis=-1, keepdims=True)
