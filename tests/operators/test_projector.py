"""The public operator: its adjoint on every engine, any poses, slabs, and CGLS on top of it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ctfix.algorithms.fdk import fdk
from ctfix.compute.backend import Backend
from ctfix.geometry import PoseGeometry, VolumeGrid
from ctfix.operators import Projector
from tests.operators.spheres import on, projector

SCANS = {
    "parallel": projector("parallel", range(3, 180, 45), columns=21, axis_column=9.2, size=11),
    "fan": projector("fan", range(3, 360, 75), columns=21, size=13, voxel_mm=0.7),
    "cone": projector("cone", range(3, 360, 75), columns=21, rows=19, centre_row=5.3, size=12),
}


def dot_products(A, smoothing=0):
    """<Ax, y> and <x, A'y>, for values about zero, so that an error in any weight shows."""
    rng = np.random.default_rng(0)
    x = ndimage.gaussian_filter(rng.standard_normal(A.grid.shape, np.float32), smoothing)
    if smoothing:  # engines differ in how they end at the grid's sides
        x *= (
            np.clip(1 - (A.grid.voxel_radius_mm() / (A.grid.size / 2 * A.grid.voxel_mm)) ** 2, 0, 1)
            ** 2
        )
    projected = A.forward(x)[:]
    y = projected + projected.std() * rng.standard_normal(projected.shape, np.float32)
    return np.vdot(projected, y), np.vdot(x, A.adjoint(y)[:])


@pytest.mark.parametrize("beam", SCANS)
def test_the_adjoint_passes_the_dot_product_test(beam, any_engine):
    is_exact = any_engine != "tigre"  # which borrows the CPU's adjoint
    left, right = dot_products(on(SCANS[beam], any_engine), smoothing=0 if is_exact else 2)
    assert left == pytest.approx(right, rel=1e-5 if is_exact else 0.015)


@pytest.mark.parametrize("beam", SCANS)
def test_the_adjoint_is_the_same_in_blocks_of_one_row(beam, tmp_path):
    A = SCANS[beam]
    views = np.random.default_rng(0).random(A.geometry.projection_shape, np.float32)
    in_blocks = on(A, memory_bytes=1, scratch=tmp_path).adjoint(views)[:]
    assert in_blocks == pytest.approx(A.adjoint(views), rel=1e-4, abs=1e-5)


def posed(geometry, poses):
    return PoseGeometry(
        beam=geometry.beam, rows=geometry.rows, columns=geometry.columns, poses=poses
    )


@pytest.mark.parametrize("beam", ["parallel", "cone"])
def test_a_circle_given_as_poses_projects_as_the_fast_kernels_do(beam):
    A = projector(beam, range(3, 360, 40), rows=12, axis_column=30.2, centre_row=4.1, size=40)
    volume = np.random.default_rng(0).random(A.grid.shape, np.float32)
    volume[[0, -1]] = 0  # only the circular cone continues its end slices
    general = Projector(posed(A.geometry, A.geometry.poses_mm()), A.grid)
    assert general.forward(volume) == pytest.approx(A.forward(volume), abs=2e-3)


@pytest.mark.parametrize("beam", ["parallel", "cone"])
def test_any_poses_on_any_grid_give_the_exact_line_integrals_and_adjoint(beam):
    circle = projector(beam, np.zeros(9), columns=16, rows=14).geometry
    poses = np.einsum("vij,vpj->vpi", Rotation.random(9, 0).as_matrix(), circle.poses_mm())
    grid = VolumeGrid((40, 30, 50), (0.3, 0.4, 0.25), (-5.6, 5.5, 6.1))
    A, centre, width = Projector(posed(circle, poses), grid), np.array([0.7, -0.4, 0.3]), 1.7
    down, back, right = np.indices(grid.shape) * np.reshape(grid.spacing_mm, (3, 1, 1, 1))
    points = np.stack([right, -back, -down], -1) + grid.origin_mm
    blob = np.exp(-np.square(points - centre).sum(-1) / width**2).astype(np.float32)

    source, middle, across, below = poses.swapaxes(0, 1)[:, :, None, None]
    pixels = (
        middle
        + (np.arange(16)[:, None] - 7.5) * across
        + (np.arange(14)[:, None, None] - 6.5) * below
    )
    heading = source if beam == "parallel" else pixels - source
    miss = np.square(np.cross(centre - pixels, heading)).sum(-1) / np.square(heading).sum(-1)
    exact = np.sqrt(np.pi) * width * np.exp(-miss / width**2)
    assert A.forward(blob) == pytest.approx(exact, abs=0.02 * exact.max())
    left, right = dot_products(A)
    assert left == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize("beam", SCANS)
