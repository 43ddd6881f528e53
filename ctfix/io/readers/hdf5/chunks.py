"""An HDF5 array's chunks: their filters, which exist, and inflating them on every core."""

import math
from itertools import product

import h5py
import imagecodecs
import numpy as np

from ctfix.compute.threads import in_threads

THREADED_BYTES = 16 << 20  # smaller reads are pieces of a pass, which has its own threads
_GZIP, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE

# Along one axis: where a chunk starts, its place in the result, and the indices wanted within it.
_Overlap = tuple[int, slice, slice | np.ndarray]


def filters(dataset: h5py.Dataset) -> list[int]:
    """The codes of a dataset's filters, in the order in which they were applied."""
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


def are_read_whole(dataset: h5py.Dataset) -> bool:
    """Whether chunks are best read whole: if they are compressed, or narrower than a row."""
    return bool(dataset.chunks and (filters(dataset) or dataset.chunks[-1] < dataset.shape[-1]))


def written(dataset: h5py.Dataset, axis: int) -> np.ndarray:
    """For each index along ``axis``, whether all its chunks are in the file."""
    length = dataset.shape[axis]
    if not dataset.chunks:
        return np.full(length, dataset.id.get_storage_size() > 0)
    grid = -(-np.array(dataset.shape) // dataset.chunks)
    if dataset.id.get_num_chunks() >= grid.prod():
        return np.ones(length, bool)
    starts: list[int] = []
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[axis]))
    counts = np.bincount(np.array(starts, int) // dataset.chunks[axis], minlength=grid[axis])
    return (counts == grid.prod() // grid[axis])[np.arange(length) // dataset.chunks[axis]]


def read(dataset: h5py.Dataset, wanted: tuple[np.ndarray, ...]) -> np.ndarray:
    """Read these rising indices along all axes but the last. Only one axis may have gaps."""
    applied = filters(dataset)
    is_simple = applied in ([], [_GZIP], [_SHUFFLE, _GZIP])
    is_plain_type = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if is_simple and is_plain_type and are_read_whole(dataset):
        return _decode_chunks(dataset, (*wanted, np.arange(dataset.shape[-1])), applied)
    return dataset[tuple(map(_as_index, wanted))]


def _decode_chunks(
    dataset: h5py.Dataset, wanted: tuple[np.ndarray, ...], applied: list[int]
) -> np.ndarray:
    """Decode chunks in threads. HDF5 would use a slower library, while holding h5py's one lock."""
    block, shape = np.empty(tuple(map(len, wanted)), dataset.dtype), dataset.chunks
    planes = np.moveaxis(block[..., None].view(np.uint8), -1, 0)
    size = block.itemsize * math.prod(shape)

    def fill(overlaps: tuple[_Overlap, ...]) -> None:
        corner, target, within = zip(*overlaps, strict=True)
        skipped_filters, data = dataset.id.read_direct_chunk(corner)
        if skipped_filters:
            whole = tuple(slice(at, at + side) for at, side in zip(corner, shape, strict=True))
            block[target] = dataset[whole][within]
            return
        data = imagecodecs.deflate_decode(data, out=size) if _GZIP in applied else data
        values = np.frombuffer(data, np.uint8)
        if _SHUFFLE in applied:  # all the first bytes, then all the second ones
            for plane, stored in zip(planes, values.reshape(len(planes), *shape), strict=True):
                plane[target] = stored[within]
        else:
            block[target] = values.view(block.dtype).reshape(shape)[within]

    needed = list(product(*map(_overlaps, wanted, shape)))
    if len(needed) > 1 and block.nbytes > THREADED_BYTES:
        in_threads(fill, needed)
    else:
        list(map(fill, needed))
    return block


def _overlaps(indices: np.ndarray, side: int) -> list[_Overlap]:
    numbers, firsts = (each.tolist() for each in np.unique(indices // side, return_index=True))
    spans = map(slice, firsts, [*firsts[1:], None])
    within = indices % side
    return [
        (number * side, span, _as_index(within[span]))
        for number, span in zip(numbers, spans, strict=True)
    ]


def _as_index(indices: np.ndarray) -> slice | np.ndarray:
    first, last = int(indices[0]), int(indices[-1])
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices
