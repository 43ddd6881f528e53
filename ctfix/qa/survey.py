"""One pass over a volume, gathering all that the scales, measures and pictures need."""

import math
from dataclasses import dataclass

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.data import Blocks

SAMPLED_VOXELS = 300_000


@dataclass(frozen=True)
class Survey:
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


def survey(volume: Blocks, work: Workspace) -> Survey:
    slices, rows, columns = volume.shape
    step = math.ceil(math.sqrt(rows * columns / max(SAMPLED_VOXELS / slices, 1024)))
    not_finite, parts = 0, []
    for span in work.spans("Measuring", slices, 8 * rows * columns):
        block = volume[span]
        lows, highs = block.min((1, 2)), block.max((1, 2))
        if not np.isfinite([lows, highs]).all():
            finite = np.isfinite(block)
            not_finite += block.size - int(np.count_nonzero(finite))
            block = np.where(finite, block, np.float32(0))
            lows, highs = block.min((1, 2)), block.max((1, 2))
        cuts = block[:, ::step, ::step], block[:, rows // 2], block[:, :, columns // 2]
        parts.append((lows, highs, *(cut.copy() for cut in cuts)))
    lows, highs, grid, front, side = map(np.concatenate, zip(*parts, strict=True))

    seen = grid != grid[:, :1, :1]
    variance = grid.var((1, 2), dtype=np.float64)
    # Many slices of mere noise must not outweigh the few that hold a small object.
    floor = min(1.2 * np.percentile(variance, 25), variance.max() / 2)
    content = np.cumsum((variance - floor).clip(0) + np.finfo(np.float64).tiny)
    typical = np.searchsorted(content, content[-1] * np.array([0.3, 0.5, 0.7]))
    return Survey(
        low=float(lows.min()),
        high=float(highs.max()),
        not_finite=not_finite,
        sample=grid[seen] if seen.any() else grid.ravel(),
        typical_slices=tuple(np.unique(typical).tolist()),
        brightest_slice=int(highs.argmax()),
        front=front,
        side=side,
    )


def read_slice(volume: Blocks, index: int) -> np.ndarray:
    """One slice, with 0 for whatever is not finite."""
    return np.nan_to_num(volume[index : index + 1][0], posinf=0, neginf=0)
