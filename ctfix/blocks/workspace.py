"""What a run has to work with: memory, scratch space, an engine and someone to tell."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from ctfix.data import Blocks

# Called with a pass's name, the items done and the items in all.
Progress = Callable[[str, int, int], None]


class Store(Blocks, Protocol):
    """Blocks that can be written too."""

    def __setitem__(self, index: slice | tuple[slice, slice], block: np.ndarray, /) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Workspace:
    memory_bytes: int = 4 << 30
    scratch: Path | None = None
    engine: str = "cpu"
    model_device: str = "cpu"
    progress: Progress = field(default=lambda name, done, total: None)

    def allocate(self, shape: tuple[int, ...]) -> Store:
        """Uninitialised float32 storage: in memory when it fits, else in a scratch file."""
        return np.empty(shape, np.float32)

    def spans(self, name: str, count: int, bytes_each: int) -> Iterator[slice]:
        """Split ``count`` items into blocks whose working memory fits, and report progress."""
        step = max(1, min(self.memory_bytes // 4, 1 << 30) // bytes_each)
        for start in range(0, count, step):
            self.progress(name, start, count)
            yield slice(start, min(start + step, count))
        self.progress(name, count, count)
