"""Flats and darks in an HDF5 file, whatever it calls them."""

from pathlib import Path
from posixpath import dirname

import h5py
import numpy as np

from ctfix.errors import InputError
from ctfix.readers.files import folded, reading
from ctfix.readers.hdf5.arrays import Stored, find_dataset, open_file, stored_frames
from ctfix.readers.hdf5.layout import arrays_in, keyed_frames, objects_in
from ctfix.readers.references import Kind, kind_of
from ctfix.scan import Frames

IMAGE_KEYS = {"views": 0, "flats": 1, "darks": 2}


def frames_in_file(path: Path, name: str | None, kind: Kind, size: tuple[int, ...]) -> Frames:
    """The flats or darks in the array ``name``, or else wherever the file has them."""
    with reading(path), open_file(path) as file:
        if name and name not in file:
            raise InputError(f"{path}: has no array {name}. Check the key {kind}.")
        names = [name] if name else _holding(path, file, kind, size)
        return Frames.joined([_of_kind(path, file, each, kind, size) for each in names])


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
    if named := [name for name in fitting if kind_of(folded(name)) == kind]:
        return named
    plain = list(keyed_frames(objects).values()) or [
        name
        for name in fitting or [name for name, array in arrays.items() if array.ndim > 1]
        if not kind_of(folded(name))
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
    is_wanted = stored.is_written
    if name.endswith("/data") and "image_key" in group:
        keys = image_keys(path, group, stored)
        if keys.any():
            is_wanted = is_wanted & (keys == IMAGE_KEYS[kind])
    if not is_wanted.any():
        raise InputError(f"{path}: {name} holds no {kind}. Check the key {kind}.")
    return stored.frames.take(np.flatnonzero(is_wanted))
