"""Water, bone and minerals by energy. Short tables spare each scan a second's loading of xraydb."""

import numpy as np

from ctfix.physics.spectrum import attenuation_per_mm

LIGHTEST_TISSUE = 0.6  # fat or ethanol in a soft beam, times water
DENSEST_BONE = 1.3  # such as dentine, times cortical bone

_KEV = np.array([15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 300])
_WATER_PER_MM = np.array([167, 81, 50.8, 37.6, 26.8, 22.7, 20.6, 18.4, 17.1, 15.1, 11.9]) / 1000
_BONE_OVER_WATER = np.array([10.34, 9.46, 8.13, 6.79, 4.75, 3.58, 2.93, 2.33, 2.09, 1.89, 1.8])
_ENAMEL_OVER_BONE = np.array([2.57, 2.54, 2.5, 2.44, 2.3, 2.14, 2.0, 1.8, 1.68, 1.57, 1.51])


def water_per_mm(kev: float) -> float:
    return _interpolate_logs(kev, _KEV, _WATER_PER_MM)


def bone_over_water(kev: float) -> float:
    return _interpolate_logs(kev, _KEV, _BONE_OVER_WATER)


def enamel_over_bone(kev: np.ndarray | float) -> np.ndarray:
    """Hydroxyapatite at 2.97 g/cm^3, which is also more than calcite or a light alloy."""
    return np.asarray(np.interp(kev, _KEV, _ENAMEL_OVER_BONE))


def mineral_per_mm(name: str, kev: np.ndarray) -> np.ndarray:
    """The attenuation of "bone" or "enamel", or an upper bound for "pyrite", by the full tables."""
    if name == "pyrite":
        return 1.25 * attenuation_per_mm("titanium", kev)
    return attenuation_per_mm("bone", kev) * (enamel_over_bone(kev) if name == "enamel" else 1)


def kev_of_water(per_mm: float) -> float:
    """The energy at which water attenuates that much."""
    return _interpolate_logs(per_mm, _WATER_PER_MM[::-1], _KEV[::-1])


def _interpolate_logs(value: float, known: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.exp(np.interp(np.log(value), np.log(known), np.log(wanted))))
