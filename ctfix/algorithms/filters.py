"""The weighting and ramp filtering that precede backprojection, for NumPy and PyTorch alike."""

import math
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy.fft

from ctfix.algorithms.redundancy import Place, redundancy_weights
from ctfix.compute.arrays import to_device, write, writing
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Array, Blocks, Store, read_in_place
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads
from ctfix.data import FilterName
from ctfix.geometry import CircularGeometry, VolumeGrid

if TYPE_CHECKING:
    import torch

CPU_SAMPLES = 1 << 17  # filtered at once; with their spectra they fit a core's cache
GPU_SAMPLES, GPU_SAMPLE_BYTES = 1 << 25, 48  # at most; bytes with the spectrum and cuFFT's own


@dataclass(frozen=True)
class RowFilter:
    """Weights each ray for redundancy and obliquity, and convolves each row with the ramp."""

    geometry: CircularGeometry  # of the filtered rows
    redundancy: Array  # [view, column]
    cosines: Array  # [row, column]
    response: Array
    length: int  # of the Fourier transform
    fft: ModuleType

    @classmethod
    def create(
        cls,
        geometry: CircularGeometry,
        grid: VolumeGrid,
        name: FilterName,
        device: "torch.device | str | None" = None,
    ) -> Self:
        """A filter for NumPy arrays, or for tensors on ``device``.

        The filtered rows span what the grid projects onto, be that less or more than the detector.
        """
        place: Place = partial(np.asarray, dtype=np.float32)
        fft: ModuleType = scipy.fft
        if device is not None:
            from torch import fft

            from ctfix.compute.gpu import small_tensor

            place = partial(small_tensor, device=device)
        radius_mm = geometry.field_of_view(grid).radius_mm
        left, right = geometry.column_at(np.array([-radius_mm, radius_mm]))
        first, stop = math.floor(left), math.floor(right) + 2
        length = _fast_length(geometry.columns + stop - first - 1)
        lags = np.arange(length)
        lags[stop - first :] -= length
        kernel = impulse_response(name, lags + first) / geometry.pitch_at_axis_mm
        weights = redundancy_weights(geometry, place), place(geometry.ray_cosines())
        filtered = geometry.widened(-first, stop - geometry.columns)
        return cls(filtered, *weights, fft.rfft(place(kernel)), length, fft)

    def __call__(
        self, block: Array, views: slice = slice(None), rows: slice = slice(None)
    ) -> Array:
        """Filter a block ``[view, row, column]`` that holds those views and rows of the scan."""
        weighted = block * self.redundancy[views, None]
        weighted *= self.cosines[rows]
        spectrum = self.fft.rfft(weighted, self.length)
        spectrum *= self.response
        return self.fft.irfft(spectrum, self.length)[..., : self.geometry.columns]

    def fill(self, scan: Blocks, backend: Backend, rows: slice, store: Store, at: slice) -> None:
        """Filter ``rows`` of the scan into ``store[:, at]``, in pieces to suit the device."""
        row_samples = (rows.stop - rows.start) * self.length
        if not isinstance(self.response, np.ndarray):
            block = read_in_place(scan, np.s_[:, rows])
            samples = min(GPU_SAMPLES, backend.room("cuda") // GPU_SAMPLE_BYTES)
            for views in split(len(block), samples // row_samples):
                write(store, (views, at), self(to_device(block[views], "cuda"), views, rows))
            return
        block, own_rows = scan[:, rows], replace(self, cosines=self.cosines[rows])
        with writing(store, np.s_[:, at]) as out:

            def filter_views(views: slice) -> None:
                for few in split(block.shape[1], CPU_SAMPLES // self.length):
                    out[views, few] = own_rows(block[views, few], views, few)

            in_threads(filter_views, split(len(block), CPU_SAMPLES // row_samples))


def impulse_response(name: FilterName, lags: np.ndarray) -> np.ndarray:
    """The filter's kernel at those pixel offsets. Sampled in frequency, it would bias values."""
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


def _fast_length(least: int) -> int:
    """A fast FFT length. There are fewer than SciPy offers, since a GPU plans each one anew."""
    return min(odd << max(1, math.ceil(math.log2(least / odd))) for odd in (1, 3, 5, 9, 27))
