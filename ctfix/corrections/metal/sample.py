"""A few slices of a scene as a small 2-D scan, on which whole-scan decisions are made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctfix.algorithms.fdk import fdk
from ctfix.corrections.metal.scene import Scene
from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector

_LARGEST_SIZE, _MOST_VIEWS = 640, 480


@dataclass(frozen=True)
class Sample:
    rays: np.ndarray
    projector: CircularProjector

    @classmethod
    def of(cls, scene: Scene, slices: Sequence[int]) -> Self:
        """A cone beam's rows are taken as fans, which holds well enough near its middle."""
        stride = math.ceil(scene.geometry.views / _MOST_VIEWS)
        whole = scene.geometry.take_views(np.s_[::stride])
        if scene.is_virtual:
            images = np.concatenate([scene.raw[index : index + 1] for index in slices])
            rays = Projector(whole, scene.grid).for_batch(len(slices)).forward(images)[:]
        else:
            rows = [sum(whole.rows_needed(scene.grid, index, index + 1)) // 2 for index in slices]
            rays = np.concatenate([scene.rays[:, row : row + 1][::stride] for row in rows], 1)
        width = (
            2 * whole.seen_radius_mm / scene.grid.voxel_mm
        )  # beyond the grid, if rays were continued
        voxel_mm = scene.grid.voxel_mm * math.ceil(round(width) / _LARGEST_SIZE)
        merged = max(1, int(voxel_mm / whole.pitch_at_axis_mm + 0.01))
        columns = whole.columns // merged
        rays = rays[:, :, : columns * merged]
        geometry = CircularGeometry.create(
            "parallel" if whole.beam == "parallel" else "fan",
            angles_rad=whole.angles_rad,
            rows=len(slices),
            columns=columns,
            column_mm=whole.column_mm * merged,
            axis_column=(whole.axis_column + 0.5) / merged - 0.5,
            source_to_axis_mm=whole.source_to_axis_mm,
            source_to_detector_mm=whole.source_to_detector_mm,
        )
        return cls(
            rays.reshape(*rays.shape[:2], columns, merged).mean(3),
            Projector(geometry, geometry.default_grid(voxel_mm=voxel_mm)),
        )

    def fbp(self, rays: np.ndarray) -> np.ndarray:
        return fdk(self.projector, rays, "shepp-logan")[:]

    def project(self, images: np.ndarray) -> np.ndarray:
        return self.projector.forward(images.astype(np.float32))[:]
