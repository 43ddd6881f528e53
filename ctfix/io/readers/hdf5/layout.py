"""Which of an HDF5 file's arrays hold the projections and the angles."""

import re
from collections.abc import Iterator
from itertools import islice
from posixpath import basename, dirname
from typing import Any

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.files import fold_case
from ctfix.io.readers.flat_dark.names import Kind, kind_in_name
from ctfix.io.readers.hdf5.arrays import find_dataset
from ctfix.io.readers.hdf5.values import unit_of
from ctfix.io.readers.units import angle_unit_in, to_degrees
from ctfix.scan import MAX_VIEWS

MAX_DEPTH = 6
MAX_OBJECTS = 20_000
IMAGE_KEYS = {"views": 0, "flats": 1, "darks": 2}  # NXtomo's; alignment views have -1
_ANGLE_NAME = re.compile("theta|angle|(?<!p)rot|^omega$|^phi$", re.IGNORECASE)
_ABOUT_ANGLES = re.compile("err|speed|veloc|offset|step|time", re.IGNORECASE)
_VIEWS_NAME = re.compile("proj|sino|radio|^(data|counts|frames|raw|tomo|views)$")


def objects_in(group: h5py.Group) -> dict[str, Any]:
    """All objects below, by path. Unlike h5py's visit, it follows links; broken ones are None."""

    def walk(parent: h5py.Group, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        for name in parent:
            yield prefix + name, (item := parent.get(name))
            if isinstance(item, h5py.Group) and depth < MAX_DEPTH:
                yield from walk(item, f"{prefix}{name}/", depth + 1)

    return dict(islice(walk(group, "", 1), MAX_OBJECTS))


def arrays_in(objects: dict[str, Any], prefix: str = "") -> dict[str, h5py.Dataset]:
    """The numeric arrays among ``objects``, each under the first of its names."""
    names: dict[h5py.Dataset, str] = {}
    for name, item in objects.items():
        if isinstance(item, h5py.Dataset) and item.ndim and item.dtype.kind in "uif":
            names.setdefault(item, name)
    return {prefix + name: item for item, name in names.items()}


def array_kind(name: str) -> Kind | None:
    """Whether an array's path says flats or darks; ``flat_corrected`` says neither."""
    if re.search("correct|normal", name, re.IGNORECASE):
        return None
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name)
    return next(filter(None, map(kind_in_name, reversed(fold_case(words).split("/")))), None)


def nexus_stacks(objects: dict[str, Any]) -> dict[str, str]:
    """By NeXus entry, the path of its frames: the ``data`` that has an ``image_key`` beside it."""
    data = (name for name in objects if basename(name) == "data")
    keyed = [name for name in data if name.removesuffix("data") + "image_key" in objects]
    # An entry often shows its frames twice; the detector's group has the geometry beside them.
    keyed.sort(key=lambda name: ("instrument/" in name, "detector/" in name))
    return {name.split("/")[0]: name for name in keyed}


def find_frames(file: h5py.File, series: str | None) -> str:
    """The name of the projections: by a standard, or the one array that is no flat or dark."""
    if "data" in file.get("exchange", ()):
        return "exchange/data"
    objects = objects_in(file)
    entries = nexus_stacks(objects)
    if series in entries or len(entries) == 1:
        return entries.get(series or "") or next(iter(entries.values()))
    if entries:
        raise InputError(
            f"{file.filename}: holds several scans: {', '.join(entries)}.\n"
            f"Choose one, as in --set series={next(iter(entries))}"
        )
    arrays = [name for name, item in objects.items() if getattr(item, "ndim", 0) in (2, 3)]
    numeric = (name for name in arrays_in(objects) if name in arrays and not array_kind(name))
    images = [name for name in numeric if sorted(objects[name].shape)[-2] > 1]
    named = [name for name in images if _VIEWS_NAME.search(fold_case(basename(name)))]
    for candidates in (arrays, images, named):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"{file.filename}: is neither Data Exchange nor NXtomo, and holds {len(arrays)} arrays"
        f"{': ' if arrays else ''}{', '.join(arrays[:6])}.\n"
        "Name the projections with --set frames_dataset=/path/in/the/file"
    )


def find_angles(file: h5py.File, frames_name: str, counts: tuple[int, ...]) -> str | None:
    """The name of the angles. ``counts`` are the lengths that they may have, likeliest first."""
    beside = f"{dirname(frames_name)}/theta"
    if beside in file:
        return beside
    entry = dirname(frames_name.strip("/")).split("/")[0]
    is_nexus = f"{dirname(frames_name)}/image_key" in file
    for top in dict.fromkeys([entry] if is_nexus else [entry, ""]):
        lists = {
            f"{top}/{name}": item
            for name, item in objects_in(file[top or "/"]).items()
            if _ANGLE_NAME.search(basename(name))
            and not _ABOUT_ANGLES.search(basename(name))
            and isinstance(item, h5py.Dataset)
        }
        standard = [name for name in lists if basename(name) == "rotation_angle"]
        turning = [
            name
            for count in counts
            for name, item in arrays_in(lists).items()
            if item.size == max(item.shape) == count and np.ptp(item[()]) != 0
        ]
        if found := standard + turning:
            return found[0]
    return None


def read_angles(file: h5py.File, name: str, count: int) -> tuple[np.ndarray, tuple[Finding, ...]]:
    """Read the angles of ``count`` frames, in degrees."""
    dataset = find_dataset(path := file.filename, file, name)
    if not count <= dataset.size <= MAX_VIEWS:
        raise InputError(f"{path}: has {count} frames, but {dataset.size} angles in {name}.")
    unit = unit_of(dataset) or angle_unit_in(basename(name))
    angles = to_degrees(np.asarray(dataset, np.float64).ravel()[:count], unit)
    if dataset.size == count:
        return angles, ()
    note = f"The file has {dataset.size} angles for {count} frames; the first {count} were used."
    return angles, (Finding("warn", note),)
