"""3-D arrays of any size, which are read and written one block at a time."""

from typing import TYPE_CHECKING, Protocol, TypeAlias, Union, runtime_checkable

import numpy as np
from typing_extensions import TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Array: TypeAlias = Union[np.ndarray, "Tensor"]
ArrayT = TypeVar("ArrayT", np.ndarray, "Tensor", default=np.ndarray)
Index = slice | tuple[slice, slice]


class Blocks(Protocol):
    """A 3-D float32 array, perhaps too large for memory, read by slicing its first two axes.

    A NumPy array is one. What a read returns must not be written to.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Index, /) -> np.ndarray: ...


class Store(Blocks, Protocol):
    """Blocks that can be written too, from several threads at once."""

    def __setitem__(self, index: Index, block: np.ndarray, /) -> None: ...


@runtime_checkable
class _MayHoldTensors(Protocol):
    def read_in_place(self, index: Index) -> Array: ...


def read_in_place(blocks: Blocks, index: Index) -> Array:
    """Read a block without copying it off the GPU: a tensor if it is there, else an array."""
    return blocks.read_in_place(index) if isinstance(blocks, _MayHoldTensors) else blocks[index]


def both_axes(index: Index) -> tuple[slice, slice]:
    return index if isinstance(index, tuple) else (index, slice(None))


def index_ranges(shape: tuple[int, ...], index: Index) -> tuple[range, range]:
    """What ``index`` selects along the first two axes."""
    planes, rows = both_axes(index)
    return range(shape[0])[planes], range(shape[1])[rows]


def as_slice(span: range) -> slice:
    """The slice that selects ``span``, which may run backwards to 0."""
    return slice(span.start, None if span and span.stop < 0 else span.stop, span.step)


def block_shape(shape: tuple[int, ...], index: Index) -> tuple[int, ...]:
    return *map(len, index_ranges(shape, index)), *shape[2:]
