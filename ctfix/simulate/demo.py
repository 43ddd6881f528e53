"""The two scans that ``ctfix demo`` corrects."""

import math
from pathlib import Path

import numpy as np

from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector


def write_demo_scans(folder: Path) -> dict[str, Path]:
    """An animal that overflows a micro-CT's field, and an iron gear with cracks and pores."""
    from ctfix.simulate.scan import Exposure, write_scan
    from ctfix.simulate.specimen import Specimen

    paths = {name: folder / f"{name}.h5" for name in ("truncation", "metal")}
    animal, soft = (
        Specimen.generated("animal", seed=7),
        Exposure(kvp=70, copper_mm=0.2, photons=2e6),
    )
    write_scan(paths["truncation"], animal, _fan(256, 0.16), soft, cut_share=0.5)
    gear, hard = Specimen.generated("gear", seed=6), Exposure(kvp=260, copper_mm=0.5)
    write_scan(paths["metal"], gear, _fan(384, 0.16), hard)
    return paths


def _fan(columns: int, pitch_mm: float) -> CircularProjector:
    geometry = CircularGeometry.create(
        "fan",
        angles_rad=np.arange(480) * math.tau / 480,
        rows=3,
        columns=columns,
        column_mm=pitch_mm,
        source_to_axis_mm=300,
        source_to_detector_mm=600,
    )
    return Projector(geometry, geometry.default_grid())
