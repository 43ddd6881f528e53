"""Averaging a series of flats or darks, without its zingers and its faulty frames."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.compute.spans import spread
from ctfix.noise import robust_sigma
from ctfix.prepare.frame_sample import CEILINGS
from ctfix.scan import Frames

PATCHES = 4, 16  # a frame is summarised in this many patches, down and across
PATCH_SIDE = 12  # pixels sampled along each side of a patch
# A value is a zinger or a dropout if it is off the first frames' by this share, plus this noise.
STRAY_SHARE, STRAY_SIGMAS = 0.25, 8


@dataclass(frozen=True)
class FrameSummaries:
    """Enough of each frame of a series to tell the faulty frames from the sound ones."""

    patches: np.ndarray  # [frame, patch]: medians, NaN where there are no numbers
    saturated: np.ndarray  # [frame]: the share of its pixels

    @property
    def are_finite(self) -> np.ndarray:
        counts = np.isfinite(self.patches).sum(axis=1)
        return (counts > 0) & (counts >= counts.max() / 2)

    @property
    def levels(self) -> np.ndarray:
        return np.nansum(self.patches, axis=1) / np.isfinite(self.patches).sum(axis=1).clip(1)


@dataclass(frozen=True)
class Average:
    image: np.ndarray
    noise: float  # of one frame; zero if there is only one
    saturated: float  # the share of its pixels
    left_out: int  # how many frames


def average(frames: Frames, select: Callable[[FrameSummaries], np.ndarray]) -> Average | None:
    """Average the frames that ``select`` keeps; None if none. A sound series is read only once."""
    image, noise, summaries = _trimmed_mean(frames)
    kept = np.flatnonzero(select(summaries))
    if not kept.size:
        return None
    if kept.size < len(frames):
        image, noise, summaries = _trimmed_mean(frames.take(kept))
    return Average(image, noise, float(summaries.saturated.mean()), len(frames) - kept.size)


def _trimmed_mean(frames: Frames) -> tuple[np.ndarray, float, FrameSummaries]:
    """The mean, a frame's noise, and summaries. From five frames on, extremes are left out."""
    images = (np.ascontiguousarray(image, np.float32) for image in frames.images())
    first = [next(images) for _ in range(min(3, len(frames)))]
    reference, noise = _reference_image(first)
    total = np.zeros(reference.shape)
    lowest, highest = np.full_like(reference, np.inf), np.full_like(reference, -np.inf)
    summaries = []
    for image in chain(first, images):
        _accumulate(image, reference, np.float32(STRAY_SIGMAS * noise), total, lowest, highest)
        summaries.append(_summarise(image))
    patches, saturated = map(np.array, zip(*summaries, strict=True))
    with np.errstate(invalid="ignore"):
        count = len(frames)
        mean = total / count if count < 5 else (total - lowest - highest) / (count - 2)
    return mean.astype(np.float32), noise, FrameSummaries(patches, saturated)


def _reference_image(first: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """An image free of zingers (the median of three frames, or the lower of two), and the noise."""
    if len(first) == 1:
        return first[0], 0.0
    rows = spread(len(first[0]), 16)
    with np.errstate(invalid="ignore"):
        change = np.diff(first[1][rows] - first[0][rows])
    reference = np.fmin(first[0], first[1])
    if len(first) == 3:
        reference = np.fmax(reference, np.fmin(np.fmax(first[0], first[1]), first[2]))
    return reference, robust_sigma(change[np.isfinite(change)]) / 2


def _summarise(image: np.ndarray) -> tuple[np.ndarray, float]:
    """The median of each patch of a frame, and the share of its pixels that are saturated."""
    down, across = np.minimum(PATCHES, image.shape)
    rows = spread(image.shape[0], min(image.shape[0] // down, PATCH_SIDE) * down)
    columns = spread(image.shape[1], min(image.shape[1] // across, PATCH_SIDE) * across)
    pixels = image[rows][:, columns].reshape(down, -1, across, len(columns) // across)
    pixels = pixels.swapaxes(1, 2).reshape(down * across, -1)
    pixels = np.sort(np.where(np.isfinite(pixels), pixels, np.nan))  # NaN comes last
    medians = pixels[np.arange(len(pixels)), np.isfinite(pixels).sum(axis=1) // 2]
    top = np.fmax.reduce(pixels, axis=None)
    return medians, float(np.mean(pixels == top)) if top in (255, 1023, *CEILINGS) else 0.0


@compiled
def _accumulate(
    image: np.ndarray,
    reference: np.ndarray,
    noise: float,
    total: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
) -> None:
    """Add a frame to the running sum and extremes, with ``reference`` in place of stray values."""
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            value, expected = image[row, column], reference[row, column]
            is_near = abs(value - expected) <= np.float32(STRAY_SHARE) * abs(expected) + noise
            value = value if is_near else expected
            total[row, column] += value
            lowest[row, column] = min(lowest[row, column], value)
            highest[row, column] = max(highest[row, column], value)
