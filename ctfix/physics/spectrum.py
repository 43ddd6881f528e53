"""Attenuation tables and the spectrum of a tungsten tube."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from ctfix.errors import InputError

# Formula and density in g/cm^3.
MATERIALS = {
    "water": ("H2O", 1.0),
    "bone": ("H3.37C1.29N0.30O2.72P0.33Ca0.56", 1.92),
    "plastic": ("C5H8O2", 1.18),
    "rock": ("Si4Al0.6Ca0.5Fe0.1O10", 2.5),
    "magnesium": ("Mg", 1.74),
    "aluminium": ("Al", 2.70),
    "aluminium-alloy": ("Al92Zn2.5Mg2.8Cu0.7Si2", 2.80),
    "titanium": ("Ti86Al10V4", 4.43),
    "iron": ("Fe", 7.874),
    "alloy-steel": ("Fe68Cr18Ni11Mo1.5Mn1.5", 7.95),
    "cobalt-chrome": ("Co64Cr32Mo4", 8.3),
    "copper": ("Cu", 8.96),
    "solder": ("Sn96Ag3Cu", 7.4),
    "tungsten": ("W", 19.3),
    "gold": ("Au", 19.3),
}
KVP_RANGE = (20.0, 800.0)  # the tables end at 800 keV

_TABLE_KEV = np.geomspace(2, KVP_RANGE[1], 400)
_K_EDGE_KEV = 69.5
_K_LINES = ((58.8, 0.79), (67.6, 0.21))  # tungsten's K-alpha and K-beta groups: keV, share
_ANODE_MM = 0.004  # tungsten that the photons cross on their way out


@cache
def _log_attenuation_table(material: str) -> np.ndarray:
    import xraydb  # takes half a second, which most commands can be spared

    formula, density = MATERIALS[material]
    return np.log(xraydb.material_mu(formula, _TABLE_KEV * 1e3, density=density) / 10)


def attenuation_per_mm(material: str, kev: np.ndarray | float) -> np.ndarray:
    """Linear attenuation, from the tables of Elam, Ravel and Sieber."""
    return np.exp(np.interp(np.log(kev), np.log(_TABLE_KEV), _log_attenuation_table(material)))


def tube_spectrum(
    kvp: float, copper_mm: float = 0.0, aluminium_mm: float = 1.0, bins: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """The bins' energies in keV, and each one's share of an integrating detector's signal.

    Kramers' law plus tungsten's K lines, filtered by the anode, copper and aluminium.
    """
    # Bins widen with energy, because attenuation changes fastest at the low end.
    edges = np.geomspace(min(kvp / 6, 25.0), kvp, bins + 1)
    kev = (edges[1:] + edges[:-1]) / 2
    signal = (kvp - kev) * np.diff(edges)
    if kvp > _K_EDGE_KEV:
        lines = 0.09 * _K_EDGE_KEV**2 * (kvp / _K_EDGE_KEV - 1) ** 1.63
        position = np.arange(bins)
        for line_kev, share in _K_LINES:
            nearness = 1 - np.abs(np.interp(line_kev, kev, position) - position)
            signal = signal + lines * share * np.maximum(nearness, 0)
    filters = (("tungsten", _ANODE_MM), ("copper", copper_mm), ("aluminium", aluminium_mm))
    signal = signal * np.exp(-sum(attenuation_per_mm(name, kev) * mm for name, mm in filters))
    return kev, signal / signal.sum()


def typical_kev(kvp: float) -> float:
    """The mean energy of a tube with the filtration usual at its voltage."""
    return 1.65 * kvp**0.76


def check_beam(kvp: float | None, materials: Iterable[str] = ()) -> None:
    """Refuse a voltage or a material that the tables do not cover."""
    if kvp is not None and not KVP_RANGE[0] <= kvp <= KVP_RANGE[1]:
        low, high = KVP_RANGE
        raise InputError(f"kvp is {kvp:g}, and the tables cover {low:g} to {high:g}. Change it.")
    for name in materials:
        if name not in MATERIALS:
            raise InputError(f"There is no material {name!r}. Give one of {', '.join(MATERIALS)}.")
