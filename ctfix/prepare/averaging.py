"""The mean of a series of flats or darks, without its stray hits and its spoilt frames."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.compute.spans import spread
from ctfix.noise import robust_sigma
from ctfix.prepare.frame_sample import CEILINGS
from ctfix.scan import Frames

PATCHES = 4, 16  # that a frame is summarised in, down and across
PATCH_SIDE = 12  # pixels of each that are sampled
# A value this far from the first frames' is a hit or a dropout: a share of it, plus its noise.
STRAY_SHARE, STRAY_SIGMAS = 0.25, 8


@dataclass(frozen=True)
class Summaries:
    """Of each frame of a series."""

    patches: np.ndarray  # [frame, patch]: medians, NaN where there are no numbers
    saturated: np.ndarray  # the share of its pixels

    @property
    def are_numbers(self) -> np.ndarray:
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
    left_out: int  # frames


def average(frames: Frames, are_sound: Callable[[Summaries], np.ndarray]) -> Average | None:
    """Of the frames that ``are_sound``; None if none is. A sound series is read only once."""
    image, noise, summaries = _mean(frames)
    kept = np.flatnonzero(are_sound(summaries))
    if not kept.size:
        return None
    if kept.size < len(frames):
        image, noise, summaries = _mean(frames.take(kept))
    return Average(image, noise, float(summaries.saturated.mean()), len(frames) - kept.size)


def _mean(frames: Frames) -> tuple[np.ndarray, float, Summaries]:
    """Each pixel's two extremes are left out too where there are enough, for the fainter hits."""
    images = (np.ascontiguousarray(image, np.float32) for image in frames.images())
    first = [next(images) for _ in range(min(3, len(frames)))]
    usual, noise = _usual(first)
    total = np.zeros(usual.shape)
    lowest, highest = np.full_like(usual, np.inf), np.full_like(usual, -np.inf)
    summaries = []
    for series in (first, images):
        for image in series:
            _add(image, usual, np.float32(STRAY_SIGMAS * noise), total, lowest, highest)
            summaries.append(_summary(image))
    patches, saturated = map(np.array, zip(*summaries, strict=True))
    with np.errstate(invalid="ignore"):
        mean = (
            total / len(frames)
            if len(frames) < 5
            else (total - lowest - highest) / (len(frames) - 2)
        )
    return mean.astype(np.float32), noise, Summaries(patches, saturated)


def _usual(first: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """The median of three frames or the lower of two, and a frame's noise."""
    if len(first) == 1:
        return first[0], 0.0
    rows = spread(len(first[0]), 16)
    with np.errstate(invalid="ignore"):
        change = np.diff(first[1][rows] - first[0][rows])
    usual = np.fmin(first[0], first[1])
    if len(first) == 3:
        usual = np.fmax(usual, np.fmin(np.fmax(first[0], first[1]), first[2]))
    return usual, robust_sigma(change[np.isfinite(change)]) / 2


def _summary(image: np.ndarray) -> tuple[np.ndarray, float]:
    down, across = np.minimum(PATCHES, image.shape)
    rows = spread(image.shape[0], min(image.shape[0] // down, PATCH_SIDE) * down)
    columns = spread(image.shape[1], min(image.shape[1] // across, PATCH_SIDE) * across)
    some = image[rows][:, columns].reshape(down, -1, across, len(columns) // across)
    some = some.swapaxes(1, 2).reshape(down * across, -1)
    some = np.sort(np.where(np.isfinite(some), some, np.nan))  # NaN comes last
    medians = some[np.arange(len(some)), np.isfinite(some).sum(axis=1) // 2]
    top = np.fmax.reduce(some, axis=None)
    return medians, float(np.mean(some == top)) if top in (255, 1023, *CEILINGS) else 0.0


@compiled
def _add(
    image: np.ndarray,
    usual: np.ndarray,
    noise: float,
    total: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
) -> None:
    """With the ``usual`` value in place of one that strays from it or is not a number."""
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            value, expected = image[row, column], usual[row, column]
            is_near = abs(value - expected) <= np.float32(STRAY_SHARE) * abs(expected) + noise
            value = value if is_near else expected
            total[row, column] += value
            lowest[row, column] = min(lowest[row, column], value)
            highest[row, column] = max(highest[row, column], value)
