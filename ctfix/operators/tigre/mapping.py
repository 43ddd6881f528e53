"""A geometry in TIGRE's terms.

TIGRE's volumes have y growing with the row, so ours go in and come out with their rows reversed.
Its z grows with the slice and the detector row alike, which is our z upside down.
"""

import math
from typing import Any

from ctfix.geometry import CircularGeometry, VolumeGrid


def tigre_fields(geometry: CircularGeometry, grid: VolumeGrid) -> dict[str, Any]:
    """``angles`` and the fields of a ``tigre.geometry()``. A fan must have one slice."""
    size, voxel_mm, parallel = int(grid.size), float(grid.voxel_mm), geometry.beam == "parallel"
    # TIGRE's rays end at the detector, so it stands as far behind the axis as the source in front.
    to_axis_mm = 2.0 * size * voxel_mm if parallel else float(geometry.source_to_axis_mm)
    column_mm = geometry.pitch_at_axis_mm * (1 if parallel else 2)
    aside_mm = ((geometry.columns - 1) / 2 - geometry.axis_column) * column_mm
    slice_mm, row_mm, volume_down_mm, detector_down_mm = voxel_mm, voxel_mm, 0.0, 0.0
    if geometry.beam == "cone":
        slice_mm, row_mm = grid.slice_mm, 2 * geometry.row_mm / geometry.magnification
        volume_down_mm = ((grid.slices - 1) / 2 - grid.top_mm / slice_mm) * slice_mm
        detector_down_mm = ((geometry.rows - 1) / 2 - geometry.centre_row) * row_mm
    return {
        "angles": (geometry.angles_rad % math.tau - math.pi / 2).tolist(),
        "mode": "parallel" if parallel else "cone",
        "DSO": to_axis_mm,
        "DSD": 2 * to_axis_mm,
        "nVoxel": [int(grid.slices), size, size],
        "dVoxel": [float(slice_mm), voxel_mm, voxel_mm],
        "offOrigin": [float(volume_down_mm), 0.0, 0.0],
        "nDetector": [int(geometry.rows), int(geometry.columns)],
        "dDetector": [float(row_mm), float(column_mm)],
        # TIGRE's parallel projector tilts the rays of an offset detector, but not for COR.
        "offDetector": [float(detector_down_mm), 0.0 if parallel else float(aside_mm)],
        "COR": float(aside_mm) if parallel else 0.0,
    }
