"""What is known of the scans that a metal model is trained for, and the beams drawn from that."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch

from ctfix.compute.gpu import small_tensor
from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector
from ctfix.physics.beam import PolychromaticBeam
from ctfix.physics.spectrum import attenuation_per_mm


@dataclass(frozen=True)
class ScanSetup:
    """A lab's voltage, metals and scanner. What is None is drawn at random."""

    kvp: float | None = None
    metals: tuple[str, ...] | None = None
    projector: CircularProjector | None = None

    def identity(self) -> tuple[object, ...]:
        """The values that checkpoints store a digest of. Reordering them would disown those."""
        if self.projector is None:
            return self.kvp, self.metals, None
        (*rays, padding), grid = astuple(self.projector.geometry), self.projector.grid
        beam, rows, columns, angles, *distances = rays
        voxels = grid.size, grid.voxel_mm, grid.slices, grid.slice_mm, grid.top_mm
        scanner = beam, angles, rows, columns, *distances, *voxels, grid.field_radius_mm, padding
        return self.kvp, self.metals, scanner

    def scaled_projector(self, size: int, voxel_mm: float = 0.0) -> CircularProjector | None:
        """The scanner's central fan for another grid, with as many rays and views per voxel."""
        if self.projector is None:
            return None
        own, grid = self.projector.geometry, self.projector.grid
        voxel_mm = voxel_mm or grid.voxel_mm
        size_ratio, voxel_ratio = size / grid.size, voxel_mm / grid.voxel_mm
        views = max(32, round(own.views * size_ratio))
        geometry = CircularGeometry.create(
            "parallel" if own.beam == "parallel" else "fan",
            angles_rad=np.arange(views) * np.diff(own.angles_rad).mean() * own.views / views,
            columns=round(own.columns * size_ratio),
            column_mm=own.column_mm * voxel_ratio,
            source_to_axis_mm=own.source_to_axis_mm * size_ratio * voxel_ratio,
            source_to_detector_mm=own.source_to_detector_mm * size_ratio * voxel_ratio,
        )
        return Projector(geometry, geometry.default_grid(size, voxel_mm))


def batch_beam(
    spectra: Sequence[tuple[np.ndarray, np.ndarray]],
    materials: Sequence[Sequence[str]],
    device: torch.device,
) -> PolychromaticBeam:
    """Make a batch's beam from each sample's `tube_spectrum` and the names of its materials."""
    kev, shares = np.swapaxes(spectra, 0, 1)
    attenuation = [
        [attenuation_per_mm(name, bins) for name in names]
        for bins, names in zip(kev, materials, strict=True)
    ]
    return PolychromaticBeam(*(small_tensor(np.array(x), device) for x in (shares, attenuation)))
