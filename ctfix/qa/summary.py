"""One pass over a volume, gathering what the grey scales, measures and pictures need."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.compute.threads import in_threads

SAMPLED_VOXELS = 300_000


@dataclass(frozen=True)
class VolumeSummary:
    low: float  # of the finite values
    high: float
    not_finite: int
    sample: np.ndarray  # voxels on a regular grid, those outside the field of view left out
    typical_slices: tuple[int, ...]  # up to three, spread over where the object is
    brightest_slice: int
    front: np.ndarray  # [slice, column], through the middle
    side: np.ndarray  # [slice, row]

    @property
    def middle_slice(self) -> int:
        return self.typical_slices[len(self.typical_slices) // 2]

    @property
    def display_range(self) -> tuple[float, float]:
        """A grey scale that a few dense voxels cannot darken."""
        dark, bright = np.percentile(self.sample, [0.5, 99.7])
        bright = min(bright + (bright - dark) / 5, self.high) if bright > dark else self.high
        return float(dark), float(bright)


class SliceSummary(NamedTuple):
    """One slice's share of a `VolumeSummary`."""

    low: float
    high: float
    not_finite: int
    sample: np.ndarray
    front: np.ndarray
    side: np.ndarray


def summarise_slice(image: np.ndarray, slices: int) -> SliceSummary:
    """Summarise one of a volume's ``slices``; the more there are, the fewer voxels are sampled."""
    (rows, columns), not_finite = image.shape, 0
    low, high = image.min(), image.max()
    if not np.isfinite([low, high]).all():
        finite = np.isfinite(image)
        not_finite, image = int(np.count_nonzero(~finite)), np.where(finite, image, np.float32(0))
        low, high = image.min(), image.max()
    step = math.ceil(math.sqrt(rows * columns / max(SAMPLED_VOXELS / slices, 1024)))
    cuts = image[::step, ::step], image[rows // 2], image[:, columns // 2]
    return SliceSummary(low, high, not_finite, *(cut.copy() for cut in cuts))


def summarise_volume(volume: Blocks, backend: Backend) -> VolumeSummary:
    (slices, rows, columns), summaries = volume.shape, []
    for span in backend.spans("Measuring", slices, 8 * rows * columns):
        summaries += in_threads(partial(summarise_slice, slices=slices), volume[span])
    return combine_summaries(summaries)


def combine_summaries(summaries: Iterable[SliceSummary]) -> VolumeSummary:
    lows, highs, not_finite, sample, front, side = map(np.array, zip(*summaries, strict=True))
    seen = sample != sample[:, :1, :1]
    variance = sample.var((1, 2), dtype=np.float64)
    # Many slices of mere noise must not outweigh the few that hold a small object.
    floor = min(1.2 * np.percentile(variance, 25), variance.max() / 2)
    content = np.cumsum((variance - floor).clip(0) + np.finfo(np.float64).tiny)
    typical = np.searchsorted(content, content[-1] * np.array([0.3, 0.5, 0.7]))
    return VolumeSummary(
        low=float(lows.min()),
        high=float(highs.max()),
        not_finite=int(not_finite.sum()),
        sample=sample[seen] if seen.any() else sample.ravel(),
        typical_slices=tuple(np.unique(typical).tolist()),
        brightest_slice=int(highs.argmax()),
        front=front,
        side=side,
    )


def read_slice(volume: Blocks, index: int) -> np.ndarray:
    """One slice, with 0 for whatever is not finite."""
    return np.nan_to_num(volume[index : index + 1][0], posinf=0, neginf=0)
