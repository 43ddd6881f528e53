"""The two scans that ``ctfix demo`` corrects."""

import math
from pathlib import Path

import numpy as np

from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector
from ctfix.simulate.scan import Exposure, write_scan
from ctfix.simulate.specimen import Specimen


def write_demo_scans(folder: Path) -> dict[str, Path]:
    """Simulate an animal that overflows a micro-CT's field, and an iron gear with flaws."""
    paths = {name: folder / f"{name}.h5" for name in ("truncation", "metal")}
    soft, hard = Exposure(kvp=70, copper_mm=0.2, photons=2e6), Exposure(kvp=260, copper_mm=0.5)
    write_scan(paths["truncation"], Specimen.generated("animal", 7), _fan(256), soft, overflow=0.5)
    write_scan(paths["metal"], Specimen.generated("gear", 6), _fan(384), hard)
    return paths


def _fan(columns: int) -> CircularProjector:
    geometry = CircularGeometry.create(
        "fan",
        angles_rad=np.arange(480) * math.tau / 480,
        rows=3,
        columns=columns,
        column_mm=0.16,
        source_to_axis_mm=300,
        source_to_detector_mm=600,
    )
    return Projector(geometry, geometry.default_grid())
