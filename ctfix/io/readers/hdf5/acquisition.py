"""How an HDF5 scan was exposed: times, and flats and darks that are given as numbers.

The Data Exchange names are those that TomoScan writes, and that dxchange and TomocuPy read.
"""

import re
from pathlib import Path
from posixpath import dirname
from typing import Any

import h5py
import numpy as np

from ctfix.io.readers.hdf5.arrays import open_file
from ctfix.io.readers.hdf5.layout import IMAGE_KEYS, nexus_stacks, objects_in
from ctfix.io.readers.hdf5.values import first_value, unit_of

_DETECTOR = "measurement/instrument/detector"
_FLATS, _DARKS = "process/acquisition/flat_fields", "process/acquisition/dark_fields"
_FLAT_TIMES = (
    f"{_DETECTOR}/exposure_time_flat",
    f"{_FLATS}/flat_exposure_time",
    f"{_DETECTOR}/brightfield_exposure_time",
)
Time = tuple[float, str]  # an exposure time, and its unit if stated
_SECONDS = {"ms|millis": 1e-3, "[uµμ]s|micros": 1e-6, "min": 60.0}


def stated_levels(file: h5py.File) -> dict[str, float]:
    """The keys ``white_level`` and ``dark_level``, for a scan that took no flats or no darks."""
    levels = {
        "white_level": _positive_number(file.get(f"{_FLATS}/flat_field_value")),
        "dark_level": _positive_number(file.get(f"{_DARKS}/dark_field_value")),
    }
    return {key: level for key, level in levels.items() if level}


def planned_angles(file: h5py.File, count: int) -> np.ndarray | None:
    """Angles from the planned start and step, for a file in which none were recorded."""
    start = first_value(file.get("process/acquisition/rotation/rotation_start"))
    step = first_value(file.get("process/acquisition/rotation/rotation_step"))
    return (start or 0.0) + step * np.arange(count) if isinstance(step, float) and step else None


def exchange_flat_exposure(file: h5py.File) -> float:
    """The flats' exposure time over the views', in a Data Exchange file."""
    return _time_ratio(_exchange_time(file, "flats"), _exchange_time(file, "views"))


def nexus_flat_exposure(detector: h5py.Group, keys: np.ndarray) -> float:
    """The flats' exposure time over the views', in a NeXus stack with these image keys."""
    return _time_ratio(*(_nexus_time(detector, keys == IMAGE_KEYS[k]) for k in ("flats", "views")))


def flat_exposure_between(flats: Path, views: Path) -> float:
    """The flats' exposure time over the views', where each have a file of their own."""
    return _time_ratio(_time_in(flats, "flats"), _time_in(views, "views"))


def _time_in(path: Path, kind: str) -> Time | None:
    with open_file(path) as file:
        for name in nexus_stacks(objects_in(file)).values():
            detector = file[dirname(name) or "/"]
            keys = np.ravel(detector["image_key"])
            # A file of flats alone may mark them all as views.
            return _nexus_time(detector, keys == IMAGE_KEYS[kind] * keys.any())
        return _exchange_time(file, kind)


def _exchange_time(file: h5py.File, kind: str) -> Time | None:
    # TomoScan keeps a flat's time in the file even when a switch says that it was not used.
    switches = (file.get(f"{group}/different_flat_exposure") for group in (_DETECTOR, _FLATS))
    is_same = any(_read_text(each) in ("same", "no", "false", "0") for each in switches)
    flat_times = _FLAT_TIMES if kind == "flats" and not is_same else ()
    for dataset in map(file.get, (*flat_times, f"{_DETECTOR}/exposure_time")):
        if time := _positive_number(dataset):
            return time, unit_of(dataset)
    return None


def _nexus_time(detector: h5py.Group, is_chosen: np.ndarray) -> Time | None:
    dataset = detector.get("count_time")
    if not _is_numeric(dataset) or dataset.size not in (1, len(is_chosen)):
        return None
    times = np.broadcast_to(np.ravel(dataset), is_chosen.shape)[is_chosen]
    times = times[np.isfinite(times) & (times > 0)]
    return (float(np.median(times)), unit_of(dataset)) if times.size else None


def _time_ratio(flats: Time | None, views: Time | None) -> float:
    """Divide two exposure times. One without a unit is in the other's; a missing one gives 1."""
    if not (flats and views):
        return 1.0
    flat_unit_s, view_unit_s = (
        next((size for name, size in _SECONDS.items() if re.match(name, unit)), 1.0)
        for unit in (flats[1] or views[1], views[1] or flats[1])
    )
    return flats[0] / views[0] * (flat_unit_s / view_unit_s)


def _is_numeric(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and item.dtype.kind in "uif"


def _positive_number(item: Any) -> float | None:
    """A dataset's only or first value, if that is a positive number."""
    value = first_value(item) if _is_numeric(item) else None
    return float(value) if value and value > 0 else None


def _read_text(item: Any) -> str:
    """Read text in lower case. EPICS stores it as strings or as arrays of character codes."""
    if _is_numeric(item) and item.dtype.itemsize == 1 and 1 < item.size < 1000:
        return item[()].tobytes().split(b"\0")[0].decode(errors="replace").lower()
    return str(first_value(item)).strip().lower() if isinstance(item, h5py.Dataset) else ""
