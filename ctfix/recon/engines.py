"""What an engine does."""

from collections.abc import Iterable
from importlib import import_module
from typing import Protocol

import numpy as np

from ctfix.blocks.workspace import Store, Workspace
from ctfix.data import Array, Blocks, FilterName
from ctfix.geometry import Geometry
from ctfix.recon.filters import RowFilter


class Engine(Protocol):
    """Filters, backprojects and projects blocks. Filtered rows stay in its own kind of array."""

    slab_depth: int  # the slices or rows that it likes to make at once
    chunk_bytes: int  # of filtered views, that it likes to take at once

    def close(self) -> None:
        """Wait until all results are stored, and let go of the device."""

    def drop_slab(self) -> None:
        """Wait until the last slab is stored, unless `room` has allowed for holding it."""

    def room(self, work: Workspace) -> int:
        """The bytes that its blocks may take."""

    def empty(self, shape: tuple[int, ...]) -> Array: ...

    def concatenate(self, arrays: tuple[Array, ...], axis: int, /) -> Array: ...

    def row_filter(self, geometry: Geometry, name: FilterName) -> RowFilter: ...

    def filter(self, scan: Blocks, rows: slice, row_filter: RowFilter, out: Array) -> None: ...

    def backproject(
        self, chunks: Iterable[tuple[slice, Array]], geometry: Geometry, volume: Store, slab: slice
    ) -> None:
        """Sum filtered views, given as their range and their data; 0 outside the field.

        The slices are stored whole, in the background, while the next slab is made.
        """

    def project(self, volume: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
        """Integrate along each ray; in cone beam the end slices are continued."""


def load_engine(name: str) -> Engine:
    """Each engine's libraries are imported only when it is used."""
    return getattr(import_module(f"ctfix.recon.{name}.engine"), f"{name.title()}Engine")()
