"""HDF5 arrays as `Frames`, knowing which were never written: HDF5 reads those as zeros."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import h5py
import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import reading
from ctfix.io.readers.hdf5 import chunks
from ctfix.io.readers.hdf5.values import to_python
from ctfix.scan import MAX_VIEWS, Frames, check_size

# In turn: [view, row, column], [row, view, column], [row, column, view]. 2-D arrays have no rows.
Order = Literal["views", "rows", "views last"]

MAX_NESTING = 8  # of virtual datasets


class Stored(NamedTuple):
    frames: Frames
    is_written: np.ndarray  # for each frame, whether all of it is in the file


@contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """Open without a lock, which would hold up a scanner, or a cache: chunks are read once."""
    with reading(path):
        try:
            file = h5py.File(path, "r", locking=False, rdcc_nbytes=0)
        except OSError as error:
            if "locking" not in str(error):
                raise
            file = h5py.File(path, "r")  # this process, perhaps a notebook, holds it with a lock
        with file:
            yield file


def find_dataset(path: Path | str, group: h5py.Group, name: str) -> h5py.Dataset:
    """Get an array, or say which linked file or compression filter it lacks."""
    dataset = group.get(name)
    if not isinstance(dataset, h5py.Dataset):
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise InputError(f"{path}: {name} lies in {link.filename}, which is missing. Copy it.")
        raise InputError(f"{path}: has no array {name}.")
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        if not source_path(dataset, source.file_name).is_file():
            raise InputError(f"{path}: {name} needs {source.file_name}, which is missing. Copy it.")
    for code in chunks.filters(dataset):
        if not h5py.h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401 - registers Blosc, LZ4, bitshuffle and the like
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{path}: {name} is compressed with HDF5 filter {code}, which is not installed. "
                "Point HDF5_PLUGIN_PATH at its plugin."
            )
    return dataset


def source_path(dataset: h5py.Dataset, name: str) -> Path:
    """Where HDF5 looks for a virtual dataset's source; the usual place if it is missing."""
    own, given = Path(dataset.file.filename), Path(name.replace("%%", "%"))
    if name == ".":
        return own
    beside = given.name if given.is_absolute() else given
    places = own.parent / given, own.parent / beside, own.resolve().parent / beside, given
    return next((place for place in places if place.is_file()), places[0])


def open_frames(
    file: h5py.File, name: str, one_frame: tuple[int, ...] = (), order: Order = "views"
) -> Stored:
    """Open the array ``name`` as frames. A 2-D array is a sinogram, unless it is ``one_frame``."""
    path = Path(file.filename)
    dataset = find_dataset(path, file, name)
    if dataset.shape in (one_frame, one_frame[1:]) and dataset.ndim:
        image = dataset[()].reshape(1, *one_frame).astype(dataset.dtype.newbyteorder("="))
        return Stored(Frames.of(image), np.ones(1, bool))
    if dataset.ndim not in (2, 3) or dataset.dtype.kind not in "uif":
        raise InputError(
            f"{path}: {name} is {dataset.dtype} of shape {dataset.shape}, "
            "but projections are numbers [view, row, column] or [view, column]."
        )
    if order == "views last":
        return _open_views_last(path, name, dataset)
    by_rows = order == "rows" or to_python(dataset.attrs.get("axes")) == "y:theta:x"
    return _open_array(path, name, dataset, by_rows and dataset.ndim == 3, MAX_NESTING)


def _open_views_last(path: Path, name: str, dataset: h5py.Dataset) -> Stored:
    """Open a ``[row, column, view]`` array, in which each row is a transposed sinogram."""
    stored = _open_array(path, name, dataset, dataset.ndim == 2, MAX_NESTING)
    rows, columns, views = stored.frames.shape
    check_size(path, views, rows, columns)

    def read(indices: np.ndarray, span: slice) -> np.ndarray:
        return stored.frames.read(indices, slice(None)).swapaxes(1, 2)[:, span]

    sinograms = replace(stored.frames, shape=(rows, views, columns), read=read)
    return Stored(Frames.from_sinograms(sinograms), np.full(views, stored.is_written.all()))


def _open_array(path: Path, name: str, dataset: h5py.Dataset, by_rows: bool, depth: int) -> Stored:
    """Open ``[view, row, column]``; with ``by_rows``, ``[row, view, column]`` or one 2-D frame."""
    shape = _as_view_row_column(dataset.shape, by_rows)
    check_size(path, *shape)
    files = (path, Path(dataset.file.filename))  # the second differs behind an external link
    frames = Frames(shape, partial(_read, path.absolute(), name, by_rows), files=files)
    if dataset.is_virtual:
        return _open_virtual(path, dataset, by_rows, frames, depth)
    if chunks.are_read_whole(dataset):
        chunk_frames, band, _ = _as_view_row_column(dataset.chunks, by_rows)
        is_whole = 4 * chunk_frames * band > shape[1]
        frames = replace(frames, chunk_frames=chunk_frames, reads_whole_frames=is_whole)
    is_written = chunks.written(dataset, int(by_rows))
    return Stored(frames, np.array([is_written.all()]) if len(frames) == 1 else is_written)


