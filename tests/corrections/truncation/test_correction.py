"""The shipped methods on exact projections of spheres, which no model was trained on."""

from dataclasses import replace

import numpy as np
import pytest

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.corrections import Request, truncation
from ctfix.corrections.truncation.circle import find_circle
from ctfix.data import Projections, Volume
from ctfix.errors import InputError
from tests.operators import spheres

BODY = 0.02
PORE, LESION = (5.0, -4.0, 0.0, 1.5, -BODY), (-6.0, 2.0, 0.0, 2.5, 0.03 * BODY)
SAMPLE = [(2.0, -1.0, 0.0, 26.0, BODY), (-3.0, -8.0, 0.0, 3.0, BODY), (20, 5, 0, 3.0, BODY), PORE]
FINE = {"columns": 129, "column_mm": 0.5}
SCANS = {
    "parallel": spheres.scan("parallel", range(180), columns=129, column_mm=0.25),
    "fan": spheres.scan("fan", range(360), **FINE),
    "short": spheres.scan("fan", range(230), **FINE),
    "off centre": spheres.scan("fan", range(360), **FINE, axis_column=69.3),
    "offset detector": spheres.scan("fan", range(360), columns=85, column_mm=0.5, axis_column=20.0),
    "cone": spheres.scan("cone", range(360), **FINE, rows=21),
}


def scan_of(geometry, sample=SAMPLE, grid=None):
    return Projections(
        spheres.exact_projections(geometry, sample), geometry, grid or geometry.default_grid()
    )


def plain(subject):
    return (subject if isinstance(subject, Volume) else reconstruct(subject, Backend())).data[:]


def correct(subject, backend, request):
    return truncation.apply(subject, truncation.estimate(subject, backend, request), backend)


def corrected(subject, backend=None, **request):
    result, outcome = correct(subject, backend or Backend(), Request(**request))
    assert outcome.applied
    return plain(result)


