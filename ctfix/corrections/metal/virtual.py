"""The scan that stands in for the one a reconstructed stack came from."""

import math

import numpy as np

from ctfix.geometry import CircularGeometry

_PITCH = 0.7  # finer than a voxel, so that the way back blurs less


def virtual_geometry(size: int, slices: int = 1) -> CircularGeometry:
    """A parallel half turn that sees the circle inscribed in a square slice of unit voxels."""
    views = max(32, size)
    return CircularGeometry.create(
        "parallel",
        angles_rad=(np.arange(views) + 0.5) * math.pi / views,
        rows=slices,
        columns=2 * math.ceil((size / 2 + 2) / _PITCH),
        column_mm=_PITCH,
        size=size,
        voxel_mm=1.0,
    )
