"""Reading HDF5 scalars and their units."""

from typing import Any

import h5py
import numpy as np

from ctfix.io.readers.units import mm_per_unit


def first_value(dataset: h5py.Dataset | None) -> Any:
    """A dataset's only or first value; None if it is absent, empty or not finite."""
    if dataset is None or not dataset.size:
        return None
    value = to_python(dataset[(0,) * dataset.ndim])
    return None if isinstance(value, float) and not np.isfinite(value) else value


def length_mm(dataset: h5py.Dataset | None, default_unit: str = "") -> float | None:
    """A dataset's length in mm; None if it is absent, zero or without a unit."""
    if dataset is None or not (value := first_value(dataset)):
        return None
    return abs(float(value)) * mm_per_unit(unit_of(dataset) or default_unit) or None


def unit_of(dataset: h5py.Dataset) -> str:
    unit = dataset.attrs.get("units", dataset.attrs.get("unit", ""))
    return str(to_python(np.ravel(unit)[0])).strip().lower()


def to_python(value: Any) -> Any:
    """Convert NumPy values and bytes to Python's numbers, lists and text."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value
