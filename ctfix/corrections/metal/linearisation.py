"""Beam-hardening correction: inverting a fitted `BeamModel` for each ray, through a table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.physics.polychromatic import BeamModel

_TABLE_SHAPE, _HIGHEST_IN_TABLE = (48, 1024), 12.0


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
            rows = np.sqrt(np.maximum(second_paths, 0) / np.float32(self._second_range)).ravel()
        _look_up(self._table, np.ravel(measured * gain), rows, result.reshape(-1))
        return result / gain

    @property
    def _second_range(self) -> float:
        """The longest path through the second material that the table holds."""
        return 2 * float(self.model.longest_paths[-1]) + 1e-9

    @cached_property
    def _table(self) -> np.ndarray:
        """Linearised values, indexed by the second path's square root and the measured value."""
        measured = np.linspace(0, _HIGHEST_IN_TABLE, _TABLE_SHAPE[1])
        main = np.linspace(0, 1, 300) ** 2 * 4 * self.model.longest_paths[0]
        table = []
        for second in np.linspace(0, 1, _TABLE_SHAPE[0]) ** 2 * self._second_range:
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
