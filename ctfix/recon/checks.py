"""Whether an engine computes what the CPU engine does."""

from typing import get_args

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.data import Projections
from ctfix.geometry import Beam, Geometry
from ctfix.recon.fbp import reconstruct
from ctfix.recon.projection import project


def difference_from_cpu(engine: str) -> float:
    """The largest relative difference over small scans of each beam; NaN if any value is."""
    differences = []
    for geometry in map(_awkward_scan, get_args(Beam)):
        volume = _blob(geometry)
        reference, work = Workspace(), Workspace(engine=engine)
        scan = Projections(project(volume, geometry, reference), geometry)
        for found, expected in (
            (project(volume, geometry, work), scan.data),
            (reconstruct(scan, work).data, reconstruct(scan, reference).data),
        ):
            differences.append(np.linalg.norm(found[:] - expected[:]) / np.linalg.norm(expected[:]))
    return float(np.max(differences))


def round_trip_error() -> float:
    """How far the CPU engine's reconstruction of its own projections is from the volume."""
    geometry, work = _awkward_scan("cone"), Workspace()
    volume = _blob(geometry)
    found = reconstruct(Projections(project(volume, geometry, work), geometry), work).data[:]
    return float(np.linalg.norm(found - volume) / np.linalg.norm(volume))


def _awkward_scan(beam: Beam) -> Geometry:
    """Short, off centre and odd-sized, so that nothing cancels."""
    return Geometry.create(
        beam,
        angles_rad=np.radians(np.arange(10, 220, 3)),
        columns=51,
        rows=37 if beam == "cone" else 2,
        axis_column=26.3,
        centre_row=17.4 if beam == "cone" else None,
        source_to_axis_mm=150,
        source_to_detector_mm=250,
    )


def _blob(geometry: Geometry) -> np.ndarray:
    slices, size, _ = geometry.volume_shape
    z, y, x = np.ogrid[:slices, :size, :size]
    squares = (z - 0.45 * slices) ** 2 + (y - 0.4 * size) ** 2 + (x - 0.65 * size) ** 2
    return np.exp(-squares / 25).astype(np.float32)
