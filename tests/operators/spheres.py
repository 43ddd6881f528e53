"""Spheres, whose projections are known exactly."""

from dataclasses import replace

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.geometry import CircularGeometry
from ctfix.operators import Projector

BODY = 0.02
# x, y, z, radius in mm, and added attenuation. No mirror or turn maps them onto themselves.
SPHERES = [(0.4, -0.6, 0.0, 12.0, BODY), (6.0, 3.0, 0.0, 2.0, 0.04), (-4.0, 5.0, 3.0, 2.0, 0.04)]


def scan(beam="cone", degrees=range(0, 360, 2), **changes):
    """A small scanner whose field, 32 mm across, holds the spheres."""
    settings = {
        "columns": 65,
        "rows": 34 if beam == "cone" else 3,
        "column_mm": 0.5 if beam == "parallel" else 1.0,
        "source_to_axis_mm": 120.0,
        "source_to_detector_mm": 240.0,
    }
    return CircularGeometry.create(beam, angles_rad=np.radians(degrees), **settings | changes)


def projector(*arguments, size=None, voxel_mm=None, **changes):
    geometry = scan(*arguments, **changes)
    return Projector(geometry, geometry.default_grid(size, voxel_mm))


def on(A, engine="cpu", **settings):
    return replace(A, backend=Backend(engine=engine, **settings))


def with_field(A, radius_mm):
    return replace(A, grid=replace(A.grid, field_radius_mm=radius_mm))


def seen(A):
    """Whether each voxel is in the field and projects onto the rows from the source's nearest."""
    geometry, radius, z = A.geometry, A.grid.voxel_radius_mm(), A.grid.slice_z_mm()[:, None, None]
    inside = np.broadcast_to(radius <= A.grid.field_radius_mm, A.grid.shape)
    if geometry.beam != "cone":
        return inside
    height = z * geometry.source_to_detector_mm / (geometry.source_to_axis_mm - radius)
    row = geometry.centre_row - height / geometry.row_mm
    return inside & np.where(z > 0, row >= -0.5, row <= geometry.rows - 0.5)


def chord(radius, miss_squared):
    return 2 * np.sqrt(np.maximum(radius**2 - miss_squared, 0))


def exact_projections(geometry, spheres=SPHERES, integral=chord):
    angle, row, column = np.ix_(geometry.angles_rad, range(geometry.rows), range(geometry.columns))
    across = (column - geometry.axis_column) * geometry.pitch_at_axis_mm
    height = (geometry.centre_row - row) * geometry.row_mm / geometry.magnification
    climb = height / geometry.source_to_axis_mm * (geometry.beam == "cone")
    ray = across / geometry.source_to_axis_mm, 1, climb
    total = np.zeros(geometry.projection_shape)
    for x, y, z, radius, value in spheres:
        turned = complex(x, y) * np.exp(-1j * angle)
        offset = turned.real - across, turned.imag, z - height
        ahead = sum(o * r for o, r in zip(offset, ray, strict=True))
        miss = sum(o * o for o in offset) - ahead**2 / sum(r * r for r in ray)
        total += value * integral(radius, miss)
    return total.astype(np.float32)


def positions(grid):
    """x, y and z of every voxel, in the last axis."""
    offset = (np.arange(grid.size) - (grid.size - 1) / 2) * grid.voxel_mm
    z, y, x = np.meshgrid(grid.slice_z_mm(), -offset, offset, indexing="ij")
    return np.stack([x, y, z], -1)


def depths(grid, spheres=SPHERES):
    """Per sphere, how far inside it each voxel is."""
    return [s[3] - np.linalg.norm(positions(grid) - s[:3], axis=-1) for s in spheres]
