"""Simulated scans for the quality benchmarks."""

import math
import tempfile
from pathlib import Path

import h5py
import numpy as np

import ctfix
from ctfix.compute.backend import Backend
from ctfix.data import Volume
from ctfix.geometry import CircularGeometry
from ctfix.simulate.scan import TRUTH, write_scan


def circle(beam, columns, views, pixel_mm, to_axis_mm=300.0, magnification=2.0, **more):
    return CircularGeometry.create(
        beam,
        angles_rad=np.arange(views) * math.tau / views,
        columns=columns,
        column_mm=pixel_mm,
        source_to_axis_mm=to_axis_mm,
        source_to_detector_mm=to_axis_mm * magnification,
        **more,
    )


def scan_of(specimen, geometry, exposure):
    """The scan as ctfix reads it, and its truth."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scan.h5"
        write_scan(path, specimen, geometry, exposure, Backend())
        with h5py.File(path) as file:
            truth = Volume(file[TRUTH][()], unit="1/mm")
        return ctfix.open_scan(path, rings=False).subject, truth
