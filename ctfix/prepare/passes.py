"""Reading `Frames` in pieces and in threads, so that reading overlaps the corrections."""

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

COPIES = 8  # of one piece that the corrections hold at once, at most
PIECE_BYTES = {"cpu": 2 << 20, "cuda": 32 << 20}  # on the CPU, a piece fits the cache
Result = TypeVar("Result")


def map_pieces(
    name: str,
    frames: Frames[ArrayT],
    rows: slice,
    backend: Backend,
    use: Callable[[slice, ArrayT], Result],
    device: Device = "cpu",
) -> list[Result]:
    """Call ``use(views, block)`` on those rows of a few views at a time; ``name`` is the step's."""
    height, row_bytes = rows.stop - rows.start, 4 * frames.shape[2] * frames.binned_pixels
    frame_bytes = max(height, frames.fewest_rows) * row_bytes
    room, threads = _room(backend, device), thread_count()
    preferred = min(PIECE_BYTES[device], room // (COPIES * threads)) // frame_bytes
    chunk = min(frames.chunk_frames, items_within(room, COPIES * height * row_bytes))
    piece = max(preferred, chunk, 1)
    # Each batch ends by waiting for its slowest piece, so it is long unless memory is short.
    at_once = max(1, room // (COPIES * frame_bytes * piece))
    batch = piece * (at_once if at_once < threads else 8 * threads)

    def run(views: slice) -> Result:
        return use(views, frames.read(np.arange(views.start, views.stop), rows))

    spans = backend.steps(name, len(frames), batch)
    return [result for span in spans for result in in_threads(run, pieces_of(span, piece))]


def _room(backend: Backend, device: Device) -> int:
    """The bytes that pieces may take. Those for the GPU pass through the host's memory too."""
    return min(backend.free_bytes, backend.room(device)) // 2


def mean_sinogram(name: str, frames: Frames, rows: slice, backend: Backend) -> np.ndarray:
    """The mean of those rows, ``[view, column]``."""
    return np.concatenate(map_pieces(name, frames, rows, backend, lambda _, block: block.mean(1)))


def read_to_store(
    name: str, frames: Frames, rows: slice, backend: Backend, device: Device = "cpu"
) -> Store:
    """Read those rows of all frames into the GPU, memory or a scratch file, as they fit."""
    store = backend.allocate((len(frames), rows.stop - rows.start, frames.shape[2]), device)
    _fill(name, store, frames, rows, backend, device)
    return store


def read_to_array(name: str, frames: Frames, rows: slice, backend: Backend) -> np.ndarray:
    """Read those rows of all frames into memory. For samples that are known to be small."""
    array = np.empty((len(frames), rows.stop - rows.start, frames.shape[2]), np.float32)
    _fill(name, array, frames, rows, backend, "cpu")
    return array


def unpack_if_slow(frames: Frames, backend: Backend) -> Frames:
    """Decompress frames into memory if there is ample room, since several passes read them."""
    if not frames.reads_whole_frames:
        return frames
    count, height, width = frames.shape
    dtype = frames.read(np.arange(1), slice(0, 1)).dtype
    if (4 + dtype.itemsize) * count * height * width > backend.free_bytes // 3:
        return frames
    array = np.empty(frames.shape, dtype)
    _fill("Unpacking", array, frames, slice(0, height), backend, "cpu")
    return Frames.of(array)


def _fill(
    name: str, target: Store, frames: Frames, rows: slice, backend: Backend, device: Device
) -> None:
    """Read into ``target``; in bands of rows if a chunk of compressed views is too large whole."""

    def put(band: slice, views: slice, block: Array) -> None:
        write(target, (views, slice(band.start - rows.start, band.stop - rows.start)), block)

    height, chunk = rows.stop - rows.start, min(frames.chunk_frames, len(frames))
    row_bytes = COPIES * 4 * chunk * frames.shape[2] * frames.binned_pixels
    fitting = items_within(_room(backend, device), row_bytes)
    if chunk == 1 or height <= fitting:
        map_pieces(name, frames, rows, backend, partial(put, rows), device)
        return
    quiet = replace(backend, progress=lambda *_: None)
    for span in backend.steps(name, height, 1 << int(math.log2(fitting))):  # as chunks are cut
        band = slice(rows.start + span.start, rows.start + span.stop)
        map_pieces(name, frames, band, quiet, partial(put, band), device)


def bin_frames(frames: Frames[ArrayT], down: int, across: int) -> Frames[ArrayT]:
    """The mean of each ``down`` x ``across`` pixels; what is left over at the edges is dropped."""
    if down == across == 1:
        return frames
    count, height, width = len(frames), frames.shape[1] // down, frames.shape[2] // across

    def read(indices: np.ndarray, rows: slice) -> ArrayT:
        start, stop, _ = rows.indices(height)
        block = frames.read(indices, slice(start * down, stop * down))
        row_sums = block.reshape(len(block), stop - start, down, -1).sum(2)
        columns = [row_sums[..., first : width * across : across] for first in range(across)]
        return reduce(operator.add, columns) / (down * across)

    return Frames((count, height, width), read, frames.chunk_frames, binned_pixels=down * across)