def _as_view_row_column(shape: tuple[int, ...], by_rows: bool) -> tuple[int, int, int]:
    first, second = shape[0], shape[1] if len(shape) == 3 else 1
    return (second, first, shape[-1]) if by_rows else (first, second, shape[-1])


def _read(path: Path, name: str, by_rows: bool, indices: np.ndarray, rows: slice) -> np.ndarray:
    """Read rows of some views. The file is opened each time, which costs little beside reading."""
    views, order = np.unique(indices, return_inverse=True)  # HDF5 reads in rising order only
    with open_file(path) as file:
        dataset = file[name]
        lines = np.arange(_as_view_row_column(dataset.shape, by_rows)[1])[rows]
        wanted = (lines, views) if by_rows else (views, lines)
        block = chunks.read(dataset, wanted[: dataset.ndim - 1]).reshape(*map(len, wanted), -1)
    block = block.swapaxes(0, int(by_rows))
    block = block if np.array_equal(views, indices) else block[order]
    return np.ascontiguousarray(block, block.dtype.newbyteorder("="))


def _open_virtual(
    path: Path, dataset: h5py.Dataset, by_rows: bool, whole: Frames, depth: int
) -> Stored:
    """Open a virtual dataset, reading whole frames directly from their source files.

    HDF5 itself would keep every file open, and silently read zeros once the system allows no more.
    So only other patterns are read through it.
    """
    if not depth:
        raise InputError(f"{path}: the virtual dataset {dataset.name} refers to itself.")
    sources, is_written = [whole], np.zeros(len(whole), bool)
    owner, place = np.zeros(len(whole), int), np.arange(len(whole))  # each frame's source and index
    source_files = []
    for source in dataset.virtual_sources():
        source_files.append(source_file := source_path(dataset, source.file_name))
        with open_file(source_file) as file:
            array = find_dataset(source_file, file, source.dset_name)
            is_one_frame = array.shape == dataset.shape[1:] and array.ndim == 2
            target = _selected_frames(source.vspace, dataset.shape)
            origin = _selected_frames(source.src_space, array.shape)
            is_alike = is_one_frame or array.shape[1:] == dataset.shape[1:]
            if by_rows or not (is_alike and target.size and origin.size):
                is_written[_selected_span(source.vspace, int(by_rows))] = True
                continue
            stored = _open_array(source_file, source.dset_name, array, is_one_frame, depth - 1)
        # A detector that was stopped leaves fewer frames than were planned.
        origin = origin[: min(len(target), len(stored.frames))]
        target = target[: len(origin)]
        owner[target], place[target] = len(sources), origin
        is_written[target] = stored.is_written[origin]
        sources.append(stored.frames)
    dtype = dataset.dtype.newbyteorder("=")

    def read(indices: np.ndarray, rows: slice) -> np.ndarray:
        block = np.empty((len(indices), len(range(whole.shape[1])[rows]), whole.shape[2]), dtype)
        for each in np.unique(owners := owner[indices]):
            block[owners == each] = sources[each].read(place[indices[owners == each]], rows)
        return block

    chunk_frames = max(each.chunk_frames for each in sources)
    reads_whole_frames = any(each.reads_whole_frames for each in sources)
    files = tuple({*source_files, *(file for each in sources for file in each.files)})
    frames = Frames(whole.shape, read, chunk_frames, reads_whole_frames, files=files)
    return Stored(frames, is_written)


def _selected_span(space: h5py.h5s.SpaceID, axis: int) -> slice:
    """The span of a selection along ``axis``. HDF5 gives no bounds for an unlimited one."""
    if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        start, stride, count, block = (each[axis] for each in space.get_regular_hyperslab())
        return slice(start, start + stride * (count - 1) + block)
    first, last = (end[axis] for end in space.get_select_bounds())
    return slice(first, last + 1)


def _selected_frames(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> np.ndarray:
    """The frames in a selection; none unless it covers them whole."""
    indices = np.arange(min(shape[0], MAX_VIEWS))
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return indices
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return indices[:0]
    (start, stride, count, block), *others = zip(*space.get_regular_hyperslab(), strict=True)
    if tuple(count * block for _, _, count, block in others) != shape[1:]:
        return indices[:0]
    runs, within = divmod(indices[start:] - start, max(stride, min(block, MAX_VIEWS)))
    return indices[start:][(runs < min(count, MAX_VIEWS)) & (within < min(block, MAX_VIEWS))]
