"""Small HDF5 values, with their units."""

import re
from typing import Any

import h5py
import numpy as np

_LENGTHS_MM = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6, "micron": 1e-3}
_SPELLINGS = {
    "s$": "",
    "met(er|re)": "m",
    "milli": "m",
    "centi": "c",
    "nano": "n",
    "micro(?=m)|[µμ]": "u",
}


def first_value(dataset: h5py.Dataset | None) -> Any:
    """A scalar, or the first of a value for each frame."""
    if dataset is None or not dataset.size:
        return None
    value = plain(dataset[(0,) * dataset.ndim])
    return None if isinstance(value, float) and not np.isfinite(value) else value


def length_mm(dataset: h5py.Dataset | None, default_unit: str = "") -> float | None:
    """None also for a length without a unit, since ctfix never invents a distance."""
    if dataset is None or not (value := first_value(dataset)):
        return None
    return abs(float(value)) * unit_mm(dataset, default_unit) or None


def unit_mm(dataset: h5py.Dataset, default: str = "") -> float:
    unit = unit_of(dataset) or default
    for spelling, short in _SPELLINGS.items():
        unit = re.sub(spelling, short, unit)
    return _LENGTHS_MM.get(unit, 0.0)


def unit_of(dataset: h5py.Dataset) -> str:
    unit = dataset.attrs.get("units", dataset.attrs.get("unit", ""))
    return str(plain(np.ravel(unit)[0])).strip().lower()


def plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value
