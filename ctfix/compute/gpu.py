"""The GPU's memory: its budget, arrays that stay in it, and copies to and from it.

Only pinned host memory can be copied at full speed and in the background, and pinning is slow. So
data travel in small pieces, through buffers that PyTorch reuses as soon as their copy is done.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ctfix.compute.arrays import to_numpy
from ctfix.compute.blocks import Array, Index, Store, both_axes, index_ranges
from ctfix.compute.spans import split
from ctfix.compute.threads import thread_count

PIECE_BYTES = 16 << 20
MOST_THREADS = 8  # per direction; each holds one piece
_SENT_AS_STORED = {"uint8": torch.uint8, "int16": torch.int16, "uint16": torch.uint16}


def budget() -> tuple[int, int]:
    """The bytes that further whole arrays may take, and those for the blocks of one pass.

    Whole arrays get half of what other programs leave of the GPU. A pass gets a third of what is
    then free, because its blocks are copied, and one downloads while the next is made.
    """
    usable = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    free = usable - torch.cuda.memory_allocated()
    return free - usable // 2, free // 3


@dataclass(frozen=True)
class GpuArray:
    """A `Store` in the GPU's memory. Slicing it gives NumPy arrays, like any other."""

    tensor: Tensor

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "GpuArray":
        return cls(torch.empty(shape, dtype=torch.float32, device="cuda"))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        return to_numpy(self.tensor[index])

    def __setitem__(self, index: Index, block: Array, /) -> None:
        self.tensor[index] = upload(block)

    def read_in_place(self, index: Index) -> Tensor:
        return self.tensor[index]


def small_tensor(array: np.ndarray, device: torch.device | str = "cuda") -> Tensor:
    """A float32 copy on ``device``, made without waiting for the work that is queued there."""
    staged = torch.empty(array.shape, dtype=torch.float32, pin_memory=str(device) != "cpu")
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def upload(array: Array) -> Tensor:
    """Copy to the GPU as float32, without waiting for queued kernels. Threads may do so at once."""
    if isinstance(array, Tensor):
        return array if array.is_cuda else array.to("cuda")
    dtype = _SENT_AS_STORED.get(array.dtype.name, torch.float32)
    with torch.cuda.stream(_upload_stream()):  # memory that no queued kernel still reads
        tensor = torch.empty(array.shape, dtype=dtype, device="cuda")
    tensor.record_stream(torch.cuda.current_stream())

    def send(planes: slice) -> None:
        pinned = _pinned_like(tensor[planes])
        pinned.numpy()[...] = array[planes]
        tensor[planes].copy_(pinned)

    _copy_pieces("up", send, tensor)
    return tensor.float()


def mark() -> torch.cuda.Event:
    """An event that has happened once the kernels queued so far are done."""
    event = torch.cuda.Event(blocking=True)
    event.record()
    return event


def write(store: Store, index: Index, block: Tensor, ready: torch.cuda.Event | None = None) -> None:
    """``store[index] = block``. Given the `mark` of a contiguous block, later kernels run on."""
    if isinstance(store, GpuArray):
        store[index] = block
        return
    if not ready and block.nbytes < PIECE_BYTES // 2:  # not worth the threads
        store[index] = block.cpu().numpy()
        return
    block, first = block.contiguous(), index_ranges(store.shape, index)[0].start
    computed = ready or mark()

    def fetch(planes: slice) -> None:
        computed.synchronize()
        pinned = _pinned_like(block[planes]).copy_(block[planes])
        store[first + planes.start : first + planes.stop, both_axes(index)[1]] = pinned.numpy()

    _copy_pieces("down", fetch, block)


@cache
def copying_threads(direction: str) -> ThreadPoolExecutor:
    """Threads that each have a CUDA stream of their own, so that their copies overlap kernels."""
    threads = min(thread_count(), MOST_THREADS)
    return ThreadPoolExecutor(
        threads, direction, lambda: torch.cuda.set_stream(torch.cuda.Stream())
    )


@cache
def _upload_stream() -> torch.cuda.Stream:
    """The one stream that uploads allocate on: PyTorch keeps freed memory apart for each."""
    return torch.cuda.Stream()


def _copy_pieces(direction: str, copy: Callable[[slice], None], tensor: Tensor) -> None:
    """Copy all pieces in threads. An error is raised only once no thread is writing any more."""
    pieces = split(len(tensor), PIECE_BYTES // tensor[0].nbytes)
    for done in wait([copying_threads(direction).submit(copy, piece) for piece in pieces]).done:
        done.result()


def _pinned_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
