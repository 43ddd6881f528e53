"""The geometry that a home-made HDF5 file keeps in attributes or scalars beside its frames."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.hdf5.values import to_python, unit_of
from ctfix.io.readers.units import angle_unit_in, mm_per_unit, to_degrees
from ctfix.settings.profile import validate_keys

MAX_VALUES = 200  # read in each group
_AXIS = "(?:axis|object|obj|origin|sample|cent(?:er|re)|iso(?:cent(?:er|re))?)"
# Patterns for the names of each key, matched in lower case and with nothing but letters.
_LENGTHS = {
    "source_to_axis_mm": f"sod|dso|sad|fod|(?:distance)?source(?:to)?{_AXIS}(?:distance)?",
    "source_to_detector_mm": "sdd|dsd|fdd|(?:distance)?source(?:to)?det(?:ector)?(?:distance)?",
    "pixel_mm": "(?:det(?:ector)?)?(?:pixel(?:size|pitch|spacing)?|pitch)",
}
_UNIT = "(mm|um|cm|nm|m|microns?)?"
_OTHER_KEYS = {
    "beam": "beam|geometry",
    **{key: key.replace("_", "") for key in ("arc_deg", "start_deg", "kvp", "values")},
    "white_level": "datawhite|(?:white|flat)(?:field)?(?:level|value)",
    "dark_level": "(?:data)?dark(?:field|current)?(?:level|value|offset)?",
}
_GROUPS = ("geometry", "metadata", "meta", "parameters", "params")


def read_keys(file: h5py.File, frames_name: str, rows: int) -> tuple[dict[str, Any], list[Finding]]:
    """Return profile keys, and findings that say what was read. A length needs a unit."""
    keys: dict[str, Any] = {}
    read, unitless = [], []
    for name, value, unit in _named_values(file, frames_name):
        key, factor = _key_and_factor(name, unit)
        if key is None or key in keys or np.size(value) > 2:
            continue
        shown = f"{name}={to_python(value)}"
        if not factor:
            unitless.append(shown)
            continue
        with suppress(InputError, TypeError):
            given = np.squeeze(np.multiply(value, factor) if key in _LENGTHS else value)
            keys |= validate_keys({key: to_python(given)}, name)
            read.append(shown)
    if {"source_to_axis_mm", "source_to_detector_mm"} <= keys.keys():
        keys.setdefault("beam", "cone" if rows > 1 else "fan")
    findings = [Finding("info", f"The file notes {', '.join(read)}.")] if read else []
    if unitless:
        note = f"The file notes {', '.join(unitless)}, which is not used without a unit."
        findings.append(Finding("info", note))
    return keys, findings


def read_angles(file: h5py.File, frames_name: str, count: int) -> np.ndarray | None:
    """The angles in degrees, if an attribute holds one for each of ``count`` views."""
    for name, value, _ in _named_values(file, frames_name):
        is_list = np.shape(value) == (count,) and np.asarray(value).dtype.kind in "uif"
        if is_list and name.lower().startswith(("theta", "angle")):
            return to_degrees(np.asarray(value, np.float64), angle_unit_in(name))
    return None


def _key_and_factor(name: str, unit: str) -> tuple[str | None, float]:
    """The key that a name stands for, and its factor to mm: 1 if no length, 0 without a unit."""
    letters = re.sub("[^a-z]", "", name.lower().replace("µ", "u"))
    for key, pattern in _LENGTHS.items():
        if match := re.fullmatch(f"(?:{pattern}){_UNIT}", letters):
            return key, mm_per_unit(match[1] or unit)
    keys = (key for key, pattern in _OTHER_KEYS.items() if re.fullmatch(pattern, letters))
    return next(keys, None), 1.0


def _named_values(file: h5py.File, frames_name: str) -> Iterator[tuple[str, Any, str]]:
    """Yield each name, value and unit, from the frames' own attributes up to the file's root."""
    path = PurePosixPath("/", frames_name)
    for name in (path, *path.parents, *(path.parent / group for group in _GROUPS)):
        if (item := file.get(str(name))) is None:
            continue
        for key in islice(item.attrs, MAX_VALUES):
            with suppress(OSError, TypeError):  # of a type that h5py cannot read
                yield key, item.attrs[key], ""
        for key in islice(item, MAX_VALUES) if isinstance(item, h5py.Group) else ():
            if isinstance(small := item.get(key), h5py.Dataset) and small.size in (1, 2):
                yield key, small[()], unit_of(small)
