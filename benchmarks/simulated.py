"""Simulated scans for the quality benchmarks."""

import math
import tempfile
from pathlib import Path

import numpy as np

import ctfix
from ctfix.geometry import CircularGeometry
from ctfix.operators import Projector
from ctfix.simulate.scan import write_scan


def full_turn(beam, columns, views, pixel_mm, to_axis_mm=300.0, magnification=2.0, rows=1, **grid):
    """The projector of a circular scan; ``grid`` may give its ``size`` and ``voxel_mm``."""
    geometry = CircularGeometry.create(
        beam,
        angles_rad=np.arange(views) * math.tau / views,
        columns=columns,
        column_mm=pixel_mm,
        source_to_axis_mm=to_axis_mm,
        source_to_detector_mm=to_axis_mm * magnification,
        rows=rows,
    )
    return Projector(geometry, geometry.default_grid(**grid))


def scan_of(specimen, A, exposure):
    """Simulate a scan, and return its line integrals as ctfix reads them."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scan.h5"
        write_scan(path, specimen, A, exposure)
        return ctfix.open_scan(path, rings=False).subject
