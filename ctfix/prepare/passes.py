"""Running a chain of `Frames`: in pieces, so that some are read while others are worked on."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from ctfix.blocks.spans import pieces_of
from ctfix.blocks.threads import in_threads, thread_count
from ctfix.blocks.workspace import Store, Workspace, items_within
from ctfix.data import Array
from ctfix.prepare.device import HOST, Device
from ctfix.scan import Frames

COPIES = 8  # of a piece, alive at once along the longest chain
Result = TypeVar("Result")


def in_pieces(
    name: str,
    frames: Frames,
    rows: slice,
    work: Workspace,
    use: Callable[[slice, Array], Result],
    shrunk: int = 1,
    device: Device = HOST,
) -> list[Result]:
    """``use(views, block)`` for consecutive views. ``shrunk`` source pixels made each pixel."""
    height, row_bytes = rows.stop - rows.start, 4 * frames.shape[2] * shrunk
    frame_bytes = max(height, frames.fewest_rows) * row_bytes
    room, threads = device.room(work) // 2, thread_count()
    liked = min(device.piece_bytes, room // (COPIES * threads)) // frame_bytes
    together = min(frames.grain, items_within(room, COPIES * height * row_bytes))
    piece = max(liked, together, 1)
    # Each batch ends by waiting for its slowest piece, so it is long unless memory is short.
    at_once = max(1, room // (COPIES * frame_bytes * piece))
    batch = piece * (at_once if at_once < threads else 8 * threads)

    def run(views: slice) -> Result:
        return use(views, frames.read(np.arange(views.start, views.stop), rows))

    results = []
    for span in work.steps(name, len(frames), batch):
        results += in_threads(run, pieces_of(span, piece))
    return results


def stored(
    name: str, frames: Frames, rows: slice, work: Workspace, shrunk: int = 1, device: Device = HOST
) -> Store:
    store = device.allocate((len(frames), rows.stop - rows.start, frames.shape[2]), work)
    _fill(name, store, frames, rows, work, shrunk, device)
    return store


def gathered(
    name: str, frames: Frames, rows: slice, work: Workspace, shrunk: int = 1
) -> np.ndarray:
    """The same in memory, for a sample that is known to be small."""
    array = np.empty((len(frames), rows.stop - rows.start, frames.shape[2]), np.float32)
    _fill(name, array, frames, rows, work, shrunk)
    return array


def held(frames: Frames, work: Workspace) -> Frames:
    """Slow frames are unpacked once if there is ample memory, since several passes read them."""
    if not frames.is_slow:
        return frames
    count, height, width = frames.shape
    dtype = frames.read(np.arange(1), slice(0, 1)).dtype
    if (4 + dtype.itemsize) * count * height * width > work.free_bytes // 3:
        return frames
    array = np.empty(frames.shape, dtype)
    _fill("Unpacking", array, frames, slice(0, height), work)
    return Frames.of(array)


def _fill(
    name: str,
    target: Store,
    frames: Frames,
    rows: slice,
    work: Workspace,
    shrunk: int = 1,
    device: Device = HOST,
) -> None:
    """In bands of rows where the views that are compressed together would not fit whole."""

    def put(band: slice, views: slice, block: Array) -> None:
        device.write(target, (views, slice(band.start - rows.start, band.stop - rows.start)), block)

    height, grain = rows.stop - rows.start, min(frames.grain, len(frames))
    fitting = items_within(device.room(work) // 2, COPIES * 4 * grain * frames.shape[2] * shrunk)
    if grain == 1 or height <= fitting:
        in_pieces(name, frames, rows, work, partial(put, rows), shrunk, device)
        return
    quiet = replace(work, progress=lambda *_: None)
    for span in work.steps(name, height, 1 << int(math.log2(fitting))):  # as chunks are cut
        band = slice(rows.start + span.start, rows.start + span.stop)
        in_pieces(name, frames, band, quiet, partial(put, band), shrunk, device)


def binned(frames: Frames, down: int, across: int) -> Frames:
    """The mean of each ``down`` x ``across`` pixels; what is left over at the edges is dropped."""
    if down == across == 1:
        return frames
    count, height, width = len(frames), frames.shape[1] // down, frames.shape[2] // across

    def read(indices: np.ndarray, rows: slice) -> Array:
        start, stop, _ = rows.indices(height)
        block = frames.read(indices, slice(start * down, stop * down))
        lines = block.reshape(len(block), stop - start, down, -1).sum(2)
        columns = [lines[..., first : width * across : across] for first in range(across)]
        return reduce(operator.add, columns) / (down * across)

    return Frames((count, height, width), read, frames.grain)
