"""Units of length and of CT values, as programs spell them."""

import re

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


def in_mm(unit: str) -> float:
    """0 for anything that is not a length."""
    unit = unit.lower()
    for spelling, short in _SPELLINGS.items():
        unit = re.sub(spelling, short, unit)
    return _LENGTHS_MM.get(unit, 0.0)


def angle_unit_in(name: str) -> str:
    """``deg`` or ``rad`` if a name such as ``theta_rad`` or ``Angle (deg)`` says so."""
    found = re.search("(?<![a-z])(?:(deg)(?:ree)?|(rad)(?:ian)?)s?(?![a-z])", name.lower())
    return found[1] or found[2] if found else ""
