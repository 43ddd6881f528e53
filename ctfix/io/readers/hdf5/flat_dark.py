"""Flats and darks in an HDF5 file, whatever it calls them."""

from pathlib import Path
from posixpath import dirname

import h5py
import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import fold_case, reading
from ctfix.io.readers.flat_dark.content import is_gain_map, shows_a_sample
from ctfix.io.readers.flat_dark.names import MAX_FLAT_DARK_FRAMES, Kind, is_flat_dark_name
from ctfix.io.readers.hdf5.arrays import Stored, find_dataset, open_file, stored_frames
from ctfix.io.readers.hdf5.layout import (
    IMAGE_KEYS,
    array_kind,
    arrays_in,
    find_angles,
    keyed_frames,
    objects_in,
)
from ctfix.scan import MAX_VIEWS, Frames


def frames_in_file(path: Path, name: str | None, kind: Kind, size: tuple[int, ...]) -> Frames:
    """The flats or darks in the array ``name``, or else wherever the file has them."""
    with reading(path), open_file(path) as file:
        if name and name not in file:
            raise InputError(f"{path}: has no array {name}. Check the key {kind}.")
        names = [name] if name else _holding(path, file, kind, size)
        return Frames.joined([_of_kind(path, file, each, kind, size) for each in names])


def marks_frames_as(path: Path, kind: Kind) -> bool:
    """Whether an array's name or an image key says that the file has frames of that kind."""
    with reading(path), open_file(path) as file:
        objects = objects_in(file)
        keys = (file[f"{dirname(name)}/image_key"] for name in keyed_frames(objects).values())
        arrays = (name for name, array in arrays_in(objects).items() if array.ndim > 1)
        return kind in map(array_kind, arrays) or any(IMAGE_KEYS[kind] in np.ravel(k) for k in keys)


def has_array(path: Path, name: str) -> bool:
    with reading(path), open_file(path) as file:
        return name in file


def own_references(
    path: Path, file: h5py.File, frames_name: str, kind: Kind, shape: tuple[int, ...]
) -> tuple[Frames | None, str | None]:
    """The flats or darks that a scan keeps under any name; or else one array that may be such."""
    entry = frames_name.strip("/").split("/")[0]
    is_keyed = f"{dirname(frames_name)}/image_key" in file
    arrays = (
        arrays_in(objects_in(file[entry]), f"{entry}/") if is_keyed else arrays_in(objects_in(file))
    )
    views, size = file[frames_name], shape[1:]
    named = {
        name: array
        for name, array in arrays.items()
        if array_kind(name) == kind and _could_be_references(name, array, views, size)
    }
    fitting = [name for name, array in named.items() if fits(array, size)]
    if not fitting:
        return None, next(
            (f"The array {name}, of shape {named[name].shape}," for name in named), None
        )
    stacks = (stored_frames(path, file, name, size).written() for name in fitting)
    written = [frames for frames in stacks if frames and not is_placeholder(frames)]
    if kind == "flats":
        written = [frames for frames in written if not is_gain_map(frames, views.dtype)]
    return Frames.joined(written) if written else None, None


def _could_be_references(
    name: str, array: h5py.Dataset, views: h5py.Dataset, size: tuple[int, ...]
) -> bool:
    """Not a list of settings, the views themselves, or a reference slice to compare with."""
    if array.ndim == 1 or array.size == 1:
        return size == (1, len(array))
    is_slice = "ref" in name.lower() and array.shape[-1] == array.shape[-2] != size[0]
    return array.shape != views.shape and array.shape[-1] >= size[1] / 8 and not is_slice


def is_placeholder(frames: Frames) -> bool:
    """A detector that took no flats or no darks leaves one frame of zeros."""
    return len(frames) == 1 and not frames[:].any()


