"""One suite for every engine, against exact projections of spheres."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from ctfix.blocks.workspace import Workspace
from ctfix.data import Projections
from ctfix.recon.fbp import reconstruct
from ctfix.recon.projection import project
from tests.recon.spheres import BODY, SPHERES, depths, exact_projections, positions, scan

TURN = np.arange(0, 360, 2.0)
SCANS = {
    "cone": scan(),
    "fan": scan("fan"),
    "one slice": scan("fan", rows=1),
    "parallel": scan("parallel", TURN / 2),
    "parallel, 250 degrees": scan("parallel", np.arange(0, 250, 1.3)),
    "parallel, both ends": scan("parallel", np.linspace(0, 180, 121)),
    "off centre": scan(columns=72, axis_column=33.2, centre_row=14.7),
    "short": scan(degrees=np.arange(350, 550, 1.25)),
    "short, backwards": scan(degrees=np.arange(20, -180, -1.25)),
    "short, 300 degrees": scan("fan", np.arange(0, 300, 1.5)),
    "slightly too short": scan(degrees=np.arange(0, 190, 1.0)),
    "400 degrees": scan(degrees=np.arange(0, 400, 2.1)),
    "three turns": scan("fan", np.tile(TURN, 3)),
    "uneven, shuffled": scan(
        degrees=np.random.default_rng(0).permutation(TURN + 20 * np.sin(np.radians(TURN)))
    ),
    "offset left": scan(columns=42, axis_column=9.3),
    "offset right": scan("parallel", TURN, columns=42, axis_column=32.0),
    "fine voxels": scan(rows=20, size=81, voxel_mm=0.35),
    "coarse voxels": scan(columns=161, rows=81, column_mm=0.4, voxel_mm=0.55),
    "tall pixels": scan(row_mm=1.4),
    "wide fan": scan("fan", source_to_axis_mm=30.0, source_to_detector_mm=60.0, columns=81),
}


def reconstructed(geometry, engine, data=None, **work):
    data = exact_projections(geometry) if data is None else data
    return reconstruct(Projections(data, geometry), Workspace(engine=engine, **work)).data[:]


@pytest.mark.parametrize("name", SCANS)
def test_reconstruction_has_the_right_values_in_the_right_places(engine, name):
    geometry = SCANS[name]
    volume, where = reconstructed(geometry, engine), positions(geometry)
    body, *beads = depths(geometry)
    plain = (body > 2) & (np.max(beads, axis=0) < -2) & (np.abs(where[..., 2]) < 1.5)
    smooth = ndimage.gaussian_filter(volume, (0, 1, 1))
    assert np.sqrt(np.mean((smooth[plain] / BODY - 1) ** 2)) < 0.01
    for sphere, depth in list(zip(SPHERES[1:], beads, strict=True))[: 1 + (geometry.rows > 3)]:
        mass = np.maximum(volume - 1.3 * BODY, 0)[depth > -1]
        centre = mass @ where[depth > -1] / mass.sum()
        assert np.linalg.norm(centre - sphere[:3]) < 0.1 * geometry.voxel_mm


@pytest.mark.parametrize("name", SCANS)
def test_projection_matches_the_exact_line_integrals(engine, name):
    geometry = SCANS[name]
    blobs = [(6.0, -3.0, 0.3, 1.6, 1.0), (-4.0, 2.0, -0.2, 1.7, 2.0)]  # Gaussian, of these widths
    exact = exact_projections(
        geometry, blobs, lambda width, miss: np.sqrt(np.pi) * width * np.exp(-miss / width**2)
    )
    volume = sum(
        blob[4] * np.exp(-np.square(1 - depth / blob[3]))
        for blob, depth in zip(blobs, depths(geometry, blobs), strict=True)
    )
    found = project(volume.astype(np.float32), geometry, Workspace(engine=engine))[:]
    assert np.linalg.norm(found - exact) < 0.035 * np.linalg.norm(exact)
    assert found.sum() == pytest.approx(exact.sum(), rel=0.01)


def test_a_cone_sees_the_end_slices_continued(engine):
    geometry = scan().take_slices(15, 18)
    disc = np.broadcast_to(geometry.voxel_radius_mm() < 10, geometry.volume_shape)
    found = project(disc.astype(np.float32), geometry, Workspace(engine=engine))[:]
    climb = np.hypot(1, (np.arange(geometry.rows) - geometry.centre_row) / 240)
    ratio = found[:, :, 32] / found[:, 17:18, 32]
    assert ratio == pytest.approx(np.broadcast_to(climb, ratio.shape), abs=2e-3)


def test_exactly_the_voxels_outside_the_field_are_zero(engine):
    geometry = scan(size=75)
    noise = np.random.default_rng(1).random(geometry.projection_shape, np.float32)
    seen = geometry.voxel_radius_mm() <= geometry.seen_radii_mm()[:, None, None]
    assert np.array_equal(reconstructed(geometry, engine, noise) != 0, seen)


@pytest.mark.parametrize("name", ["fan", "short", "offset left"])
@pytest.mark.parametrize("added", [(5, 120), (100, 100)])
def test_widening_the_detector_with_zeros_changes_nothing(engine, name, added):
    geometry = SCANS[name]
    data = exact_projections(geometry)
    wide = reconstructed(geometry.widened(*added), engine, np.pad(data, [(0, 0), (0, 0), added]))
    assert wide == pytest.approx(reconstructed(geometry, engine), abs=2e-3 * BODY)


def test_air_beyond_the_detector_is_reconstructed_as_air(engine):
    geometry = replace(scan("fan", range(360), size=100), field_radius_mm=24)
    ring = np.abs(geometry.voxel_radius_mm() - 21) < 2
    assert abs(reconstructed(geometry, engine)[1][ring].mean()) < 0.003 * BODY


@pytest.mark.parametrize("name", ["off centre", "fan", "coarse voxels"])
def test_block_size_and_scratch_files_do_not_change_the_result(engine, name, tmp_path):
    geometry = replace(SCANS[name], angles_rad=np.radians(TURN[::9]))
    rng = np.random.default_rng(2)
    data = rng.random(geometry.projection_shape, np.float32)
    whole = reconstructed(geometry, engine, data)
    pieces = reconstructed(geometry, engine, data, memory_bytes=1, scratch=tmp_path)
    tolerance = 1e-5 if engine != "tigre" else 1e-2
    assert np.abs(pieces - whole).max() < tolerance * whole.max()
    volume = rng.random(geometry.volume_shape, np.float32)
    whole = project(volume, geometry, Workspace(engine=engine))[:]
    pieces = project(volume, geometry, Workspace(engine=engine, memory_bytes=1))[:]
    assert np.abs(pieces - whole).max() < tolerance * whole.max()


def test_each_row_is_read_once(engine):
    geometry, reads = replace(SCANS["cone"], angles_rad=np.radians(TURN[::30])), []

    class Counting(np.ndarray):
        def __getitem__(self, index):
            reads.extend(range(geometry.rows)[index[1]])
            return np.asarray(self)[index]

    reconstructed(geometry, engine, exact_projections(geometry).view(Counting), memory_bytes=1)
    assert reads == list(range(geometry.rows))
