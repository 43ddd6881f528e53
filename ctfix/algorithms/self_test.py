"""Self-tests: whether an engine computes what the CPU does, and whether the CPU reconstructs."""

from dataclasses import replace
from typing import get_args

import numpy as np

from ctfix.algorithms.fdk import fdk
from ctfix.compute.backend import Backend, EngineName
from ctfix.geometry import Beam, CircularGeometry, VolumeGrid
from ctfix.operators import CircularProjector, Projector


def difference_from_cpu(engine: EngineName) -> float:
    """The largest relative difference over small scans of each beam; NaN if any value is."""
    differences = []
    for cpu in map(_awkward_scan, get_args(Beam)):
        other, volume = replace(cpu, backend=Backend(engine=engine)), _blob(cpu.grid)
        views = cpu.forward(volume)
        for found, expected in (
            (other.forward(volume), views),
            (other.adjoint(views), cpu.adjoint(views)),
            (fdk(other, views), fdk(cpu, views)),
        ):
            differences.append(np.linalg.norm(found[:] - expected[:]) / np.linalg.norm(expected[:]))
    return float(np.max(differences))


def round_trip_error() -> float:
    """The relative error of the CPU's reconstruction of its own projections."""
    A = _awkward_scan("cone")
    volume = _blob(A.grid)
    return float(np.linalg.norm(fdk(A, A.forward(volume))[:] - volume) / np.linalg.norm(volume))


def _awkward_scan(beam: Beam) -> CircularProjector:
    """A short scan, off centre and odd-sized, so that no error cancels by symmetry."""
    geometry = CircularGeometry.create(
        beam,
        angles_rad=np.radians(np.arange(10, 220, 3)),
        columns=51,
        rows=37 if beam == "cone" else 2,
        axis_column=26.3,
        centre_row=17.4 if beam == "cone" else None,
        source_to_axis_mm=150,
        source_to_detector_mm=250,
    )
    return Projector(geometry, geometry.default_grid())


def _blob(grid: VolumeGrid) -> np.ndarray:
    slices, size, _ = grid.shape
    z, y, x = np.ogrid[:slices, :size, :size]
    squares = (z - 0.45 * slices) ** 2 + (y - 0.4 * size) ** 2 + (x - 0.65 * size) ** 2
    return np.exp(-squares / 25).astype(np.float32)
