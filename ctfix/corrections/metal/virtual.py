"""A virtual scanner, which gives a stack the sinograms that the metal methods need."""

import math

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector

_PITCH = 0.7  # finer than a voxel, so that projecting and reconstructing blurs less


def virtual_projector(
    size: int, slices: int = 1, backend: Backend | None = None
) -> CircularProjector:
    """A parallel half turn that sees the circle inscribed in a square slice of unit voxels."""
    views = max(32, size)
    geometry = CircularGeometry.create(
        "parallel",
        angles_rad=(np.arange(views) + 0.5) * math.pi / views,
        rows=slices,
        columns=2 * math.ceil((size / 2 + 2) / _PITCH),
        column_mm=_PITCH,
    )
    return Projector(geometry, geometry.default_grid(size, 1.0), backend or Backend())
