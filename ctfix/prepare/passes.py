"""Running a chain of `Frames`: in pieces, so that some are read while others are worked on."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from ctfix.compute.arrays import Device, write
from ctfix.compute.backend import Backend, items_within
from ctfix.compute.blocks import Array, ArrayT, Store
from ctfix.compute.spans import pieces_of
from ctfix.compute.threads import in_threads, thread_count
from ctfix.scan import Frames

COPIES = 8  # of a piece, alive at once along the longest chain
PIECE_BYTES = {"cpu": 2 << 20, "cuda": 32 << 20}  # a CPU's stays in its cache
Result = TypeVar("Result")


def in_pieces(
    name: str,
    frames: Frames[ArrayT],
    rows: slice,
    backend: Backend,
    use: Callable[[slice, ArrayT], Result],
    binned_pixels: int = 1,
    device: Device = "cpu",
) -> list[Result]:
    """Call ``use(views, block)`` on consecutive pieces of those rows, in threads.

    ``name`` labels the progress bar, and ``binned_pixels`` is how many stored pixels make each one.
    """
    height, row_bytes = rows.stop - rows.start, 4 * frames.shape[2] * binned_pixels
    frame_bytes = max(height, frames.fewest_rows) * row_bytes
    room, threads = _room(backend, device) // 2, thread_count()
    liked = min(PIECE_BYTES[device], room // (COPIES * threads)) // frame_bytes
    together = min(frames.chunk_frames, items_within(room, COPIES * height * row_bytes))
    piece = max(liked, together, 1)
    # Each batch ends by waiting for its slowest piece, so it is long unless memory is short.
    at_once = max(1, room // (COPIES * frame_bytes * piece))
    batch = piece * (at_once if at_once < threads else 8 * threads)

    def run(views: slice) -> Result:
        return use(views, frames.read(np.arange(views.start, views.stop), rows))

    results = []
    for span in backend.steps(name, len(frames), batch):
        results += in_threads(run, pieces_of(span, piece))
    return results


def _room(backend: Backend, device: Device) -> int:
    """Every piece passes through the host's memory on its way to the device."""
    return min(backend.free_bytes, backend.room(device))


def read_to_store(
    name: str,
    frames: Frames,
    rows: slice,
    backend: Backend,
    binned_pixels: int = 1,
    device: Device = "cpu",
) -> Store:
    store = backend.allocate((len(frames), rows.stop - rows.start, frames.shape[2]), device)
    _fill(name, store, frames, rows, backend, binned_pixels, device)
    return store


def read_to_array(
    name: str, frames: Frames, rows: slice, backend: Backend, binned_pixels: int = 1
) -> np.ndarray:
    """The same in memory, for a sample that is known to be small."""
    array = np.empty((len(frames), rows.stop - rows.start, frames.shape[2]), np.float32)
    _fill(name, array, frames, rows, backend, binned_pixels)
    return array


def unpack_if_slow(frames: Frames, backend: Backend) -> Frames:
    """Slow frames are unpacked once if there is ample memory, since several passes read them."""
    if not frames.reads_whole_frames:
        return frames
    count, height, width = frames.shape
    dtype = frames.read(np.arange(1), slice(0, 1)).dtype
    if (4 + dtype.itemsize) * count * height * width > backend.free_bytes // 3:
        return frames
    array = np.empty(frames.shape, dtype)
    _fill("Unpacking", array, frames, slice(0, height), backend)
    return Frames.of(array)


def _fill(
    name: str,
    target: Store,
    frames: Frames[ArrayT],
    rows: slice,
    backend: Backend,
    binned_pixels: int = 1,
    device: Device = "cpu",
) -> None:
    """In bands of rows where the views that are compressed together would not fit whole."""

    def put(band: slice, views: slice, block: Array) -> None:
        write(target, (views, slice(band.start - rows.start, band.stop - rows.start)), block)

    height, grain = rows.stop - rows.start, min(frames.chunk_frames, len(frames))
    fitting = items_within(
        _room(backend, device) // 2, COPIES * 4 * grain * frames.shape[2] * binned_pixels
    )
    if grain == 1 or height <= fitting:
        in_pieces(name, frames, rows, backend, partial(put, rows), binned_pixels, device)
        return
    quiet = replace(backend, progress=lambda *_: None)
    for span in backend.steps(name, height, 1 << int(math.log2(fitting))):  # as chunks are cut
        band = slice(rows.start + span.start, rows.start + span.stop)
        in_pieces(name, frames, band, quiet, partial(put, band), binned_pixels, device)


def binned(frames: Frames[ArrayT], down: int, across: int) -> Frames[ArrayT]:
    """The mean of each ``down`` x ``across`` pixels; what is left over at the edges is dropped."""
    if down == across == 1:
        return frames
    count, height, width = len(frames), frames.shape[1] // down, frames.shape[2] // across

    def read(indices: np.ndarray, rows: slice) -> ArrayT:
        start, stop, _ = rows.indices(height)
        block = frames.read(indices, slice(start * down, stop * down))
        lines = block.reshape(len(block), stop - start, down, -1).sum(2)
        columns = [lines[..., first : width * across : across] for first in range(across)]
        return reduce(operator.add, columns) / (down * across)

    return Frames((count, height, width), read, frames.chunk_frames)