def holds_only_references(path: Path, is_named: bool = False) -> bool:
    """Whether the file holds flats or darks and no scan, by what it says or else by its name.

    ``is_named`` says that a key names it as such, so that its own name does not matter.
    """
    with reading(path), open_file(path) as file:
        objects = objects_in(file)
        keyed = list(keyed_frames(objects).values())
        stacks = {name: each for name, each in arrays_in(objects).items() if each.ndim > 1}
        if keyed:
            keys = np.concatenate([np.ravel(file[f"{dirname(name)}/image_key"]) for name in keyed])
            if not np.any(keys == IMAGE_KEYS["views"]):
                return bool(keys.size)
        if not (is_named or is_flat_dark_name(fold_case(path.stem))):
            return False
        plain = keyed or [name for name in stacks if not array_kind(name)]
        if not plain:
            return bool(stacks)
        count = len(file[plain[0]]) if file[plain[0]].ndim == 3 else 1
        if _turns(file, plain[0]):
            return False
        is_few = is_named or count <= MAX_FLAT_DARK_FRAMES
        return is_few and not _shows_a_sample(file[plain[0]])


def _turns(file: h5py.File, name: str) -> bool:
    """Whether the array's frames have angles that differ."""
    listed = find_angles(file, name, file[name].shape)
    return bool(listed and 0 < file[listed].size <= MAX_VIEWS and np.ptp(file[listed]) > 1)


def _shows_a_sample(array: h5py.Dataset) -> bool:
    return shows_a_sample(array[0] if array.ndim == 3 else array[:: 1 + len(array) // 64])


def image_keys(path: Path, detector: h5py.Group, stored: Stored) -> np.ndarray:
    """What each frame of a NeXus stack is, as in `IMAGE_KEYS`; alignment views have -1."""
    name = "image_key_control" if "image_key_control" in detector else "image_key"
    if (count := find_dataset(path, detector, name).size) != len(stored.frames):
        raise InputError(f"{path}: has {len(stored.frames)} frames, but {count} values in {name}.")
    return np.ravel(detector[name])


def fits(array: h5py.Dataset, size: tuple[int, ...]) -> bool:
    """Whether the array is one frame of that size, or several."""
    return array.shape[-2:] == size or (
        size[0] == 1 and array.ndim < 3 and array.shape[-1] == size[1]
    )


def _holding(path: Path, file: h5py.File, kind: Kind, size: tuple[int, ...]) -> list[str]:
    objects = objects_in(file)
    arrays = arrays_in(objects)
    fitting = [name for name, array in arrays.items() if fits(array, size)]
    if named := [name for name in fitting if array_kind(name) == kind]:
        return named
    plain = list(keyed_frames(objects).values()) or [
        name
        for name in fitting or [name for name, array in arrays.items() if array.ndim > 1]
        if not array_kind(name)
    ]
    if len(plain) != 1:
        raise InputError(
            f"{path}: nothing says which of its arrays are {kind}: {', '.join(list(arrays)[:6])}.\n"
            f"Name one with --set {kind}={path}:/path/in/the/file"
        )
    return plain


def _of_kind(path: Path, file: h5py.File, name: str, kind: Kind, size: tuple[int, ...]) -> Frames:
    """A NeXus stack says which frames are that kind, unless it marks them all as views."""
    stored, group = stored_frames(path, file, name, size), file[dirname(name) or "/"]
    is_keyed = name.endswith("/data") and "image_key" in group
    if is_keyed and (keys := image_keys(path, group, stored)).any():
        is_wanted = stored.is_written & (keys == IMAGE_KEYS[kind])
    else:
        # A stage may turn while flats are taken, so angles alone do not make these views.
        is_scan = not array_kind(name) and _turns(file, name) and _shows_a_sample(file[name])
        is_wanted = stored.is_written & (not is_scan)
    if not is_wanted.any():
        raise InputError(f"{path}: {name} holds no {kind}. Check the key {kind}.")
    return stored.frames.take(np.flatnonzero(is_wanted))
