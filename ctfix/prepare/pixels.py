"""The steps of preparation that touch every pixel. Each runs where its block is, on CPU or GPU.

Blocks are ``[view, row, column]``. Whatever is decided from a sample is decided on the CPU.
"""

import numpy as np

from ctfix.compute.arrays import beside, to_numpy
from ctfix.compute.blocks import Array, ArrayT
from ctfix.prepare import kernels
from ctfix.prepare.kernels import FlatField, SignalLimits
from ctfix.prepare.resample import resample_frames


def normalise(
    block: ArrayT, field: FlatField[ArrayT], limits: SignalLimits
) -> tuple[ArrayT, tuple[int, int, int]]:
    """Flat-field correct and take -log, overwriting ``block``; see `kernels.to_transmission`."""
    if not isinstance(block, np.ndarray):
        from ctfix.prepare.cuda import pixels

        return pixels.normalise(block, field, limits)
    counts = kernels.to_transmission(block, field, limits)
    return np.negative(np.log(block, out=block), out=block), counts


def fill_gaps(block: Array, blank: float) -> int:
    """Interpolate what is not finite, in place, and count it; see `kernels.fill_gaps`."""
    if not isinstance(block, np.ndarray):
        from ctfix.prepare.cuda import pixels

        return pixels.fill_gaps(block, blank)
    return sum(kernels.fill_gaps(frame, blank) for frame in block)


def resample(
    block: ArrayT, matrices: np.ndarray, x: np.ndarray, y: np.ndarray, squeeze: np.ndarray
) -> ArrayT:
    """Resample each frame by its own matrix; see `resample_frames`."""
    if not isinstance(block, np.ndarray):
        from ctfix.prepare.cuda import pixels

        return pixels.resample(block, matrices, x, y, squeeze)
    return resample_frames(block, matrices, x, y, squeeze)


def means(block: Array, groups: list[np.ndarray]) -> np.ndarray:
    """The mean frame of each group of views."""
    if not isinstance(block, np.ndarray):  # one index for all groups: each is sent and waited for
        grouped = block[np.concatenate(groups)].split([len(views) for views in groups])
        from torch import stack

        return to_numpy(stack([frames.mean(0) for frames in grouped]))
    totals = np.zeros((len(groups), *block.shape[1:]), np.float32)
    for total, views in zip(totals, groups, strict=True):
        kernels.add_views(block, views, total)
        total /= len(views)
    return totals


def jitters(block: Array, groups: np.ndarray, steady_curvature: np.ndarray) -> np.ndarray:
    """Per group of views, the mean |second difference along the row - ``steady_curvature``|."""
    if isinstance(block, np.ndarray):
        return kernels.jitters(block, groups, steady_curvature)
    frames = block[groups]
    bend = frames.diff(2, prepend=frames[..., :1], append=frames[..., -1:])
    return to_numpy(bend.sub_(beside(block, steady_curvature)).abs_().mean(1))
