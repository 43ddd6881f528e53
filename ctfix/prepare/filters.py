"""Filters along the last axis, the detector's columns. The compiled ones work in float32."""

from functools import cache, partial

import numpy as np
from scipy import ndimage

from ctfix.compute.jit import compiled


def running_max(values: np.ndarray, reach: int) -> np.ndarray:
    """The largest value within ``reach`` columns."""
    return ndimage.maximum_filter1d(values, 2 * reach + 1)


def max_at_distances(values: np.ndarray, distances: tuple[int, ...]) -> np.ndarray:
    """The largest value that many columns away, to either side."""
    shifts = [sign * distance for distance in distances for sign in (-1, 1)]
    return np.maximum.reduce([np.roll(values, shift, axis=-1) for shift in shifts])


def mirrored(values: np.ndarray, axis: float) -> np.ndarray:
    """Mirror ``[row, column]`` about the column ``axis``; NaN where that is off the detector."""
    moved = shift_columns(values, 2 * axis - round(2 * axis))
    columns = round(2 * axis) - np.arange(values.shape[1])
    is_on = (columns >= 0) & (columns < values.shape[1])
    return np.where(is_on, moved[:, columns * is_on], np.nan)


def shift_columns(values: np.ndarray, fraction: float) -> np.ndarray:
    """Sample a ``fraction`` of a column to the right, by a 9-point polynomial, without blur."""
    if not fraction:
        return values
    powers = np.vander(np.arange(-4, 5) - fraction, increasing=True)
    return correlate(values, np.linalg.inv(powers)[0])


def max_opposite(values: np.ndarray, axis: float) -> np.ndarray:
    """As `mirrored`, but the largest value within two columns, since the axis is never exact."""
    return mirrored(running_max(values, 2), round(2 * axis) / 2)


def curvature(values: np.ndarray) -> np.ndarray:
    return correlate(values, np.array([1, -2, 1]))


def gaussian(values: np.ndarray, sigma: float, order: int = 0) -> np.ndarray:
    """Blur with a Gaussian, and differentiate ``order`` times."""
    return correlate(values, _gaussian_weights(sigma, order))


@cache
def _gaussian_weights(sigma: float, order: int) -> np.ndarray:
    impulse = np.pad([1.0], round(4 * sigma))
    weights = ndimage.gaussian_filter1d(impulse, sigma, order=order, mode="constant")[::-1]
    return weights - weights.mean() if order else weights  # a derivative must sum to zero


def high_pass(values: np.ndarray, sigma: float) -> np.ndarray:
    """Subtract the blurred values twice, which takes out curvature as well as slope."""
    for _ in range(2):
        values = values - gaussian(values, sigma)
    return values


def correlate(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As `ndimage.correlate1d` with mode "nearest", but 2 (3 weights) to 4 (17) times as fast."""
    lines = np.ascontiguousarray(values, np.float32).reshape(-1, values.shape[-1])
    return _correlate(lines, weights.astype(np.float32)).reshape(values.shape)


@compiled
def _correlate(lines: np.ndarray, weights: np.ndarray) -> np.ndarray:
    width, reach = lines.shape[1], len(weights) // 2
    out, padded = np.zeros(lines.shape, np.float32), np.empty(width + 2 * reach, np.float32)
    for index in range(len(lines)):
        line, total = lines[index], out[index]
        for column in range(len(padded)):
            padded[column] = line[min(max(column - reach, 0), width - 1)]
        for tap, weight in enumerate(weights):
            tapped = padded[tap:]
            for column in range(width):
                total[column] += weight * tapped[column]
    return out


def median_of_nine(values: np.ndarray, stride: int = 1) -> np.ndarray:
    """Running median of 9 columns ``stride`` apart; 50 to 200 times as fast as SciPy's."""
    lines = np.asarray(values, np.float32).reshape(-1, values.shape[-1])
    padded = np.pad(lines, ((0, 0), (4 * stride,) * 2), "reflect", reflect_type="odd")
    return _median_of_nine(padded, stride).reshape(values.shape)


@partial(compiled, fastmath=True)
def _median_of_nine(padded: np.ndarray, stride: int) -> np.ndarray:
    """Sort three triples; take the median of the highest low, median middle and lowest high."""
    out = np.empty((len(padded), padded.shape[1] - 8 * stride), np.float32)
    step = np.uintp(stride)  # unsigned indices let the loop be vectorised
    for index in range(len(padded)):
        line = padded[index]
        for column in range(out.shape[1]):
            first = np.uintp(column)
            second = first + step + step + step
            third = second + step + step + step
            a = _ordered(line[first], line[first + step], line[first + step + step])
            b = _ordered(line[second], line[second + step], line[second + step + step])
            c = _ordered(line[third], line[third + step], line[third + step + step])
            middle = _ordered(a[1], b[1], c[1])[1]
            out[index, column] = _ordered(max(a[0], b[0], c[0]), middle, min(a[2], b[2], c[2]))[1]
    return out


@partial(compiled, fastmath=True, inline="always")
def _ordered(a: float, b: float, c: float) -> tuple[float, float, float]:
    low, high = min(a, b), max(a, b)
    return min(low, c), max(low, min(high, c)), max(high, c)