def test_a_slab_needs_only_its_own_rows(beam):
    A = SCANS[beam]
    views = np.random.default_rng(0).random(A.geometry.projection_shape, np.float32)
    slab, rows = A.restrict(slice(1, 3))
    assert slab.geometry.rows < A.geometry.rows
    assert slab.backproject_fdk(views[:, rows]) == pytest.approx(A.backproject_fdk(views)[1:3])


def test_what_the_fast_kernels_cannot_take_is_refused():
    A = SCANS["cone"]
    with pytest.raises(ValueError, match="PoseGeometry"):
        Projector(A.geometry, replace(A.grid, origin_mm=(0, 0, 0)), Backend())
    with pytest.raises(ValueError, match=r"\(19, 12, 12\)"):
        A.forward(np.zeros((19, 12, 13), np.float32))


@pytest.mark.parametrize("beam", ["fan", "cone"])
def test_a_slabs_adjoint_is_the_whole_grids_between_its_end_slices(beam):
    A = projector(beam, range(3, 360, 75), columns=21, rows=19, source_to_axis_mm=30.0)
    views = np.random.default_rng(0).random(A.geometry.projection_shape, np.float32)
    slab, rows = A.restrict(slice(2, 7))
    inner = slab.geometry.field_of_view(slab.grid).mask(slab.grid)
    inner[[0, -1]] = False
    assert slab.adjoint(views[:, rows])[inner] == pytest.approx(A.adjoint(views)[2:7][inner], 1e-4)


@pytest.mark.parametrize("slices", [slice(3, 3), slice(5, 2), slice(0, 8, 2)])
def test_a_slab_must_be_consecutive_slices(slices):
    with pytest.raises(ValueError, match="consecutive"):
        SCANS["cone"].restrict(slices)


def test_a_geometry_that_would_be_taken_for_another_is_refused():
    fan = SCANS["fan"]
    with pytest.raises(ValueError, match="one slice for each row"):
        Projector(fan.geometry, fan.grid.take_slices(0, 2))
    with pytest.raises(ValueError, match="not 'fan'"):
        posed(fan.geometry, fan.geometry.poses_mm())
    with pytest.raises(ValueError, match="finite"):
        posed(SCANS["cone"].geometry, np.full((5, 4, 3), np.nan))
    with pytest.raises(ValueError, match="not 'Cone'"):
        projector("Cone")
    with pytest.raises(ValueError, match="source_to_detector_mm"):
        projector("cone", source_to_detector_mm=np.inf)


@pytest.mark.parametrize(
    "operation", [Projector.forward, Projector.adjoint, Projector.backproject_fdk, fdk]
)
def test_arrays_that_cannot_give_or_hold_the_result_are_refused(operation):
    A = projector("fan", range(0, 360, 60), columns=6, rows=6, size=6)  # all shapes are alike
    given = np.random.default_rng(0).random((6, 6, 6), np.float32)
    kept, out = given.copy(), np.full((6, 6, 6), np.nan, np.float32, order="F")
    for wrong, why in (given[:5].copy(), "shape"), (given.astype(int), "float"), (given.T, "overl"):
        with pytest.raises(ValueError, match=why):
            operation(A, given, out=wrong)
    with pytest.raises(ValueError, match="shape"):
        operation(A, given[:5])
    assert operation(A, given, out=out) is out
    assert np.array_equal(out, operation(A, given)) and np.array_equal(given, kept)


def cgls(A, y, iterations):
    """Least squares by conjugate gradients (Hestenes and Stiefel, 1952). Yields each estimate."""
    x, residual = np.zeros(A.grid.shape, np.float32), y.copy()
    direction = gradient = A.adjoint(residual)
    norm = np.vdot(gradient, gradient)
    for _ in range(iterations):
        projected = A.forward(direction)
        step = norm / np.vdot(projected, projected)
        x = x + step * direction
        residual -= step * projected
        gradient, previous = A.adjoint(residual), norm
        norm = np.vdot(gradient, gradient)
        direction = gradient + norm / previous * direction
        yield x


@pytest.mark.parametrize("beam", SCANS)
def test_cgls_converges_to_the_volume(beam):
    A = projector(beam, range(0, 360, 7), columns=33, rows=12, size=16, voxel_mm=0.6)
    truth = ndimage.gaussian_filter(
        np.random.default_rng(0).standard_normal(A.grid.shape, np.float32), 1
    )
    y = A.forward(truth)
    errors = [np.linalg.norm(x - truth) / np.linalg.norm(truth) for x in cgls(A, y, 60)]
    assert np.all(np.diff(errors) < 1e-4) and errors[-1] < 0.01
