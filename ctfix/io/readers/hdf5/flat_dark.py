"""Flats and darks in an HDF5 file, whatever it calls them."""

from collections.abc import Iterable
from pathlib import Path
from posixpath import dirname

import h5py
import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import folded_stem
from ctfix.io.readers.flat_dark.content import is_gain_map, shows_a_sample
from ctfix.io.readers.flat_dark.names import MAX_FLAT_DARK_FRAMES, Kind, kind_in_name
from ctfix.io.readers.hdf5 import layout
from ctfix.io.readers.hdf5.arrays import Stored, find_dataset, open_file, open_frames
from ctfix.io.readers.hdf5.layout import array_kind, arrays_in, nexus_stacks, objects_in
from ctfix.scan import MAX_VIEWS, Frames


def frames_in_file(path: Path, name: str, kind: Kind, size: tuple[int, ...]) -> Frames:
    """Open the flats or darks in the array ``name``, or else wherever the file has them."""
    with open_file(path) as file:
        if name and name not in file:
            raise InputError(f"{path}: has no array {name}. Check the key {kind}.")
        names = [name] if name else _find_arrays(file, kind, size)
        return Frames.joined([_open_kind(file, each, kind, size) for each in names])


def marks_frames_as(path: Path, kind: Kind) -> bool:
    """Whether an array's name or an image key says that the file has frames of that kind."""
    with open_file(path) as file:
        objects = objects_in(file)
        named = (array_kind(name) for name, array in arrays_in(objects).items() if array.ndim > 1)
        stacks = nexus_stacks(objects).values()
        return kind in named or layout.IMAGE_KEYS[kind] in _image_keys(file, stacks)


def _image_keys(file: h5py.File, stacks: Iterable[str]) -> set[int]:
    """Every image key that occurs in these NeXus stacks."""
    return {key for name in stacks for key in np.unique(file[f"{dirname(name)}/image_key"])}


def find_in_scan(
    file: h5py.File, frames_name: str, kind: Kind, size: tuple[int, ...]
) -> tuple[Frames | None, str | None]:
    """A scan's flats or darks, by array name; else None, and a note on any of the wrong size."""
    is_nexus = f"{dirname(frames_name)}/image_key" in file
    entry = frames_name.strip("/").split("/")[0] + "/" if is_nexus else ""
    views = file[frames_name]
    named = {
        name: array
        for name, array in arrays_in(objects_in(file[entry or "/"]), entry).items()
        if array_kind(name) == kind and _could_be_flat_dark(name, array, views, size)
    }
    fitting = [name for name, array in named.items() if _has_frame_size(array, size)]
    if not fitting:
        misfits = (f"The array {name}, of shape {array.shape}," for name, array in named.items())
        return None, next(misfits, None)
    opened = (open_unless_blank(file, name, size) for name in fitting)
    found = [f for f in opened if f and (kind == "darks" or not is_gain_map(f, views.dtype))]
    return Frames.joined(found) if found else None, None


def _could_be_flat_dark(
    name: str, array: h5py.Dataset, views: h5py.Dataset, size: tuple[int, ...]
) -> bool:
    """False for a list of settings, the views themselves, or a reconstructed reference slice."""
    if array.ndim == 1 or array.size == 1:
        return size == (1, len(array))
    is_slice = "ref" in name.lower() and array.shape[-1] == array.shape[-2] != size[0]
    return array.shape != views.shape and array.shape[-1] >= size[1] / 8 and not is_slice


def open_unless_blank(file: h5py.File, name: str, size: tuple[int, ...]) -> Frames | None:
    """Open an array's written frames. A detector that took none may leave one frame of zeros."""
    stored = open_frames(file, name, size)
    frames = stored.frames.take(np.flatnonzero(stored.is_written))
    return frames if len(frames) > 1 or (frames and frames[:].any()) else None


