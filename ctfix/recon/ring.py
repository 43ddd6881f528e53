"""The filtered rows that the current slab needs. Neighbouring slabs of a cone share some."""

from collections.abc import Iterator

import numpy as np

from ctfix.blocks.workspace import Workspace, writing
from ctfix.data import Array
from ctfix.recon.engines import Engine


class RowRing:
    """Holds the latest rows: in the engine's memory or, if given, in the workspace."""

    def __init__(self, shape: tuple[int, int, int], engine: Engine, work: Workspace | None) -> None:
        self._store = work.allocate(shape) if work else engine.empty(shape)
        self._concatenate = np.concatenate if work else engine.concatenate
        self._capacity, self._filled = shape[1], 0

    def advance(self, start: int, stop: int, at_once: int) -> Iterator[tuple[slice, Array]]:
        """Blocks of the rows ``start:stop`` that are not yet held, each with an array to fill."""
        first = max(start, self._filled)
        while first < stop:
            slot = first % self._capacity
            count = min(at_once, stop - first, self._capacity - slot)
            with writing(self._store, np.s_[:, slot : slot + count]) as out:
                yield slice(first, first + count), out
            del out
            first = self._filled = first + count

    def read(self, views: slice, start: int, stop: int) -> Array:
        slot = start % self._capacity
        end = slot + stop - start
        if end <= self._capacity:
            return self._store[views, slot:end]
        parts = self._store[views, slot:], self._store[views, : end - self._capacity]
        return self._concatenate(parts, 1)
