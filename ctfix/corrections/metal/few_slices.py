"""A few slices of a scene as a small 2-D scan, on which decisions for the whole are made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctfix.algorithms.fdk import fdk
from ctfix.corrections.metal.scene import Scene
from ctfix.geometry import CircularGeometry
from ctfix.geometry.scan import binned_position
from ctfix.margins import bin_columns
from ctfix.operators import CircularProjector, Projector

_LARGEST_SIZE, _MOST_VIEWS = 640, 480


@dataclass(frozen=True)
class FewSlices:
    sinograms: np.ndarray  # [view, slice, column]
    projector: CircularProjector

    @classmethod
    def of(cls, scene: Scene, slices: Sequence[int]) -> Self:
        """Thin out the views and bin the columns. A cone beam's rows are taken as fans."""
        views = np.s_[:: math.ceil(scene.geometry.views / _MOST_VIEWS)]
        whole, grid = scene.geometry.take_views(views), scene.grid
        if scene.is_stack:
            images = np.stack([scene.read_slice(index) for index in slices])
            sinograms = Projector(whole, grid).for_batch(len(slices)).forward(images)[:]
        else:
            rows = (whole.row_through(grid, index) for index in slices)
            sinograms = np.concatenate([scene.sinograms[:, at : at + 1][views] for at in rows], 1)
        width = 2 * whole.seen_radius_mm / grid.voxel_mm  # wider than the grid, after extrapolation
        voxel_mm = grid.voxel_mm * math.ceil(round(width) / _LARGEST_SIZE)
        binning = max(1, int(voxel_mm / whole.pitch_at_axis_mm + 0.01))
        geometry = CircularGeometry.create(
            "parallel" if whole.beam == "parallel" else "fan",
            angles_rad=whole.angles_rad,
            rows=len(slices),
            columns=whole.columns // binning,
            column_mm=whole.column_mm * binning,
            axis_column=binned_position(whole.axis_column, binning),
            source_to_axis_mm=whole.source_to_axis_mm,
            source_to_detector_mm=whole.source_to_detector_mm,
        )
        A = Projector(geometry, geometry.default_grid(voxel_mm=voxel_mm))
        return cls(bin_columns(sinograms, binning), A)

    def reconstruct(self, sinograms: np.ndarray) -> np.ndarray:
        return fdk(self.projector, sinograms, "shepp-logan")[:]

    def project(self, images: np.ndarray) -> np.ndarray:
        return self.projector.forward(images.astype(np.float32))[:]
