"""Rebinning a scan's sinograms to parallel beam, on the polar grid of the field of view."""

import math

import numpy as np
import torch
from torch import Tensor

from ctfix.corrections.truncation.networks import FIELD_RADII, SINOGRAM_ANGLES
from ctfix.corrections.truncation.polar import centres, halve_angles
from ctfix.geometry import CircularGeometry

_FINE_ANGLES = 2 * SINOGRAM_ANGLES


class Rebinner:
    """Averages each ray into the nearest cells, so that fan, short and offset scans look alike."""

    def __init__(self, geometry: CircularGeometry, device: str) -> None:
        offsets_mm = np.linspace(-1, 1, 2 * FIELD_RADII + 1) * geometry.seen_radius_mm
        edges = geometry.column_at(offsets_mm)
        column = np.arange(geometry.columns)[:, None]
        overlap = np.minimum(column + 0.5, edges[1:]) - np.maximum(column - 0.5, edges[:-1])

        step = math.tau / _FINE_ANGLES
        apart = np.arange(_FINE_ANGLES)[:, None] * step - geometry.angles_rad
        apart = np.abs((apart + math.pi) % math.tau - math.pi)
        apart /= max(step, np.ptp(geometry.angles_rad) / max(1, geometry.views - 1))
        # Linear interpolation, plus a faint wide term that fills any gap in the views.
        view_weights = np.maximum(1 - apart, 0) + 1e-6 / (1 + apart) ** 4

        source = np.arange(_FINE_ANGLES)[:, None] + geometry.fan_angle_rad(centres(edges)) / step
        arrays = overlap.clip(0), view_weights, source % 1
        tensors = (torch.from_numpy(array).float().to(device) for array in arrays)
        self._overlap, self._view_weights, self._share = tensors
        self._before = torch.from_numpy(np.floor(source) % _FINE_ANGLES).long().to(device)
        self._totals = self._sums(torch.ones(geometry.views, 1, geometry.columns, device=device))

    def __call__(self, block: Tensor) -> Tensor:
        """Rebin ``[view, row, column]`` to ``[row, angle, radius]``."""
        return halve_angles(self._sums(block) / self._totals)

    def _sums(self, block: Tensor) -> Tensor:
        """Weighted sums by parallel angle and offset; the left half is added half a turn on."""
        by_source = torch.tensordot(self._view_weights, block @ self._overlap, 1).transpose(0, 1)
        before = self._before.expand_as(by_source)
        after = (before + 1) % _FINE_ANGLES
        parallel = torch.lerp(by_source.gather(1, before), by_source.gather(1, after), self._share)
        left, right = parallel.chunk(2, dim=2)
        return right + left.flip(2).roll(_FINE_ANGLES // 2, 1)