def error(volume, geometry, sample=SAMPLE):
    """RMS against the scan with a wide detector, as a share of the body's value."""
    wide = replace(geometry, columns=601, axis_column=300 + geometry.axis_column % 1)
    grid = geometry.default_grid()
    inside = grid.voxel_radius_mm() < grid.field_radius_mm - 1
    miss = (volume - plain(scan_of(wide, sample, grid)))[grid.slices // 2]
    return np.sqrt(np.mean(miss[inside] ** 2)) / BODY


@pytest.mark.parametrize("name", SCANS)
def test_the_default_restores_the_values(name):
    scan = scan_of(SCANS[name])
    assert error(plain(scan), scan.geometry) > 0.4
    assert error(corrected(scan), scan.geometry) < 0.06


@pytest.mark.parametrize(
    "body", [(0, 0, 0, 52.0, BODY), (9, 0, 0, 17.0, BODY)], ids=["70%", "one side"]
)
def test_the_default_holds_at_the_ends_of_its_range(body):
    scan = scan_of(SCANS["fan"], [body, PORE])
    assert error(corrected(scan), scan.geometry, [body, PORE]) < 0.03


def test_a_known_material_or_diameter_is_used():
    scan = scan_of(SCANS["fan"])
    assert error(corrected(scan, method="extrapolate", water_per_mm=BODY), scan.geometry) < 0.04
    assert error(corrected(scan, method="extrapolate"), scan.geometry) < 0.15
    solid = [(0.0, 0.0, 0.0, 40.0, BODY)]
    told = corrected(scan_of(scan.geometry, solid), sample_diameter_mm=80)
    assert error(told, scan.geometry, solid) < 0.05


@pytest.mark.parametrize(("method", "most"), [("auto", 0.08), ("pidnet", 0.3)])
def test_a_stack_is_corrected_in_its_own_unit_and_its_outside_is_kept(method, most):
    geometry = SCANS["fan"]
    raw = plain(scan_of(geometry))
    hounsfield = np.where(raw == 0, -2000, raw / BODY * 1000 - 1000).astype(np.float32)
    result = corrected(Volume.of(hounsfield, unit="HU"), method=method)
    assert error((result + 1000) / 1000 * BODY, geometry) < most
    assert (result[raw == 0] == -2000).all()


def test_measured_rays_stay_and_the_result_ignores_scale_and_block_size():
    scan = scan_of(SCANS["cone"])
    continued, _ = correct(scan, Backend(), Request())
    first = round(continued.geometry.axis_column - scan.geometry.axis_column)
    assert np.array_equal(continued.data[:][..., first : first + 129], scan.data)
    dense = corrected(replace(scan, data=40 * scan.data), Backend(memory_bytes=1))
    np.testing.assert_allclose(dense / 40, plain(continued), atol=1e-3 * BODY)


@pytest.mark.parametrize("as_stack", [False, True])
@pytest.mark.parametrize("feature", [PORE, LESION])
def test_a_pore_and_a_faint_lesion_keep_their_contrast(as_stack, feature):
    geometry = SCANS["fan"]
    scans = [scan_of(geometry, sample) for sample in ([*SAMPLE[:3], feature], SAMPLE[:3])]
    with_it, without = (corrected(Volume.of(plain(s)) if as_stack else s)[1] for s in scans)
    depth = spheres.depths(geometry.default_grid(), [feature])[0][1]
    change = with_it - without
    contrast = change[depth > 0.5].mean() - change[(depth < -0.5) & (depth > -1.5)].mean()
    assert contrast == pytest.approx(feature[-1], rel=0.05)


def test_slices_change_smoothly():
    volume = corrected(scan_of(SCANS["cone"]))[3:-3, 20:40, 50:80].mean((1, 2))
    assert np.abs(np.diff(volume)).max() < 0.005 * BODY


@pytest.mark.parametrize("name", SCANS)
def test_a_sample_that_fits_is_left_alone_despite_noise_and_drift(name):
    scan = scan_of(SCANS[name], spheres.SPHERES)
    noise = np.random.default_rng(0).normal(0.015, 0.02, scan.data.shape).astype(np.float32)
    scan = replace(scan, data=scan.data + noise)
    for subject in (scan, Volume.of(plain(scan))):
        result, outcome = correct(subject, Backend(), Request())
        assert result is subject
        assert not outcome.applied


def test_a_view_into_a_complete_scan_and_a_drawn_disc_are_left_alone():
    geometry = SCANS["fan"]
    zoomed = Volume.of(plain(scan_of(geometry.widened(86, 86), grid=geometry.default_grid())))
    disc = Volume.of((geometry.default_grid().voxel_radius_mm() < 11)[None].astype(np.float32))
    for stack in (zoomed, disc):
        assert correct(stack, Backend(), Request())[0] is stack


def test_the_circle_is_found_off_centre():
    y, x = np.indices((150, 170))
    image = np.where(np.hypot(y - 70.3, x - 90.6) < 60, 5.0 + x, -3.0)
    circle = find_circle(Volume.of(image[None]))
    assert (*circle.centre, circle.radius) == pytest.approx((70.3, 90.6, 60), abs=0.15)


def test_extrapolation_refuses_a_stack():
    with pytest.raises(InputError, match="needs projections"):
        correct(Volume.of(np.ones((1, 32, 32))), Backend(), Request(method="extrapolate"))


@pytest.mark.parametrize("method", ["auto", "extrapolate"])
def test_the_order_of_the_views_does_not_matter(method):
    geometry = SCANS["parallel"]
    order = np.random.default_rng(0).permutation(geometry.views)
    shuffled = replace(geometry, angles_rad=geometry.angles_rad[order])
    found, expected = (
        correct(scan_of(each), Backend(), Request(method=method))[0].data[:]
        for each in (shuffled, geometry)
    )
    np.testing.assert_allclose(found, expected[order], atol=1e-4)
