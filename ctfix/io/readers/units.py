"""Units of length, angle and CT value, as programs spell them."""

import re

import numpy as np

_LENGTHS_MM = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6, "micron": 1e-3}
_SPELLINGS = {
    "s$": "",
    "met(er|re)": "m",
    "milli": "m",
    "centi": "c",
    "nano": "n",
    r"micro(?=m)|[µμ]|\\u00b5": "u",
}


def is_hounsfield(unit: str) -> bool:
    return bool(re.match(r"(?i)\s*(hu\s*$|hounsfield)", unit))


def mm_per_unit(unit: str) -> float:
    """The length of a unit in millimetres; 0 for anything that is not a length."""
    unit = unit.lower()
    for spelling, short in _SPELLINGS.items():
        unit = re.sub(spelling, short, unit)
    return _LENGTHS_MM.get(unit, 0.0)


def angle_unit_in(name: str) -> str:
    """``deg`` or ``rad`` if a name such as ``theta_rad`` or ``Angle (deg)`` says so."""
    found = re.search("(?<![a-z])(?:(deg)(?:ree)?|(rad)(?:ian)?)s?(?![a-z])", name.lower())
    return found[1] or found[2] if found else ""


def to_degrees(angles: np.ndarray, unit: str) -> np.ndarray:
    """Convert angles. Without a unit, they are radians if they span too little for degrees."""
    finite = angles[np.isfinite(angles)]
    is_radians = unit.startswith("rad") or (not unit and finite.size and np.ptp(finite) < 7)
    return np.degrees(angles) if is_radians else angles


def pixel_key(row_mm: float, column_mm: float) -> float | tuple[float, float]:
    """The value of the key ``pixel_mm``: one number for square pixels."""
    return column_mm if row_mm == column_mm else (row_mm, column_mm)
