"""Simulating a whole scan into a Data Exchange file, with its geometry and its ground truth."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.nn import functional

from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.geometry import VolumeGrid
from ctfix.operators import CircularProjector
from ctfix.physics.beam import PolychromaticBeam, detect_counts
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum
from ctfix.simulate.specimen import Specimen
from ctfix.simulate.truth import TRUTH

FORMAT_VERSION = 1
_REFERENCE_FRAMES = 100  # averaged into the flat field, and into the dark field
_READ_NOISE, _DARK_LEVEL = 3.0, 100.0  # in counts
_OVERSAMPLING = 2  # the specimen's grid is this much finer than the reconstruction's


@dataclass(frozen=True, kw_only=True)
class Exposure:
    kvp: float
    copper_mm: float  # the tube's filter
    photons: float = 5e4  # per pixel and view, in air
    bins: int = 30  # of energy
    seed: int = 0


def write_scan(
    path: Path, specimen: Specimen, A: CircularProjector, exposure: Exposure, overflow: float = 0.0
) -> None:
    """Scan a specimen that fills the field, with ``overflow`` of its width outside it."""
    kev, shares = tube_spectrum(exposure.kvp, exposure.copper_mm, bins=exposure.bins)
    per_mm = np.array([attenuation_per_mm(name, kev) for name in specimen.materials])
    is_used = specimen.layers.amax((0, 2, 3)).numpy() > 0
    is_used[0] = True  # even an empty specimen is scanned
    beam = PolychromaticBeam(*(torch.tensor(x[None]).float() for x in (shares, per_mm[is_used])))
    grid = specimen_grid(A.grid, overflow)
    with h5py.File(path, "w") as file:
        file.create_group("ctfix").attrs["format_version"] = FORMAT_VERSION
        file.create_group("ctfix/geometry").attrs.update(_profile_keys(A, exposure.kvp))
        truth = file.create_dataset(TRUTH, A.grid.shape, np.float32)
        truth.attrs.update({"units": "1/mm", "kev": kev @ shares})
        levels = [attenuation_per_mm(name, kev @ shares) for name in specimen.materials]
        _write_truth(truth, specimen.volume(np.array(levels), grid.slices, grid.size), A)
        paths = [
            replace(A, grid=grid).forward(specimen.volume(alone, grid.slices, grid.size))
            for alone in np.eye(len(levels))[is_used]
        ]
        _write_counts(file.create_group("exchange"), paths, beam, exposure, A.backend)
        file["exchange/theta"] = np.degrees(A.geometry.angles_rad)
        file["exchange/theta"].attrs["units"] = "degrees"


def specimen_grid(grid: VolumeGrid, overflow: float) -> VolumeGrid:
    """A finer grid as wide as the specimen, whose voxels nest in those of the reconstruction."""
    width = 2 * grid.field_radius_mm / grid.voxel_mm / (1 - overflow)
    voxels = grid.size + 2 * math.floor((width - grid.size) / 2)
    fine = grid.resized(_OVERSAMPLING * voxels, grid.voxel_mm / _OVERSAMPLING)
    return replace(fine, field_radius_mm=voxels * grid.voxel_mm / 2)


def _write_truth(truth: h5py.Dataset, fine: Blocks, A: CircularProjector) -> None:
    """Store the ``fine`` volume on the reconstruction's grid, 0 outside the field of view."""
    slices, _, size = fine.shape
    margin = (A.grid.size - size // _OVERSAMPLING) // 2
    field = A.geometry.field_of_view(A.grid)
    for span in A.backend.spans("Drawing", slices, 16 * size**2):
        image = functional.avg_pool2d(torch.from_numpy(fine[span]), _OVERSAMPLING)
        inside = field.mask(A.grid.take_slices(span.start, span.stop))
        truth[span] = functional.pad(image, (margin,) * 4).numpy() * inside


def _write_counts(
    group: h5py.Group,
    paths: list[Blocks],
    beam: PolychromaticBeam,
    exposure: Exposure,
    backend: Backend,
) -> None:
    """Store flat field, dark field and projections, from each material's path lengths."""
    views, rows, columns = paths[0].shape
    generator = torch.Generator().manual_seed(exposure.seed)

    def counts(transmission: torch.Tensor, frames: int = 1) -> np.ndarray:
        """Simulate the mean of that many frames."""
        noise = _READ_NOISE * math.sqrt(frames)
        total = detect_counts(transmission, frames * exposure.photons, noise, generator)
        return (total / frames + _DARK_LEVEL).numpy()

    group["data_white"] = counts(torch.ones(1, rows, columns), _REFERENCE_FRAMES)
    group["data_dark"] = counts(torch.zeros(1, rows, columns), _REFERENCE_FRAMES)
    data = group.create_dataset("data", (views, rows, columns), np.float32)
    for span in backend.steps("Exposing", views, max(1, (1 << 16) // (rows * columns))):
        lengths = torch.from_numpy(np.stack([material[span] for material in paths]))
        data[span] = counts(beam.transmission(lengths[None])[0])


def _profile_keys(A: CircularProjector, kvp: float) -> dict[str, Any]:
    geometry, names = A.geometry, ["beam", "axis_column", "centre_row"]
    if geometry.beam != "parallel":
        names += ["source_to_axis_mm", "source_to_detector_mm"]
    return {name: getattr(geometry, name) for name in names} | {
        "size": A.grid.size,
        "voxel_mm": A.grid.voxel_mm,
        "pixel_mm": (geometry.row_mm, geometry.column_mm),
        "axis_tilt_deg": 0.0,
        "detector": "flat",
        "values": "counts",
        "kvp": kvp,
    }
