"""Copies between the host and the GPU that overlap the GPU's work.

Only pinned memory can be copied at full speed and in the background, and pinning is slow. So data
travel in small pieces, through buffers that PyTorch reuses as soon as their copy is done.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor

from ctfix.blocks.spans import split
from ctfix.blocks.threads import thread_count
from ctfix.blocks.workspace import Store
from ctfix.data import Array

PIECE_BYTES = 16 << 20
MOST_THREADS = 8  # per direction; each holds one piece
_SENT_AS_STORED = {"uint8": torch.uint8, "int16": torch.int16, "uint16": torch.uint16}


class Transfers:
    def __init__(self) -> None:
        threads = min(thread_count(), MOST_THREADS)
        self._uploaders, self._downloaders = (
            ThreadPoolExecutor(threads, initializer=_use_own_stream) for _ in range(2)
        )
        self._downloads: list[Future[None]] = []

    def upload(self, array: Array) -> Tensor:
        """As float32. Waits for the copy, but not for the work that is queued on the GPU.

        Several threads may upload at once.
        """
        if isinstance(array, Tensor):
            return array.to("cuda")
        dtype = _SENT_AS_STORED.get(array.dtype.name, torch.float32)
        with torch.cuda.stream(_upload_stream()):  # memory that no queued kernel still reads
            tensor = torch.empty(array.shape, dtype=dtype, device="cuda")
        tensor.record_stream(torch.cuda.current_stream())

        def send(planes: slice) -> None:
            pinned = _pinned_like(tensor[planes])
            pinned.numpy()[...] = array[planes]
            tensor[planes].copy_(pinned)

        list(self._uploaders.map(send, _pieces(tensor)))
        return tensor.float()

    def download(self, tensor: Tensor, store: Store, first: int = 0) -> None:
        """Start to copy into ``store[first:]``, once the previous download has ended."""
        computed = torch.cuda.Event(blocking=True)
        computed.record()
        self.wait()

        def fetch(planes: slice) -> None:
            computed.synchronize()
            pinned = _pinned_like(tensor[planes]).copy_(tensor[planes])
            store[first + planes.start : first + planes.stop] = pinned.numpy()

        self._downloads = [self._downloaders.submit(fetch, planes) for planes in _pieces(tensor)]

    def wait(self) -> None:
        while self._downloads:
            self._downloads.pop().result()

    def close(self) -> None:
        with self._uploaders, self._downloaders:
            self.wait()


@cache
def _upload_stream() -> torch.cuda.Stream:
    """Only one: PyTorch keeps freed memory for each stream apart, and would fill the card."""
    return torch.cuda.Stream()


def _use_own_stream() -> None:
    torch.cuda.set_stream(torch.cuda.Stream())


def _pieces(tensor: Tensor) -> list[slice]:
    return split(len(tensor), PIECE_BYTES // tensor[0].nbytes)


def _pinned_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
