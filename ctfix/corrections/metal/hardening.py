"""A polychromatic model fitted to the scan itself, and the linearisation that undoes it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import least_squares

from ctfix.compute.jit import compiled
from ctfix.corrections.metal.segment import is_holder
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum

ASSUMED_KVP = 160.0  # the curve's shape can be fitted at any voltage; only its energy is lost
_BINS, _FITTED_RAYS = 16, 8000
_HIGHEST_RAY, _TABLE_SHAPE = 12.0, (48, 1024)


@dataclass(frozen=True)
class Hardening:
    """A spectrum, each material's attenuation in its bins, and what else reaches the detector."""

    kev: np.ndarray
    shares: np.ndarray
    attenuation: np.ndarray  # [material, bin]
    scatter: float
    offset: float
    typical_path: float  # through the main material
    longest_paths: np.ndarray
    misfit: float = 0.0  # the median residual

    @classmethod
    def fit(
        cls, rays: np.ndarray, paths: np.ndarray, levels: list[float], kvp: float | None
    ) -> "Hardening":
        """Fit to ``rays[n]``, given ``paths[material, n]`` and the materials' rough values."""
        crossed = np.flatnonzero(paths.sum(0) > 0)
        chosen = np.concatenate(
            [_some(crossed, _FITTED_RAYS), _some(np.flatnonzero(paths.sum(0) == 0), 500)]
        )
        rays, paths = rays[chosen].astype(float), paths[:, chosen].astype(float)
        kvp = kvp or ASSUMED_KVP
        kev, unfiltered = tube_spectrum(kvp, bins=_BINS)
        copper, pivot = attenuation_per_mm("copper", kev), 0.45 * kvp
        scattering = attenuation_per_mm("plastic", kev) / attenuation_per_mm("plastic", pivot)
        usual_filter = np.log(0.5 * (kvp / 260) ** 2)
        peak = np.percentile(rays, 99.5)
        typical = float(np.average(paths[0], weights=paths[0] + 1e-12))

        def model(free: np.ndarray) -> "Hardening":
            log_filter, scatter, offset, *materials = free
            shares = unfiltered * np.exp(-copper * np.exp(log_filter))
            level, photoelectric = np.reshape(materials, (-1, 2)).T[:, :, None]
            shape = (1 - photoelectric) * scattering + photoelectric * (pivot / kev) ** 3
            attenuation = np.array(levels)[:, None] * level * shape
            scatter *= np.exp(-peak)
            return cls(
                kev, shares / shares.sum(), attenuation, scatter, offset, typical, paths.max(1)
            )

        # Few photons pass the thickest rays, which are the noisiest.
        trust = 1 / (0.004 * peak + 0.004 * np.exp(np.minimum(rays, peak) / 2))

        def residuals(free: np.ndarray) -> np.ndarray:
            priors = [0.5 * (free[0] - usual_filter), 10 * free[1]]
            return np.concatenate([(model(free).rays(paths) - rays) * trust, priors])

        start = [usual_filter, 0.02, 0, *[0.9, 0.2] * len(levels)]
        low = [usual_filter - 4, 0, -0.1, *[0.05, 0] * len(levels)]
        high = [usual_filter + 3, 0.8, 0.1, *[4, 0.95] * len(levels)]
        if is_holder(levels[0], levels[-1]):  # too faint to show its hardening: take it for plastic
            start[-1], high[-1] = 0, 1e-3
        best = least_squares(
            residuals,
            start,
            bounds=(low, high),
            loss="soft_l1",
            x_scale="jac",
            ftol=1e-5,
            max_nfev=40,
        )
        fitted = model(best.x)
        misfit = np.median(np.abs(fitted.rays(paths) - rays))
        return replace(fitted, misfit=float(misfit))

    def rays(self, paths: np.ndarray) -> np.ndarray:
        """The line integrals measured behind ``paths[material, ...]``."""
        primary = np.exp(-np.tensordot(paths, self.attenuation, (0, 0))) @ self.shares
        return self.offset - np.log((primary + self.scatter + 1e-30) / (1 + self.scatter))

    @cached_property
    def reference_kev(self) -> float:
        """The energy at which the main material attenuates as it does over a typical path."""
        return float(np.interp(-self._chord(self.typical_path), -self.attenuation[0], self.kev))

    @cached_property
    def levels(self) -> list[float]:
        """Each material's attenuation at the reference energy."""
        return [float(np.interp(self.reference_kev, self.kev, row)) for row in self.attenuation]

    @property
    def strengths(self) -> list[float]:
        """Per material, how much less its longest path attenuates per length than a short one."""
        return [
            float(1 - self._chord(path, index) / self._chord(path / 20, index))
            for index, path in enumerate(np.maximum(self.longest_paths, 1e-9))
        ]

    def linearise(self, rays: np.ndarray, second_paths: np.ndarray | None = None) -> np.ndarray:
        """The rays at the reference energy. Whatever they show, a pore included, is kept."""
        result = np.empty(rays.shape, np.float32)
        position = np.zeros(1, np.float32)
        if second_paths is not None:
            position = np.sqrt(np.maximum(second_paths, 0) / np.float32(self._second_reach)).ravel()
        _look_up(self._table, np.ravel(rays), position, result.reshape(-1))
        return result

    def _chord(self, path: float, material: int = 0) -> float:
        paths = np.zeros(len(self.attenuation))
        paths[material] = path
        return float(self.rays(paths) - self.offset) / path

    @property
    def _second_reach(self) -> float:
        return 2 * float(self.longest_paths[-1]) + 1e-9

    @cached_property
    def _table(self) -> np.ndarray:
        """Linearised values by the second material's path (as a root) and the measured value."""
        measured = np.linspace(0, _HIGHEST_RAY, _TABLE_SHAPE[1])
        main = np.linspace(0, 1, 300) ** 2 * 4 * self.longest_paths[0]
        table = []
        for second in np.linspace(0, 1, _TABLE_SHAPE[0]) ** 2 * self._second_reach:
            paths = np.stack([main, np.full_like(main, second)])[: len(self.levels)]
            curve, linear = self.rays(paths), self.levels @ paths
            # Where scatter flattens the curve, its inverse would magnify noise without bound.
            slope = np.maximum(np.diff(curve) / np.diff(linear), 0.15)
            curve = curve[0] + np.concatenate([[0], np.cumsum(slope * np.diff(linear))])
            below, above = np.minimum(measured - curve[0], 0), np.maximum(measured - curve[-1], 0)
            table.append(np.interp(measured, curve, linear) + below / slope[0] + above / slope[-1])
        return np.array(table, np.float32)


def _some(indices: np.ndarray, most: int) -> np.ndarray:
    return (
        indices if len(indices) <= most else np.random.default_rng(0).choice(indices, most, False)
    )


@compiled
def _look_up(table: np.ndarray, rays: np.ndarray, position: np.ndarray, result: np.ndarray) -> None:
    """Bilinear interpolation that carries on straight beyond the table."""
    rows, columns = table.shape
    for index in range(len(rays)):
        down = position[index if len(position) > 1 else 0] * (rows - 1)
        across = rays[index] * ((columns - 1) / _HIGHEST_RAY)
        row, column = min(int(down), rows - 2), min(max(int(across), 0), columns - 2)
        down, across = down - row, across - column
        upper = table[row, column] + across * (table[row, column + 1] - table[row, column])
        lower = table[row + 1, column] + across * (
            table[row + 1, column + 1] - table[row + 1, column]
        )
        result[index] = upper + down * (lower - upper)
