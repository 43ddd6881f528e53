"""Arrays that are worked out as they are read, and so take no memory or disk."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ctfix.compute.blocks import Index, as_slice, block_shape, index_ranges
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads

_PIECE_VALUES = 1 << 20  # so that a step's temporaries stay small
_FEWEST_ROWS = 4  # reading a single row from a scratch file takes many tiny reads


@dataclass(frozen=True)
class Computed:
    """Blocks that ``make`` computes for a range along ``axis``: 0 for slices, 1 for rows."""

    shape: tuple[int, ...]
    make: Callable[[slice], np.ndarray]
    axis: int = 0

    def __getitem__(self, index: Index, /) -> np.ndarray:
        asked = index_ranges(self.shape, index)
        planes, other = asked[self.axis], asked[1 - self.axis]
        block = np.empty(block_shape(self.shape, index), np.float32)

        def fill(piece: slice) -> None:
            made = self.make(slice(planes[piece][0], planes[piece][-1] + 1))
            block.swapaxes(0, self.axis)[piece] = made.swapaxes(0, self.axis)[:, as_slice(other)]

        at_once = _PIECE_VALUES * self.shape[self.axis] // math.prod(self.shape)
        at_once = max(at_once, _FEWEST_ROWS * self.axis) if planes.step == 1 else 1
        in_threads(fill, split(len(planes), at_once))
        return block
