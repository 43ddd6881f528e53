"""Fitting a polychromatic beam to line integrals, and the linearisation that inverts it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.corrections.metal.segment import is_holder
from ctfix.physics.polychromatic import BeamModel
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum

_ASSUMED_KVP = 160.0  # the curve's shape can be fitted at any voltage; only its energy is lost
_BINS, _SAMPLE_RAYS, _AIR_RAYS = 16, 8000, 500
_TABLE_SHAPE, _HIGHEST_IN_TABLE = (48, 1024), 12.0


def fit_beam_model(
    measured: np.ndarray, paths: np.ndarray, levels: list[float], kvp: float | None
) -> tuple[BeamModel, float]:
    """Fit line integrals ``measured[ray]``, given ``paths[material, ray]`` and rough ``levels``.

    The unknowns are a copper filter's thickness, the scatter, the offset, and each material's level
    and photoelectric share (Alvarez and Macovski, 1976). Also returns the median residual.
    """
    from scipy.optimize import least_squares  # slow to import, and most scans hold no metal

    total = paths.sum(0)
    chosen = np.concatenate([_draw(total > 0, _SAMPLE_RAYS), _draw(total == 0, _AIR_RAYS)])
    measured, paths = measured[chosen].astype(float), paths[:, chosen].astype(float)
    kvp = kvp or _ASSUMED_KVP
    kev, unfiltered = tube_spectrum(kvp, bins=_BINS)
    copper, pivot_kev = attenuation_per_mm("copper", kev), 0.45 * kvp
    compton = attenuation_per_mm("plastic", kev) / attenuation_per_mm("plastic", pivot_kev)
    usual_log_filter = np.log(0.5 * (kvp / 260) ** 2)
    peak = np.percentile(measured, 99.5)
    typical_path = float(np.average(paths[0], weights=paths[0] + 1e-12))

    def model(unknowns: np.ndarray) -> BeamModel:
        log_filter, scatter, offset, *materials = unknowns
        spectrum = unfiltered * np.exp(-copper * np.exp(log_filter))
        spectrum /= spectrum.sum()
        level, photoelectric = np.reshape(materials, (-1, 2)).T[:, :, None]
        shape = (1 - photoelectric) * compton + photoelectric * (pivot_kev / kev) ** 3
        attenuation = np.array(levels)[:, None] * level * shape
        scatter *= np.exp(-peak)  # it is fitted as a share of the signal behind the thickest path
        return BeamModel(kev, spectrum, attenuation, scatter, offset, typical_path, paths.max(1))

    # Few photons pass the thickest paths, so those rays are the noisiest.
    weights = 1 / (0.004 * peak + 0.004 * np.exp(np.minimum(measured, peak) / 2))

    def residuals(unknowns: np.ndarray) -> np.ndarray:
        priors = [0.5 * (unknowns[0] - usual_log_filter), 10 * unknowns[1]]
        return np.append((model(unknowns).line_integrals(paths) - measured) * weights, priors)

    start = [usual_log_filter, 0.02, 0, *[0.9, 0.2] * len(levels)]
    low = [usual_log_filter - 4, 0, -0.1, *[0.05, 0] * len(levels)]
    high = [usual_log_filter + 3, 0.8, 0.1, *[4, 0.95] * len(levels)]
    if is_holder(levels[0], levels[-1]):  # too faint to show its hardening: take it for plastic
        start[-1], high[-1] = 0, 1e-3
    best = least_squares(
        residuals, start, bounds=(low, high), loss="soft_l1", x_scale="jac", ftol=1e-5, max_nfev=40
    )
    fitted = model(best.x)
    return fitted, float(np.median(np.abs(fitted.line_integrals(paths) - measured)))


def _draw(mask: np.ndarray, most: int) -> np.ndarray:
    """Up to ``most`` of the indices at which ``mask`` is true, the same ones on every run."""
    indices = np.flatnonzero(mask)
    return (
        indices if len(indices) <= most else np.random.default_rng(0).choice(indices, most, False)
    )


@dataclass(frozen=True)
class Linearisation:
    """Turns measured line integrals into those at the model's reference energy."""

    model: BeamModel
    gain: float = 1.0  # takes line integrals in an arbitrary unit to those that the model describes

    @property
    def levels(self) -> list[float]:
        """Each material's value in the corrected volume."""
        return [level / self.gain for level in self.model.levels]

    def __call__(self, measured: np.ndarray, second_paths: np.ndarray | None = None) -> np.ndarray:
        """Invert each ray's curve, given its path through the second material if there is one."""
        gain, result = np.float32(self.gain), np.empty(measured.shape, np.float32)
        rows = np.zeros(1, np.float32)
        if second_paths is not None:
            rows = np.sqrt(np.maximum(second_paths, 0) / np.float32(self._longest_second)).ravel()
        _look_up(self._table, np.ravel(measured * gain), rows, result.reshape(-1))
        return result / gain

    @property
    def _longest_second(self) -> float:
        return 2 * float(self.model.longest_paths[-1]) + 1e-9

    @cached_property
    def _table(self) -> np.ndarray:
        """Linearised values by the square root of the second path, and by the measured value."""
        measured = np.linspace(0, _HIGHEST_IN_TABLE, _TABLE_SHAPE[1])
        main = np.linspace(0, 1, 300) ** 2 * 4 * self.model.longest_paths[0]
        table = []
        for second in np.linspace(0, 1, _TABLE_SHAPE[0]) ** 2 * self._longest_second:
            paths = np.stack([main, np.full_like(main, second)])[: len(self.levels)]
            curve, linear = self.model.line_integrals(paths), self.model.levels @ paths
            # Where scatter flattens the curve, its inverse would magnify noise without bound.
            slope = np.maximum(np.diff(curve) / np.diff(linear), 0.15)
            curve = curve[0] + np.append(0, np.cumsum(slope * np.diff(linear)))
            below, above = np.minimum(measured - curve[0], 0), np.maximum(measured - curve[-1], 0)
            table.append(np.interp(measured, curve, linear) + below / slope[0] + above / slope[-1])
        return np.array(table, np.float32)


@compiled
def _look_up(table: np.ndarray, values: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    """Interpolate bilinearly, with ``rows`` from 0 to 1, and extrapolate beyond the table.

    SciPy's ``map_coordinates`` does not extrapolate, and takes 6 times as long.
    """
    height, width = table.shape
    for index in range(len(values)):
        down = rows[index if len(rows) > 1 else 0] * (height - 1)
        across = values[index] * ((width - 1) / _HIGHEST_IN_TABLE)
        row, left = min(int(down), height - 2), min(max(int(across), 0), width - 2)
        down, across = down - row, across - left
        upper = table[row, left] + across * (table[row, left + 1] - table[row, left])
        lower = table[row + 1, left] + across * (table[row + 1, left + 1] - table[row + 1, left])
        result[index] = upper + down * (lower - upper)
