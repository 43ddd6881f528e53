"""One suite for every engine, against exact projections of spheres."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from ctfix.algorithms.fdk import fdk
from tests.operators.spheres import (
    BODY,
    SPHERES,
    depths,
    exact_projections,
    on,
    positions,
    projector,
    seen,
    with_field,
)

TURN = np.arange(0, 360, 2.0)
SCANS = {
    "cone": projector(),
    "fan": projector("fan"),
    "one slice": projector("fan", rows=1),
    "parallel": projector("parallel", TURN / 2),
    "parallel, 250 degrees": projector("parallel", np.arange(0, 250, 1.3)),
    "parallel, both ends": projector("parallel", np.linspace(0, 180, 121)),
    "off centre": projector(columns=72, axis_column=33.2, centre_row=14.7),
    "short": projector(degrees=np.arange(350, 550, 1.25)),
    "short, backwards": projector(degrees=np.arange(20, -180, -1.25)),
    "short, 300 degrees": projector("fan", np.arange(0, 300, 1.5)),
    "slightly too short": projector(degrees=np.arange(0, 190, 1.0)),
    "400 degrees": projector(degrees=np.arange(0, 400, 2.1)),
    "three turns": projector("fan", np.tile(TURN, 3)),
    "uneven, shuffled": projector(
        degrees=np.random.default_rng(0).permutation(TURN + 20 * np.sin(np.radians(TURN)))
    ),
    "offset left": projector(columns=42, axis_column=9.3),
    "offset right": projector("parallel", TURN, columns=42, axis_column=32.0),
    "fine voxels": projector(rows=20, size=81, voxel_mm=0.35),
    "coarse voxels": projector(columns=161, rows=81, column_mm=0.4, voxel_mm=0.55),
    "tall pixels": projector(row_mm=1.4),
    "wide fan": projector("fan", source_to_axis_mm=30.0, source_to_detector_mm=60.0, columns=81),
}


def reconstructed(A, engine, data=None, **settings):
    return fdk(on(A, engine, **settings), exact_projections(A.geometry) if data is None else data)[
        :
    ]


def with_views(A, degrees):
    return replace(A, geometry=replace(A.geometry, angles_rad=np.radians(degrees)))


@pytest.mark.parametrize("name", SCANS)
def test_reconstruction_has_the_right_values_in_the_right_places(engine, name):
    A = SCANS[name]
    volume, where = reconstructed(A, engine), positions(A.grid)
    body, *beads = depths(A.grid)
    plain = (body > 2) & (np.max(beads, axis=0) < -2) & (np.abs(where[..., 2]) < 1.5)
    smooth = ndimage.gaussian_filter(volume, (0, 1, 1))
    assert np.sqrt(np.mean((smooth[plain] / BODY - 1) ** 2)) < 0.01
    for sphere, depth in list(zip(SPHERES[1:], beads, strict=True))[: 1 + (A.geometry.rows > 3)]:
        mass = np.maximum(volume - 1.3 * BODY, 0)[depth > -1]
        centre = mass @ where[depth > -1] / mass.sum()
        assert np.linalg.norm(centre - sphere[:3]) < 0.1 * A.grid.voxel_mm


@pytest.mark.parametrize("name", SCANS)
def test_projection_matches_the_exact_line_integrals(engine, name):
    A = SCANS[name]
    blobs = [(6.0, -3.0, 0.3, 1.6, 1.0), (-4.0, 2.0, -0.2, 1.7, 2.0)]  # Gaussian, of these widths
    exact = exact_projections(
        A.geometry, blobs, lambda width, miss: np.sqrt(np.pi) * width * np.exp(-miss / width**2)
    )
    volume = sum(
        blob[4] * np.exp(-np.square(1 - depth / blob[3]))
        for blob, depth in zip(blobs, depths(A.grid, blobs), strict=True)
    )
    found = on(A, engine).forward(volume.astype(np.float32))[:]
    assert np.linalg.norm(found - exact) < 0.035 * np.linalg.norm(exact)
    assert found.sum() == pytest.approx(exact.sum(), rel=0.01)


def test_a_cone_sees_the_end_slices_continued(engine):
    A = replace(projector(), grid=projector().grid.take_slices(15, 18))
    disc = np.broadcast_to(A.grid.voxel_radius_mm() < 10, A.grid.shape)
    found = on(A, engine).forward(disc.astype(np.float32))[:]
    climb = np.hypot(1, (np.arange(A.geometry.rows) - A.geometry.centre_row) / 240)
    ratio = found[:, :, 32] / found[:, 17:18, 32]
    assert ratio == pytest.approx(np.broadcast_to(climb, ratio.shape), abs=2e-3)


def test_exactly_the_voxels_outside_the_field_are_zero(engine):
    A = projector(size=75)
    noise = np.random.default_rng(1).random(A.geometry.projection_shape, np.float32)
    assert np.array_equal(reconstructed(A, engine, noise) != 0, seen(A))
    assert np.array_equal(A.geometry.field_of_view(A.grid).mask(A.grid), seen(A))


@pytest.mark.parametrize("name", ["fan", "short", "offset left"])
@pytest.mark.parametrize("added", [(5, 120), (100, 100)])
def test_widening_the_detector_with_zeros_changes_nothing(engine, name, added):
    A = SCANS[name]
    data = exact_projections(A.geometry)
    wide = reconstructed(
        replace(A, geometry=A.geometry.widened(*added)),
        engine,
        np.pad(data, [(0, 0), (0, 0), added]),
    )
    assert wide == pytest.approx(reconstructed(A, engine), abs=2e-3 * BODY)


def test_air_beyond_the_detector_is_reconstructed_as_air(engine):
    A = with_field(projector("fan", range(360), size=100), 24)
    ring = np.abs(A.grid.voxel_radius_mm() - 21) < 2
    assert abs(reconstructed(A, engine)[1][ring].mean()) < 0.003 * BODY


@pytest.mark.parametrize("name", ["off centre", "fan", "coarse voxels"])
def test_block_size_and_scratch_files_do_not_change_the_result(engine, name, tmp_path):
    A = with_views(SCANS[name], TURN[::9])
    rng = np.random.default_rng(2)
    data = rng.random(A.geometry.projection_shape, np.float32)
    whole = reconstructed(A, engine, data)
    pieces = reconstructed(A, engine, data, memory_bytes=1, scratch=tmp_path)
    tolerance = 1e-5 if engine != "tigre" else 1e-2
    assert np.abs(pieces - whole).max() < tolerance * whole.max()
    volume = rng.random(A.grid.shape, np.float32)
    whole = on(A, engine).forward(volume)[:]
    pieces = on(A, engine, memory_bytes=1).forward(volume)[:]
    assert np.abs(pieces - whole).max() < tolerance * whole.max()


def test_each_row_is_read_once(engine):
    A, reads = with_views(SCANS["cone"], TURN[::30]), []

    class Counting(np.ndarray):
        def __getitem__(self, index):
            reads.extend(range(A.geometry.rows)[index[1]])
            return np.asarray(self)[index]

    reconstructed(A, engine, exact_projections(A.geometry).view(Counting), memory_bytes=1)
    assert reads == list(range(A.geometry.rows))
