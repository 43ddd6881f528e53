"""Spheres, whose projections are known exactly."""

import numpy as np

from ctfix.geometry import Geometry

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
    return Geometry.create(beam, angles_rad=np.radians(degrees), **settings | changes)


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


def positions(geometry):
    """x, y and z of every voxel, in the last axis."""
    offset = (np.arange(geometry.size) - (geometry.size - 1) / 2) * geometry.voxel_mm
    z, y, x = np.meshgrid(geometry.slice_z_mm(), -offset, offset, indexing="ij")
    return np.stack([x, y, z], -1)


def depths(geometry, spheres=SPHERES):
    """Per sphere, how far inside it each voxel is."""
    return [s[3] - np.linalg.norm(positions(geometry) - s[:3], axis=-1) for s in spheres]
