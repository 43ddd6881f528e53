"""What a run has to work with: memory, scratch space, an engine and someone to tell."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from ctfix.blocks.memory import Ledger, give_back_freed
from ctfix.blocks.scratch import ScratchArray, block_shape, check_scratch
from ctfix.blocks.spans import split
from ctfix.data import Blocks, Index

# Called with a pass's name, the items done and the items in all.
Progress = Callable[[str, int, int], None]

LARGEST_BLOCK_BYTES = 1 << 30
SHORT_BYTES = 1 << 30


class Store(Blocks, Protocol):
    """Blocks that can be written too, from several threads at once."""

    def __setitem__(self, index: Index, block: np.ndarray, /) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Workspace:
    memory_bytes: int = 4 << 30  # for the whole process
    reserved_bytes: int = 0  # of that, which no whole array may take
    scratch: Path | None = None
    engine: str = "cpu"
    preparation_device: str = "cpu"
    model_device: str = "cpu"
    progress: Progress = field(default=lambda name, done, total: None)
    ledger: Ledger = field(default_factory=Ledger, repr=False, compare=False)

    @property
    def free_bytes(self) -> int:
        """Never under a tenth of the cap, so that work goes on when the libraries alone fill it."""
        self._relieve()
        return max(self.memory_bytes - self.ledger.used_bytes(), self.memory_bytes // 10)

    def scratch_bytes(self, *shapes: tuple[int, ...]) -> list[int]:
        """The disk that each of these arrays would take, were they allocated now, in order."""
        kept_for_blocks = min(self.memory_bytes // 2, 16 * LARGEST_BLOCK_BYTES)
        room, sizes = self.free_bytes - max(kept_for_blocks, self.reserved_bytes), []
        for size in (4 * math.prod(shape) for shape in shapes):
            sizes.append(size if size > room else 0)
            room -= size - sizes[-1]
        return sizes

    def check_room(self, *shapes: tuple[int, ...]) -> None:
        """Refuse now, rather than hours into the work, if these arrays cannot be held at once."""
        check_scratch(self.scratch, sum(self.scratch_bytes(*shapes)))

    def allocate(self, shape: tuple[int, ...]) -> Store:
        """Uninitialised float32 storage: in memory when it fits, else in a scratch file.

        Either is given back when the last reference to it goes.
        """
        if any(self.scratch_bytes(shape)):
            return ScratchArray(shape, self.scratch)
        return self.ledger.enter(np.empty(shape, np.float32))

    def block_length(self, bytes_each: int, share: float = 0.5) -> int:
        """How many items fit in a share of the free memory; at least one."""
        return items_within(int(share * self.free_bytes), bytes_each)

    def spans(self, name: str, count: int, bytes_each: int) -> Iterator[slice]:
        """Split ``count`` items into blocks whose working memory fits, and report progress."""
        return self.steps(name, count, self.block_length(bytes_each))

    def steps(self, name: str, count: int, step: int) -> Iterator[slice]:
        """Split ``count`` items into blocks of ``step``, and report progress."""
        for span in split(count, step):
            self.progress(name, span.start, count)
            self._relieve()
            yield span
        self.progress(name, count, count)

    def _relieve(self) -> None:
        """Only when memory is short, since pages that were given back are slow to get again."""
        if self.memory_bytes - self.ledger.used_bytes() < SHORT_BYTES:
            give_back_freed()


def items_within(room_bytes: int, bytes_each: int) -> int:
    """How many make a block; at least one."""
    return max(1, min(room_bytes, LARGEST_BLOCK_BYTES) // max(bytes_each, 1))


@contextmanager
def writing(store: Store, index: Index) -> Iterator[np.ndarray]:
    """An array to fill that becomes ``store[index]``, without a copy unless that is in a file."""
    if isinstance(store, ScratchArray):
        block = np.empty(block_shape(store.shape, index), np.float32)
        yield block
        store[index] = block
    else:
        yield store[index]
