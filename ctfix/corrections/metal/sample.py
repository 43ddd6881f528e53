"""A few slices of a scene as a small 2-D scan, on which whole-scan decisions are made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.corrections.metal.scene import Scene
from ctfix.data import Projections
from ctfix.geometry import CircularGeometry
from ctfix.recon.projection import project

_LARGEST_SIZE, _MOST_VIEWS = 640, 480


@dataclass(frozen=True)
class Sample:
    rays: np.ndarray
    geometry: CircularGeometry

    @classmethod
    def of(cls, scene: Scene, slices: Sequence[int]) -> Self:
        """A cone beam's rows are taken as fans, which holds well enough near its middle."""
        stride = math.ceil(scene.geometry.views / _MOST_VIEWS)
        whole = replace(scene.geometry, angles_rad=scene.geometry.angles_rad[::stride])
        if scene.is_virtual:
            images = np.concatenate([scene.raw[index : index + 1] for index in slices])
            few = replace(whole, rows=len(slices), slices=len(slices))
            rays = project(images, few, Backend())[:]
        else:
            rows = [sum(whole.rows_needed(index, index + 1)) // 2 for index in slices]
            rays = np.concatenate([scene.rays[:, row : row + 1][::stride] for row in rows], 1)
        width = 2 * whole.seen_radius_mm / whole.voxel_mm  # beyond the grid, if rays were continued
        voxel_mm = whole.voxel_mm * math.ceil(round(width) / _LARGEST_SIZE)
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
            voxel_mm=voxel_mm,
        )
        return cls(rays.reshape(*rays.shape[:2], columns, merged).mean(3), geometry)

    def fbp(self, rays: np.ndarray) -> np.ndarray:
        return reconstruct(Projections(rays, self.geometry, "shepp-logan"), Backend()).data[:]

    def project(self, images: np.ndarray) -> np.ndarray:
        return project(images.astype(np.float32), self.geometry, Backend())[:]
