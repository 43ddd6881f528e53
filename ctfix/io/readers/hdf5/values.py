"""Small HDF5 values, with their units."""

from typing import Any

import h5py
import numpy as np

from ctfix.io.readers.units import in_mm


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
    return abs(float(value)) * in_mm(unit_of(dataset) or default_unit) or None


def unit_of(dataset: h5py.Dataset) -> str:
    unit = dataset.attrs.get("units", dataset.attrs.get("unit", ""))
    return str(plain(np.ravel(unit)[0])).strip().lower()


def plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value
