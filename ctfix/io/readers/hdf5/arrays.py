"""HDF5 arrays as `Frames`, knowing which were never written: HDF5 reads those as zeros."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import reading
from ctfix.io.readers.hdf5 import chunks
from ctfix.io.readers.hdf5.values import plain
from ctfix.scan import MAX_VIEWS, Frames, check_size

# [view, row, column], [row, view, column], or [row, column, view]; a 2-D array has no rows.
Order = Literal["views", "rows", "views last"]

MAX_NESTING = 8  # of virtual datasets


@dataclass(frozen=True)
class Stored:
    frames: Frames
    is_written: np.ndarray  # of each frame

    def written(self) -> Frames | None:
        chosen = np.flatnonzero(self.is_written)
        return self.frames.take(chosen) if chosen.size else None


def open_file(path: Path) -> h5py.File:
    """Unlocked, so as not to hold up a scanner; uncached, since each chunk is read only once."""
    try:
        return h5py.File(path, "r", locking=False, rdcc_nbytes=0)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # this process, perhaps a notebook, has it open with a lock


def find_dataset(path: Path, group: h5py.Group, name: str) -> h5py.Dataset:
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


def stored_frames(
    path: Path, file: h5py.File, name: str, one_frame: tuple[int, ...] = (), order: Order = "views"
) -> Stored:
    """A 2-D array is a sinogram, unless it has the shape ``one_frame``."""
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
        return _views_last(path, name, dataset)
    by_rows = dataset.ndim == 3 and (
        order == "rows" or plain(dataset.attrs.get("axes")) == "y:theta:x"
    )
    return _stored(path, name, dataset, by_rows, MAX_NESTING)


def _views_last(path: Path, name: str, dataset: h5py.Dataset) -> Stored:
    """Each index of the first axis is one row's transposed sinogram, and is read whole."""
    stored = _stored(path, name, dataset, dataset.ndim == 2, MAX_NESTING)
    rows, columns, views = stored.frames.shape
    check_size(path, views, rows, columns)

    def read(indices: np.ndarray, chosen: slice) -> np.ndarray:
        lines = (stored.frames.read(np.array([row]), slice(None))[0] for row in range(rows)[chosen])
        return np.stack([line.T[indices] for line in lines], axis=1)

    frames = replace(
        stored.frames,
        shape=(views, rows, columns),
        read=read,
        chunk_frames=views,
        reads_whole_frames=True,
    )
    return Stored(frames, np.full(views, stored.is_written.all()))


def _stored(path: Path, name: str, dataset: h5py.Dataset, by_rows: bool, depth: int) -> Stored:
    """``by_rows`` says that the array is ``[row, view, column]``, or one ``[row, column]``."""
    shape = _by_view(dataset.shape, by_rows)
    check_size(path, *shape)
    files = (path, Path(dataset.file.filename))  # the second differs behind an external link
    frames = Frames(shape, partial(_read, path.absolute(), name, by_rows), files=files)
    if dataset.is_virtual:
        return _virtual(path, dataset, by_rows, frames, depth)
    if chunks.are_read_whole(dataset):
        chunk_frames, band, _ = _by_view(dataset.chunks, by_rows)
        frames = replace(
            frames, chunk_frames=chunk_frames, reads_whole_frames=4 * chunk_frames * band > shape[1]
        )
    is_written = chunks.written(dataset, int(by_rows))
    return Stored(frames, np.array([is_written.all()]) if len(frames) == 1 else is_written)


def _by_view(shape: tuple[int, ...], by_rows: bool) -> tuple[int, int, int]:
    first, second = shape[0], shape[1] if len(shape) == 3 else 1
    return (second, first, shape[-1]) if by_rows else (first, second, shape[-1])


def _read(path: Path, name: str, by_rows: bool, indices: np.ndarray, rows: slice) -> np.ndarray:
    """The file is open only meanwhile, which costs little beside the reading."""
    views, order = np.unique(indices, return_inverse=True)  # HDF5 reads in rising order only
    with reading(path), open_file(path) as file:
        dataset = file[name]
        lines = np.arange(_by_view(dataset.shape, by_rows)[1])[rows]
        wanted = (lines, views) if by_rows else (views, lines)
        block = chunks.read(dataset, wanted[: dataset.ndim - 1]).reshape(*map(len, wanted), -1)
    block = block.swapaxes(0, int(by_rows))
    block = block if np.array_equal(views, indices) else block[order]
    return np.ascontiguousarray(block, block.dtype.newbyteorder("="))


def _virtual(path: Path, dataset: h5py.Dataset, by_rows: bool, whole: Frames, depth: int) -> Stored:
    """Whole frames are read from their own files, and only other patterns through HDF5.

    It would keep every file open, and silently read zeros once the system allows no more.
    """
    if not depth:
        raise InputError(f"{path}: the virtual dataset {dataset.name} refers to itself.")
    parts, is_written = [whole], np.zeros(len(whole), bool)
    owner, place = np.zeros(len(whole), int), np.arange(len(whole))
    homes = []
    for source in dataset.virtual_sources():
        homes.append(home := source_path(dataset, source.file_name))
        with reading(home), open_file(home) as file:
            array = find_dataset(home, file, source.dset_name)
            is_one_frame = array.shape == dataset.shape[1:] and array.ndim == 2
            target = _whole_frames(source.vspace, dataset.shape)
            origin = _whole_frames(source.src_space, array.shape)
            is_alike = is_one_frame or array.shape[1:] == dataset.shape[1:]
            if by_rows or not (is_alike and target.size and origin.size):
                is_written[_extent(source.vspace, int(by_rows))] = True
                continue
            part = _stored(home, source.dset_name, array, is_one_frame, depth - 1)
        # A detector that was stopped leaves fewer frames than were planned.
        origin = origin[: min(len(target), len(part.frames))]
        target = target[: len(origin)]
        owner[target], place[target] = len(parts), origin
        is_written[target] = part.is_written[origin]
        parts.append(part.frames)
    dtype = dataset.dtype.newbyteorder("=")

    def read(indices: np.ndarray, rows: slice) -> np.ndarray:
        block = np.empty((len(indices), len(range(whole.shape[1])[rows]), whole.shape[2]), dtype)
        for each in np.unique(owners := owner[indices]):
            block[owners == each] = parts[each].read(place[indices[owners == each]], rows)
        return block

    chunk_frames, reads_whole_frames = (
        max(part.chunk_frames for part in parts),
        any(part.reads_whole_frames for part in parts),
    )
    files = tuple({*homes, *(file for part in parts for file in part.files)})
    return Stored(
        Frames(whole.shape, read, chunk_frames, reads_whole_frames, files=files), is_written
    )


def _extent(space: h5py.h5s.SpaceID, axis: int) -> slice:
    """From the first index selected to the last. HDF5 gives no bounds for an unlimited one."""
    if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        start, stride, count, block = (each[axis] for each in space.get_regular_hyperslab())
        return slice(start, start + stride * (count - 1) + block)
    first, last = (end[axis] for end in space.get_select_bounds())
    return slice(first, last + 1)


def _whole_frames(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> np.ndarray:
    """The indices along the first axis that are selected; none unless all else is selected too."""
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
