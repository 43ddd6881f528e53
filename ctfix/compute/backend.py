"""The backend: which devices a run computes on, and the one memory budget of all its stages."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from ctfix.compute.arrays import Device, is_tensor, write
from ctfix.compute.blocks import Blocks, Store, read_in_place
from ctfix.compute.cropped import Cropped
from ctfix.compute.memory import MemoryUse, release_freed_memory
from ctfix.compute.scratch import ScratchArray, check_scratch
from ctfix.compute.spans import split

EngineName = Literal["cpu", "cuda", "tigre"]
Progress = Callable[[str, int, int], None]  # gets a pass's name, the items done, and all items

LARGEST_BLOCK_BYTES = 1 << 30
SHORT_OF_MEMORY_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Backend:
    """Allocates whole arrays, and splits each pass over them into blocks that fit."""

    memory_bytes: int = 4 << 30  # of host memory, for the whole process
    reserved_bytes: int = 0  # the part of that which no whole array may take
    scratch: Path | None = None  # the folder for arrays that do not fit
    engine: EngineName = "cpu"  # whose kernels project and backproject
    preparation_device: Device = "cpu"
    model_device: Device = "cpu"
    progress: Progress = field(default=lambda name, done, total: None)
    memory_use: MemoryUse = field(default_factory=MemoryUse, repr=False, compare=False)

    @property
    def free_bytes(self) -> int:
        """Free host memory; at least a tenth of the cap, in case the libraries alone fill it."""
        self._release_if_short()
        return max(self.memory_bytes - self.memory_use.used_bytes(), self.memory_bytes // 10)

    def room(self, device: Device) -> int:
        """The bytes that the blocks of one pass may take on that device."""
        if device == "cpu":
            return self.free_bytes
        from ctfix.compute import gpu

        return gpu.budget()[1]

    def allocate(self, shape: tuple[int, ...], device: Device = "cpu") -> Store:
        """Uninitialised float32 storage: on ``device`` if it fits, else in memory, else in a file.

        It is given back when the last reference to it goes.
        """
        if device == "cuda" and (store := _on_gpu(shape)):
            return store
        if any(self.scratch_bytes(shape)):
            return ScratchArray(shape, self.scratch)
        return self.memory_use.track(np.empty(shape, np.float32))

    def moved_to(self, blocks: Blocks, device: Device) -> Blocks:
        """Copy blocks that several passes will read to the GPU, if that is asked and they fit."""
        if device in ("cpu", device_of(blocks)) or not (store := _on_gpu(blocks.shape)):
            return blocks
        for span in split(store.shape[0], self.block_length(4 * math.prod(store.shape[1:]))):
            write(store, span, read_in_place(blocks, span))
        return store

    def scratch_bytes(self, *shapes: tuple[int, ...]) -> list[int]:
        """The disk space that each of these arrays would take if they were allocated now."""
        kept_for_blocks = min(self.memory_bytes // 2, 16 * LARGEST_BLOCK_BYTES)
        room, sizes = self.free_bytes - max(kept_for_blocks, self.reserved_bytes), []
        for size in (4 * math.prod(shape) for shape in shapes):
            sizes.append(size if size > room else 0)
            room -= size - sizes[-1]
        return sizes

    def check_room(self, *shapes: tuple[int, ...]) -> None:
        """Refuse now, rather than hours into the work, if these arrays cannot be held at once."""
        check_scratch(self.scratch, sum(self.scratch_bytes(*shapes)))

    def block_length(self, bytes_each: int, share: float = 0.5) -> int:
        """How many items fit in a share of the free host memory; at least one."""
        return items_within(int(share * self.free_bytes), bytes_each)

    def spans(self, name: str, count: int, bytes_each: int) -> Iterator[slice]:
        """Split ``count`` items into blocks whose working memory fits, and report progress."""
        return self.steps(name, count, self.block_length(bytes_each))

    def steps(self, name: str, count: int, step: int) -> Iterator[slice]:
        """Split ``count`` items into blocks of ``step``, and report progress."""
        for span in split(count, step):
            self.progress(name, span.start, count)
            self._release_if_short()
            yield span
        self.progress(name, count, count)

    def _release_if_short(self) -> None:
        """Return freed pages to the system only when needed: they are slow to get again."""
        if self.memory_bytes - self.memory_use.used_bytes() < SHORT_OF_MEMORY_BYTES:
            release_freed_memory()


def items_within(room_bytes: int, bytes_each: int) -> int:
    """How many items make a block of at most ``room_bytes``; at least one."""
    return max(1, min(room_bytes, LARGEST_BLOCK_BYTES) // max(bytes_each, 1))


def device_of(blocks: Blocks) -> Device:
    """Where the blocks are held, whole or as part of a larger array."""
    while isinstance(blocks, Cropped):
        blocks = blocks.whole
    return "cuda" if is_tensor(getattr(blocks, "tensor", None)) else "cpu"


def _on_gpu(shape: tuple[int, ...]) -> Store | None:
    from ctfix.compute import gpu

    return gpu.GpuArray.empty(shape) if 4 * math.prod(shape) <= gpu.budget()[0] else None
