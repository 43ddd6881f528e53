"""Bicubic (Catmull-Rom) resampling of frames, 50 times as fast as `ndimage.affine_transform`.

Linear interpolation would blur by an amount that varies across the frame.
"""

from functools import partial

import numpy as np

from ctfix.compute.jit import compiled

f32 = np.float32
unsigned = np.uint64  # unsigned indices let a loop be vectorised


def resample_frames(
    frames: np.ndarray, matrices: np.ndarray, x: np.ndarray, y: np.ndarray, squeeze: np.ndarray
) -> np.ndarray:
    """Sample each frame at its ``matrix @ (x[column], squeeze[column] * y[row], 1)``.

    The frame's edges repeat. It is fastest where ``x`` rises by about a pixel per column.
    """
    out = np.empty((len(frames), len(y), len(x)), f32)
    for frame, matrix, result in zip(frames, matrices, out, strict=True):
        bordered = np.pad(np.ascontiguousarray(frame, f32), (1, 2), "edge")
        _resample(bordered, matrix[:, :1] * x + matrix[:, 2:], matrix[:, 1:2] * squeeze, y, result)
    return out


@partial(compiled, fastmath=True)
def _resample(
    frame: np.ndarray, origins: np.ndarray, slopes: np.ndarray, y: np.ndarray, out: np.ndarray
) -> None:
    """Each pixel comes from the homogeneous point ``origins[:, column] + slopes[:, column] * y``.

    The mapping is close to a shift, so long runs of pixels share an offset and can be vectorised.
    """
    (height, width), columns, pixels = frame.shape, out.shape[1], frame.ravel()
    shifts = np.empty(columns, np.int32)
    right, down = np.empty(columns, f32), np.empty(columns, f32)
    for row in range(len(y)):
        for column in range(columns):
            scale = 1 / (origins[2, column] + slopes[2, column] * y[row])
            u = min(max((origins[0, column] + slopes[0, column] * y[row]) * scale, 0), width - 4)
            v = min(max((origins[1, column] + slopes[1, column] * y[row]) * scale, 0), height - 4)
            left, top = np.int32(u), np.int32(v)
            shifts[column] = top * width + left - column
            right[column], down[column] = u - left, v - top
        start, line = 0, out[row]
        while start < columns:
            stop = start + 1
            while stop < columns and shifts[unsigned(stop)] == shifts[start]:
                stop += 1
            corner = shifts[start] + start
            for step in range(stop - start):
                at, place = unsigned(start + step), corner + step
                w0, w1, w2, w3 = _catmull_rom(down[at])
                across = _catmull_rom(right[at])
                line[at] = (
                    w0 * _along(pixels, place, across)
                    + w1 * _along(pixels, place + width, across)
                    + w2 * _along(pixels, place + 2 * width, across)
                    + w3 * _along(pixels, place + 3 * width, across)
                )
            start = stop


@partial(compiled, fastmath=True, inline="always")
def _along(pixels: np.ndarray, first: int, weights: tuple[f32, f32, f32, f32]) -> f32:
    return (
        weights[0] * pixels[unsigned(first)]
        + weights[1] * pixels[unsigned(first + 1)]
        + weights[2] * pixels[unsigned(first + 2)]
        + weights[3] * pixels[unsigned(first + 3)]
    )


@partial(compiled, fastmath=True, inline="always")
def _catmull_rom(t: f32) -> tuple[f32, f32, f32, f32]:
    one, half = f32(1), f32(0.5)
    first, last = -half * t * (one - t) * (one - t), -half * t * t * (one - t)
    return first, one - t - first - first + last, t + first - last - last, last
