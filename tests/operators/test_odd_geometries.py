"""The CPU kernels against the plainest possible code, on seeded random geometries."""

import platform

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from ctfix.compute.spans import split
from ctfix.geometry import CircularGeometry
from ctfix.operators import Projector
from ctfix.operators.cpu import circular
from tests.operators.spheres import on, positions, projector, seen, with_field


def random_scan(rng):
    columns, rows = rng.integers(1, 40), rng.choice([1, 2, 17, 70])
    geometry = CircularGeometry.create(
        rng.choice(["parallel", "fan", "cone", "cone"]),
        angles_rad=rng.uniform(-7, 7, rng.integers(1, 20)),
        columns=columns,
        rows=rows,
        row_mm=rng.uniform(0.3, 2),
        axis_column=rng.uniform(0.3, 0.7) * (columns - 1),
        centre_row=rng.uniform(-0.1, 1.1) * (rows - 1),
        source_to_axis_mm=rng.uniform(60, 100),
        source_to_detector_mm=rng.uniform(100, 200),
    )
    grid = geometry.default_grid(rng.integers(1, 24), np.exp(rng.uniform(-1.5, 1)))
    return with_field(Projector(geometry, grid), grid.field_radius_mm * rng.uniform(0.5, 3))


@pytest.mark.parametrize("seed", range(60))
def test_backprojection_is_weighted_bilinear_sampling(seed):
    rng = np.random.default_rng(seed)
    A = random_scan(rng)
    geometry, grid = A.geometry, A.grid
    data = rng.random(geometry.projection_shape, np.float32)
    x, y, z = np.moveaxis(positions(grid), -1, 0)
    expected = np.zeros(grid.shape)
    for view, angle in zip(data, geometry.angles_rad, strict=True):
        turned = (x + 1j * y) * np.exp(-1j * angle)
        scale = 1 / (1 + turned.imag / geometry.source_to_axis_mm)
        column = geometry.axis_column + turned.real * scale / geometry.pitch_at_axis_mm
        height = z * geometry.magnification * (scale if geometry.beam == "cone" else 1)
        row = np.clip(geometry.centre_row - height / geometry.row_mm, 0, geometry.rows - 1)
        expected += scale**2 * map_coordinates(view, [row, column], order=1, mode="grid-constant")
    expected *= seen(A)
    found = A.backproject_fdk(data)
    assert np.abs(found - expected).max() < 3e-4 * geometry.views


@pytest.mark.parametrize("seed", range(60))
def test_projection_samples_each_plane_that_a_ray_crosses(seed):
    rng = np.random.default_rng(seed)
    A = random_scan(rng)
    geometry, grid = A.geometry, A.grid
    volume = rng.random(grid.shape, np.float32)
    angle, row, column, plane = np.ix_(
        geometry.angles_rad, *map(np.arange, (geometry.rows, geometry.columns, grid.size))
    )
    half, spread = (grid.size - 1) / 2, 1 / geometry.source_to_axis_mm
    across = (column - geometry.axis_column) * geometry.pitch_at_axis_mm
    start, ray = across * np.exp(1j * angle), (across * spread + 1j) * np.exp(1j * angle)
    major = np.where(abs(ray.real) > abs(ray.imag), 1, -1j)
    depth = ((plane - half) * grid.voxel_mm - (start * major).real) / (ray * major).real
    point = (start + depth * ray) / grid.voxel_mm
    height = (geometry.centre_row - row) * geometry.row_mm / geometry.magnification
    climb = height * spread * (geometry.beam == "cone")
    level = np.clip((grid.top_mm - height - climb * depth) / grid.slice_mm, 0, len(volume) - 1)
    index = np.broadcast_arrays(level, half - point.imag, half + point.real)
    length = grid.voxel_mm * np.hypot(abs(ray), climb) / abs((ray * major).real)
    expected = (length * map_coordinates(volume, index, order=1, mode="grid-constant")).sum(-1)
    found = A.forward(volume)
    assert np.abs(found - expected).max() < 3e-4 * grid.size * grid.voxel_mm


@pytest.mark.parametrize("beam", ["fan", "cone"])
@pytest.mark.parametrize("rows", [1, 20])
def test_skipping_empty_space_loses_no_voxel(beam, rows):
    """Projection is linear, and beside a volume of ones no space is empty."""
    A = projector(beam, range(0, 360, 7), rows=rows, size=150, voxel_mm=0.2)
    rng = np.random.default_rng(0)
    ones = np.ones(A.grid.shape, np.float32)
    specks = 100 * (rng.random(ones.shape) < 6 / ones.size) * ones
    specks[0, 0, 0] = specks[-1, 31, 32] = 100
    alone, together, background = (A.forward(v) for v in (specks, specks + ones, ones))
    assert alone.max() > 10
    np.testing.assert_allclose(alone, together - background, atol=2e-3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere the last digit may differ")
def test_a_cone_rounds_alike_in_blocks_of_any_size():
    """A network in bfloat16 would magnify the last digit."""
    A = projector("cone", range(0, 360, 10), rows=140, size=45, voxel_mm=0.5, centre_row=60.3)
    rays = np.random.default_rng(0).random(A.geometry.projection_shape, np.float32)
    whole = A.backproject_fdk(rays)
    in_slabs = np.empty_like(whole)
    for slab in split(A.grid.slices, 17):
        part, rows = A.restrict(slab)
        chunks = [(views, rays[views, rows]) for views in split(len(rays), 7)]
        circular.backproject_fdk(chunks, part.geometry, part.grid)(in_slabs, slab)
    np.testing.assert_array_equal(whole, in_slabs)
    np.testing.assert_array_equal(A.forward(whole), on(A, memory_bytes=1).forward(whole)[:])


@pytest.mark.parametrize("seed", range(60))
def test_both_adjoints_are_exact(seed):
    rng = np.random.default_rng(seed)
    A = random_scan(rng)
    x, y = (rng.random(shape, np.float32) for shape in (A.grid.shape, A.geometry.projection_shape))
    assert np.vdot(A.forward(x), y) == pytest.approx(np.vdot(x, A.adjoint(y)), rel=2e-5)
    spread = circular.backproject_fdk_adjoint(x, A.geometry, A.grid)
    assert np.vdot(spread, y) == pytest.approx(np.vdot(x, A.backproject_fdk(y)), rel=2e-5)
