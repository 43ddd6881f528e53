"""Weighting and ramp filtering of detector rows, for NumPy and PyTorch alike."""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import numpy as np

from ctfix.data import Array, FilterName
from ctfix.geometry import Geometry
from ctfix.recon.rays import furthest_voxel_mm
from ctfix.recon.weights import Place, cosine_weights, ray_weights


@dataclass(frozen=True)
class RowFilter:
    """Turns line integrals into what is backprojected."""

    geometry: Geometry  # of the filtered rows
    ray_weights: Array  # [view, column]
    cosines: Array  # [row, column]
    response: Array
    length: int  # of the transform
    fft: ModuleType

    @classmethod
    def create(cls, geometry: Geometry, name: FilterName, place: Place, fft: ModuleType) -> Self:
        """The filtered rows span what the grid sees, be that less or more than the detector."""
        first, stop = _columns_seen(geometry)
        length = _fast_length(geometry.columns + stop - first - 1)
        lags = np.arange(length)
        lags[stop - first :] -= length
        kernel = impulse_response(name, lags + first) / geometry.pitch_at_axis_mm
        return cls(
            geometry.widened(-first, stop - geometry.columns),
            ray_weights(geometry, place),
            place(cosine_weights(geometry)),
            fft.rfft(place(kernel)),
            length,
            fft,
        )

    def take(self, views: slice = slice(None), rows: slice = slice(None)) -> Self:
        """The filter for part of the scan. Its geometry stays that of the whole."""
        return replace(self, ray_weights=self.ray_weights[views], cosines=self.cosines[rows])

    def __call__(self, block: Array) -> Array:
        """Filter ``[view, row, column]``."""
        weighted = block * self.ray_weights[:, None]
        weighted *= self.cosines
        spectrum = self.fft.rfft(weighted, self.length)
        spectrum *= self.response
        return self.fft.irfft(spectrum, self.length)[..., : self.geometry.columns]


def impulse_response(name: FilterName, lags: np.ndarray) -> np.ndarray:
    """The filter sampled in space: sampling it in frequency would shift every value."""
    match name:
        case "ramp":
            return _ramp(lags)
        case "shepp-logan":
            return 2 / (np.pi**2 * (1 - 4 * np.square(lags)))
        case "cosine":
            return (_ramp(lags - 0.5) + _ramp(lags + 0.5)) / 2
        case "hamming" | "hann":
            side = 0.23 if name == "hamming" else 0.25
            return (1 - 2 * side) * _ramp(lags) + side * (_ramp(lags - 1) + _ramp(lags + 1))
    raise ValueError(f"unknown filter {name!r}")


def _ramp(lags: np.ndarray) -> np.ndarray:
    return np.sinc(lags) / 2 - np.square(np.sinc(lags / 2)) / 4


def _columns_seen(geometry: Geometry) -> tuple[int, int]:
    """The range of columns that voxels of the field project onto."""
    radius_mm = furthest_voxel_mm(geometry)
    left, right = geometry.column_at(np.array([-radius_mm, radius_mm]))
    return math.floor(left), math.floor(right) + 2


def _fast_length(least: int) -> int:
    """Few lengths, all with small factors: a GPU needs a plan for each."""
    return min(odd << max(1, math.ceil(math.log2(least / odd))) for odd in (1, 3, 5, 9, 27))
