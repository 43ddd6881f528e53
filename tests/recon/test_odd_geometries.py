"""The CPU kernels against the plainest possible code, on seeded random geometries."""

import platform
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from ctfix.blocks.spans import split
from ctfix.blocks.workspace import Workspace
from ctfix.geometry import Geometry
from ctfix.recon.cpu import operators
from ctfix.recon.projection import project
from tests.recon.spheres import positions, scan


def random_geometry(rng):
    columns, rows = rng.integers(1, 40), rng.choice([1, 2, 17, 70])
    geometry = Geometry.create(
        rng.choice(["parallel", "fan", "cone", "cone"]),
        angles_rad=rng.uniform(-7, 7, rng.integers(1, 20)),
        columns=columns,
        rows=rows,
        row_mm=rng.uniform(0.3, 2),
        axis_column=rng.uniform(0.3, 0.7) * (columns - 1),
        centre_row=rng.uniform(-0.1, 1.1) * (rows - 1),
        source_to_axis_mm=rng.uniform(60, 100),
        source_to_detector_mm=rng.uniform(100, 200),
        size=rng.integers(1, 24),
        voxel_mm=np.exp(rng.uniform(-1.5, 1)),
    )
    return replace(geometry, field_radius_mm=geometry.field_radius_mm * rng.uniform(0.5, 3))


@pytest.mark.parametrize("seed", range(60))
def test_backprojection_is_weighted_bilinear_sampling(seed):
    rng = np.random.default_rng(seed)
    geometry = random_geometry(rng)
    data = rng.random(geometry.projection_shape, np.float32)
    x, y, z = np.moveaxis(positions(geometry), -1, 0)
    expected = np.zeros(geometry.volume_shape)
    for view, angle in zip(data, geometry.angles_rad, strict=True):
        turned = (x + 1j * y) * np.exp(-1j * angle)
        scale = 1 / (1 + turned.imag / geometry.source_to_axis_mm)
        column = geometry.axis_column + turned.real * scale / geometry.pitch_at_axis_mm
        height = z * geometry.magnification * (scale if geometry.beam == "cone" else 1)
        row = np.clip(geometry.centre_row - height / geometry.row_mm, 0, geometry.rows - 1)
        expected += scale**2 * map_coordinates(view, [row, column], order=1, mode="grid-constant")
    expected *= geometry.voxel_radius_mm() <= geometry.seen_radii_mm()[:, None, None]
    found = np.full(geometry.volume_shape, np.nan, np.float32)
    operators.backproject([(slice(None), data)], geometry, found, slice(None))
    assert np.abs(found - expected).max() < 3e-4 * geometry.views


@pytest.mark.parametrize("seed", range(60))
def test_projection_samples_each_plane_that_a_ray_crosses(seed):
    rng = np.random.default_rng(seed)
    geometry = random_geometry(rng)
    volume = rng.random(geometry.volume_shape, np.float32)
    angle, row, column, plane = np.ix_(
        geometry.angles_rad, *map(np.arange, (geometry.rows, geometry.columns, geometry.size))
    )
    half, spread = (geometry.size - 1) / 2, 1 / geometry.source_to_axis_mm
    across = (column - geometry.axis_column) * geometry.pitch_at_axis_mm
    start, ray = across * np.exp(1j * angle), (across * spread + 1j) * np.exp(1j * angle)
    major = np.where(abs(ray.real) > abs(ray.imag), 1, -1j)
    depth = ((plane - half) * geometry.voxel_mm - (start * major).real) / (ray * major).real
    point = (start + depth * ray) / geometry.voxel_mm
    height = (geometry.centre_row - row) * geometry.row_mm / geometry.magnification
    climb = height * spread * (geometry.beam == "cone")
    level = np.clip(
        (geometry.top_mm - height - climb * depth) / geometry.slice_mm, 0, len(volume) - 1
    )
    index = np.broadcast_arrays(level, half - point.imag, half + point.real)
    length = geometry.voxel_mm * np.hypot(abs(ray), climb) / abs((ray * major).real)
    expected = (length * map_coordinates(volume, index, order=1, mode="grid-constant")).sum(-1)
    found = np.full(geometry.projection_shape, np.nan, np.float32)
    operators.project(volume, geometry, found)
    assert np.abs(found - expected).max() < 3e-4 * geometry.size * geometry.voxel_mm


@pytest.mark.parametrize("beam", ["fan", "cone"])
@pytest.mark.parametrize("rows", [1, 20])
def test_skipping_empty_space_loses_no_voxel(beam, rows):
    """Projection is linear, and beside a volume of ones no space is empty."""
    geometry = scan(beam, range(0, 360, 7), rows=rows, size=150, voxel_mm=0.2)
    rng = np.random.default_rng(0)
    ones = np.ones(geometry.volume_shape, np.float32)
    specks = 100 * (rng.random(ones.shape) < 6 / ones.size) * ones
    specks[0, 0, 0] = specks[-1, 31, 32] = 100
    alone, together, background = (
        project(v, geometry, Workspace())[:] for v in (specks, specks + ones, ones)
    )
    assert alone.max() > 10
    np.testing.assert_allclose(alone, together - background, atol=2e-3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere the last digit may differ")
def test_a_cone_rounds_alike_in_blocks_of_any_size():
    """A network in bfloat16 would magnify the last digit."""
    geometry = scan("cone", range(0, 360, 10), rows=140, size=45, voxel_mm=0.5, centre_row=60.3)
    rng, works = np.random.default_rng(0), (Workspace(), Workspace(memory_bytes=1))
    rays = rng.random(geometry.projection_shape, np.float32)
    whole, in_slabs = np.empty((2, *geometry.volume_shape), np.float32)
    operators.backproject([(slice(None), rays)], geometry, whole, slice(None))
    for slab in split(geometry.slices, 17):
        start, stop = geometry.rows_needed(slab.start, slab.stop)
        chunks = [(views, rays[views, start:stop]) for views in split(geometry.views, 7)]
        part = geometry.take_slices(slab.start, slab.stop).take_rows(start, stop)
        operators.backproject(chunks, part, in_slabs, slab)
    np.testing.assert_array_equal(whole, in_slabs)
    np.testing.assert_array_equal(*(project(whole, geometry, work)[:] for work in works))
