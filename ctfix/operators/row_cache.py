"""The filtered rows that the current slab needs. Neighbouring slabs of a cone share some."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ctfix.compute.arrays import Device, concatenate, empty_store, write
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Array, Blocks, Store, read_in_place
from ctfix.geometry import CircularGeometry
from ctfix.operators.plan import Plan


@dataclass(frozen=True)
class RowSource:
    """Detector rows made on demand: ``fill(rows, store, at)`` puts them in ``store[:, at]``."""

    fill: Callable[[slice, Store, slice], None]
    projections: Blocks  # what it reads to do so

    @classmethod
    def of(cls, projections: Blocks) -> "RowSource":
        def copy(rows: slice, store: Store, at: slice) -> None:
            write(store, np.s_[:, at], read_in_place(projections, np.s_[:, rows]))

        return cls(copy, projections)


class RowCache:
    """A circular buffer of the latest rows, on the engine's device if they fit there."""

    def __init__(
        self,
        source: RowSource,
        scan: CircularGeometry,
        plan: Plan,
        device: Device,
        backend: Backend,
    ) -> None:
        shape = scan.views, plan.rows_held, scan.columns
        self._store = empty_store(shape, device) if plan.rows_fit else backend.allocate(shape)
        self._source, self._plan, self._next_row = source, plan, 0

    def load(self, rows: slice) -> None:
        """Add those of ``rows`` that are not held yet. Calls must move down the detector."""
        first, capacity = max(rows.start, self._next_row), self._plan.rows_held
        while first < rows.stop:
            slot = first % capacity
            count = min(self._plan.rows_at_once, rows.stop - first, capacity - slot)
            self._source.fill(slice(first, first + count), self._store, slice(slot, slot + count))
            first = self._next_row = first + count

    def read(self, views: slice, rows: slice) -> Array:
        slot = rows.start % self._plan.rows_held
        end = slot + rows.stop - rows.start
        block = read_in_place(self._store, np.s_[views, slot:end])
        if (wrapped := end - self._plan.rows_held) <= 0:
            return block
        return concatenate(block, read_in_place(self._store, np.s_[views, :wrapped]), 1)
