"""The few filters that the measures need.

SciPy has them too, but importing it would add a tenth to the time of a one-slice command.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MAD_TO_SIGMA = 1.4826


def smooth(image: np.ndarray, sigma: float, step: int = 1) -> np.ndarray:
    """A Gaussian blur of ``sigma`` pixels, at every ``step``-th pixel."""

    def weights(count: int) -> np.ndarray:
        pixel = np.arange(count, dtype=np.float32)
        distance = np.abs(pixel[::step, None] - pixel) / np.float32(sigma)
        kernel = np.exp(-0.5 * np.minimum(distance, 5) ** 2) * (distance < 5)
        return kernel / kernel.sum(1, keepdims=True)

    down = weights(image.shape[0])
    across = down if image.shape[1] == image.shape[0] else weights(image.shape[1])
    return down @ image.astype(np.float32, copy=False) @ across.T


def windows(values: np.ndarray, width: int) -> np.ndarray:
    """The ``width`` neighbours of each value along the last axis, sorted along a new one."""
    margins = [(0, 0)] * (values.ndim - 1) + [(width // 2, width // 2)]
    return np.sort(sliding_window_view(np.pad(values, margins, "edge"), width, axis=-1))


def running_median(values: np.ndarray, width: int) -> np.ndarray:
    return windows(values, width)[..., width // 2]


def robust_sigma(deviations: np.ndarray) -> float:
    """The standard deviation of noise about zero, unmoved by edges and outliers."""
    return MAD_TO_SIGMA * float(np.median(np.abs(deviations))) if deviations.size else 0.0


def distances(shape: tuple[int, ...], centre: tuple[float, float]) -> np.ndarray:
    """Each pixel's distance from ``centre``."""
    down, across = (
        (np.arange(count, dtype=np.float32) - np.float32(at)) ** 2
        for count, at in zip(shape, centre, strict=True)
    )
    return np.sqrt(down[:, None] + across)


def middle_of(image: np.ndarray) -> tuple[float, float]:
    return (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