def holds_only_flat_dark(path: Path, is_named: bool = False) -> bool:
    """Whether the file holds flats or darks and no scan, by what it says or else by its name.

    ``is_named`` says that a key names it as such, so that its own name does not matter.
    """
    with open_file(path) as file:
        objects = objects_in(file)
        keyed = list(nexus_stacks(objects).values())
        stacks = {name: each for name, each in arrays_in(objects).items() if each.ndim > 1}
        if keyed and layout.IMAGE_KEYS["views"] not in (keys := _image_keys(file, keyed)):
            return bool(keys)
        if not (is_named or kind_in_name(folded_stem(path))):
            return False
        unlabelled = keyed or [name for name in stacks if not array_kind(name)]
        if not unlabelled:
            return bool(stacks)
        array = file[unlabelled[0]]
        is_few = is_named or array.ndim != 3 or len(array) <= MAX_FLAT_DARK_FRAMES
        return is_few and not (_angles_vary(file, unlabelled[0]) or _shows_a_sample(array))


def _angles_vary(file: h5py.File, name: str) -> bool:
    """Whether the array's frames have angles that differ."""
    listed = layout.find_angles(file, name, file[name].shape)
    return bool(listed and 0 < file[listed].size <= MAX_VIEWS and np.ptp(file[listed]) > 1)


def _shows_a_sample(array: h5py.Dataset) -> bool:
    return shows_a_sample(array[0] if array.ndim == 3 else array[:: 1 + len(array) // 64])


def read_image_keys(path: Path | str, detector: h5py.Group, stored: Stored) -> np.ndarray:
    """The image key of each frame in a NeXus stack."""
    name = "image_key_control" if "image_key_control" in detector else "image_key"
    if (count := find_dataset(path, detector, name).size) != len(stored.frames):
        raise InputError(f"{path}: has {len(stored.frames)} frames, but {count} values in {name}.")
    return np.ravel(detector[name])


def _has_frame_size(array: h5py.Dataset, size: tuple[int, ...]) -> bool:
    """Whether the array is one frame of that size, or several."""
    are_lines = size[0] == 1 and array.ndim < 3 and array.shape[-1] == size[1]
    return array.shape[-2:] == size or are_lines


def _find_arrays(file: h5py.File, kind: Kind, size: tuple[int, ...]) -> list[str]:
    """The arrays that are named like that kind, or else the only one that is named like neither."""
    objects = objects_in(file)
    arrays = arrays_in(objects)
    fitting = [name for name, array in arrays.items() if _has_frame_size(array, size)]
    if named := [name for name in fitting if array_kind(name) == kind]:
        return named
    images = fitting or [name for name, array in arrays.items() if array.ndim > 1]
    unlabelled = [*nexus_stacks(objects).values()] or [n for n in images if not array_kind(n)]
    if len(unlabelled) != 1:
        path, listed = file.filename, ", ".join(list(arrays)[:6])
        raise InputError(
            f"{path}: nothing says which of its arrays are {kind}: {listed}.\n"
            f"Name one with --set {kind}={path}:/path/in/the/file"
        )
    return unlabelled


def _open_kind(file: h5py.File, name: str, kind: Kind, size: tuple[int, ...]) -> Frames:
    """Open an array's flats or darks. Image keys select them, unless they mark all as views."""
    stored, group = open_frames(file, name, size), file[dirname(name) or "/"]
    is_keyed = name.endswith("/data") and "image_key" in group
    if is_keyed and (keys := read_image_keys(file.filename, group, stored)).any():
        is_wanted = stored.is_written & (keys == layout.IMAGE_KEYS[kind])
    else:
        # A stage may turn while flats are taken, so angles alone do not make these views.
        is_scan = not array_kind(name) and _angles_vary(file, name) and _shows_a_sample(file[name])
        is_wanted = stored.is_written & (not is_scan)
    if not is_wanted.any():
        raise InputError(f"{file.filename}: {name} holds no {kind}. Check the key {kind}.")
    return stored.frames.take(np.flatnonzero(is_wanted))
