"""The shipped methods on polychromatic scans of spheres, computed here from exact chords."""

from dataclasses import replace

import numpy as np
import pytest

from ctfix.compute.backend import Backend
from ctfix.corrections import Request
from ctfix.corrections.metal import part_denoiser, scene
from ctfix.data import Projections, Volume
from ctfix.geometry import VolumeGrid
from ctfix.networks.weights import Weights
from ctfix.operators import Projector
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum
from ctfix.pipeline.steps import as_volume, correct, run_correction
from ctfix.settings.profile import Keys
from ctfix.stack.grey_scale import air_value
from tests.operators import spheres

FINE = {"columns": 161, "column_mm": 0.4, "rows": 1}
SCANS = {
    "fan": spheres.scan("fan", np.arange(0, 360, 1.5), **FINE),
    "short": spheres.scan("fan", np.arange(200, 0, -1), **FINE),
    "parallel": spheres.scan("parallel", range(180), **FINE | {"column_mm": 0.2}),
    "cone": spheres.scan("cone", np.arange(0, 360, 1.5), **FINE | {"rows": 17}),
}
BALL, PORE, PATCH = (0.5, 0, 0, 13.0, 1), (5, 4, 0, 0.7, -1), (-2, -7, 0, 2.0, -0.08)
BUSHES = [(-6, 3, 0, 2.5, 1), (6, -4, 0, 2.0, 1)]
PINS, CAVITY = [(-5, 1, 0, 1.4, 1), (6, -2, 0, 1.2, 1)], (0.5, -0.5, 0, 1.0, -1)


def hollow(shapes):
    return [(*shape[:4], -1) for shape in shapes]


def as_scan(sinograms, geometry, **fields):
    return Projections(sinograms.astype(np.float32), geometry, geometry.default_grid(), **fields)


def scan_of(geometry, materials, kvp, photons=1e5, scale=1.0):
    kev, shares = tube_spectrum(kvp, copper_mm=kvp / 600, bins=12)
    depth = sum(
        scale
        * spheres.exact_projections(geometry, shapes)[..., None]
        * attenuation_per_mm(name, kev)
        for name, shapes in materials.items()
    )
    counts = np.random.default_rng(0).poisson(np.exp(-depth) @ shares * photons)
    return as_scan(-np.log(np.maximum(counts, 1) / photons), geometry)


def enlarged(scan, factor):
    """The same rays from a scanner and a sample that many times as large."""
    lengths = {name: value * factor for name, value in vars(scan.geometry).items() if "_mm" in name}
    return as_scan(scan.data, replace(scan.geometry, **lengths))


def plain(subject):
    return as_volume(subject, Backend()).data[:]


def corrected(subject, backend=None, **request):
    result, outcome = run_correction("metal", subject, backend or Backend(), Request(**request))
    return plain(result), outcome


def within(where, shape, margin=0.0):
    """The voxels inside a sphere, in the middle slice of a grid or of a geometry's default one."""
    grid = where if isinstance(where, VolumeGrid) else where.default_grid()
    return spheres.depths(grid, [shape])[0][grid.slices // 2] > margin


def solid(geometry, others):
    return within(geometry, BALL, 0.6) & ~np.any(
        [within(geometry, o, -0.6) for o in others], axis=0
    )


def unevenness(volume, region):
    values = volume[len(volume) // 2][region]
    return values.std() / values.mean()


@pytest.mark.parametrize("name", SCANS)
def test_a_part_is_flattened_and_keeps_its_pore_and_its_faint_patch(name):
    geometry = SCANS[name]
    scan = scan_of(geometry, {"iron": [BALL, PORE, PATCH]}, 240)
    volume, outcome = corrected(scan, kvp=240, denoise=True)
    region, image = solid(geometry, [PORE, PATCH]), volume[geometry.rows // 2]
    assert unevenness(plain(scan), region) > 0.06
    assert unevenness(volume, region) < 0.012
    level = image[region].mean()
    assert level == pytest.approx(attenuation_per_mm("iron", outcome.measures["kev"]), rel=0.25)
    assert image[within(geometry, PORE, 0.3)].mean() < 0.1 * level
    assert 1 - image[within(geometry, PATCH, 0.4)].mean() / level == pytest.approx(0.08, abs=0.02)


@pytest.mark.parametrize("kvp", [240, None])
@pytest.mark.parametrize(("body", "bush"), [("aluminium", "iron"), ("iron", "aluminium")])
def test_two_metals_are_flattened_whether_or_not_the_voltage_is_known(body, bush, kvp):
    geometry = SCANS["fan"]
    scan = scan_of(geometry, {body: [BALL, *hollow(BUSHES)], bush: BUSHES}, 240)
    volume, _ = corrected(scan, kvp=kvp, denoise=True)
    assert unevenness(volume, solid(geometry, BUSHES)) < 0.025


@pytest.mark.parametrize("how", ["linearise", "dual-domain", "stack"])
def test_the_other_routes_halve_a_parts_unevenness(how):
    geometry = spheres.scan("fan", np.arange(0, 360, 1.125), columns=640, column_mm=0.1, rows=1)
    scan = scan_of(
        geometry, {"iron": [BALL, PORE]}, 260, photons=1e7 if how == "linearise" else 1e5
    )
    scan = replace(scan, grid=geometry.default_grid(voxel_mm=0.1))
    before, region = plain(scan), solid(scan.grid, [PORE])
    after, _ = (
        corrected(Volume.of(700 * before), denoise=True)
        if how == "stack"
        else corrected(scan, method=how)
    )
    assert unevenness(after, region) < 0.5 * unevenness(before, region)


def test_a_network_that_disagrees_with_the_rays_is_dropped(monkeypatch):
    monkeypatch.setattr(
        part_denoiser.PartModel, "forward", lambda _, image: image.flip(2).roll(20, 1)
    )
    scan = scan_of(SCANS["fan"], {"iron": [BALL, PORE]}, 240)
    volume, outcome = corrected(scan, kvp=240, denoise=True)
    assert (outcome.method, outcome.findings[-1].level) == ("linearise", "warn")
    assert not outcome.denoised
    assert np.array_equal(volume, corrected(scan, kvp=240, method="linearise")[0])


def body_with_pins(geometry):
    """A body of water with steel pins, and the same without them."""
    pinned = {"water": [BALL, CAVITY, *hollow(PINS)], "alloy-steel": PINS}
    return (scan_of(geometry, m, 120, 1e7, scale=4) for m in (pinned, {"water": [BALL, CAVITY]}))


def streaks(volume, clean, geometry):
    middle = len(volume) // 2
    return np.sqrt(np.mean((volume - clean)[middle][solid(geometry, PINS)] ** 2))


@pytest.mark.parametrize("name", SCANS)
def test_implants_lose_their_streaks_and_stay_shown_beside_a_cavity(name):
    geometry = SCANS[name]
    scan, clean = body_with_pins(geometry)
    volume, outcome = corrected(scan)
    raw, truth, middle = plain(scan), plain(clean), geometry.rows // 2
    assert outcome.method == "metal-implants"
    assert streaks(volume, truth, geometry) < 0.2 * streaks(raw, truth, geometry)
    pin = within(geometry, PINS[0], 0.2)
    assert np.array_equal(volume[middle][pin], raw[middle][pin])
    assert volume[middle][within(geometry, CAVITY, 0.3)].mean() < 0.3 * truth[middle].max()


def test_the_default_beats_nmar_which_beats_no_correction_and_a_stack_stays_in_hounsfield_units():
    geometry = SCANS["fan"]
    scan, clean = body_with_pins(geometry)
    raw, truth = plain(scan), plain(clean)
    water = truth[0][solid(geometry, [CAVITY])].mean()
    stack, _ = corrected(Volume.of(raw / water * 1000 - 1000, unit="HU"))
    volumes = [corrected(scan, method=method)[0] for method in ("auto", "nmar", "li")]
    default, nmar, linear, from_stack, none = (
        streaks(volume, truth, geometry)
        for volume in (*volumes, (stack + 1000) / 1000 * water, raw)
    )
    assert default < nmar < 0.5 * none
    assert max(linear, from_stack) < 0.5 * none


def test_block_size_does_not_change_the_result():
    pinned, _ = body_with_pins(replace(SCANS["cone"], rows=3, centre_row=1))
    part = scan_of(pinned.geometry, {"aluminium": [BALL, *hollow(BUSHES)], "iron": BUSHES}, 240)
    for scan, kvp in ((pinned, None), (part, 240)):
        whole, small = (corrected(scan, Backend(memory_bytes=m), kvp=kvp)[0] for m in (1 << 33, 1))
        np.testing.assert_allclose(small, whole, atol=2e-3 * whole.max())


@pytest.mark.parametrize("kvp", [100, None])
def test_bone_in_water_is_not_taken_for_metal(kvp):
    scan = scan_of(SCANS["fan"], {"water": [BALL, *hollow(BUSHES)], "bone": BUSHES}, 100, 1e7)
    for subject in (scan, Volume.of(plain(scan))):
        volume, outcome = corrected(subject, kvp=kvp)
        assert not outcome.applied
        assert np.array_equal(volume, plain(scan))


def test_a_soft_beam_that_hardens_in_tissue_is_not_taken_for_metal():
    kev, shares = tube_spectrum(70)
    body, bones = (
        spheres.exact_projections(SCANS["fan"], s) for s in ([BALL, *hollow(BUSHES)], BUSHES)
    )
    depth = body[..., None] * attenuation_per_mm("water", kev) + bones[
        ..., None
    ] * attenuation_per_mm("bone", kev)
    scan = as_scan(-np.log(np.exp(-depth) @ shares), SCANS["fan"])
    assert not corrected(scan)[1].applied


@pytest.mark.parametrize(("body", "kvp", "most"), [("water", 120, 0.05), ("aluminium", 240, 0.02)])
def test_truncation_and_metal_combine_on_one_scan(body, kvp, most):
    geometry = replace(SCANS["fan"], columns=91, axis_column=45)
    materials = {body: [BALL, CAVITY, *hollow(PINS)], "alloy-steel": PINS}
    scan = scan_of(geometry, materials, kvp, 1e7, scale=4 if body == "water" else 1)
    scan = enlarged(scan, 4) if body == "water" else scan
    continued, _ = run_correction("truncation", scan, Backend(), Request())
    volume, _ = corrected(continued, kvp=None if body == "water" else kvp, denoise=True)
    region = solid(geometry, [*PINS, CAVITY]) & (geometry.default_grid().voxel_radius_mm() < 8.5)
    assert unevenness(volume, region) < most < 0.5 * unevenness(plain(continued), region)
    assert volume[0][within(geometry, CAVITY, 0.3)].mean() < 0.3 * volume[0][region].mean()


@pytest.mark.parametrize(("unit", "kvp"), [("1/mm", 45), ("1/mm", 60), ("1/pixel", 50)])
def test_bone_at_a_low_and_unknown_voltage_is_not_taken_for_metal(unit, kvp):
    scan = scan_of(SCANS["fan"], {"water": [BALL, *hollow(PINS)], "bone": PINS}, kvp, 1e7)
    assert not corrected(replace(scan, unit=unit))[1].applied


def test_a_small_grid_and_a_close_up_show_the_middle_of_the_whole_result():
    scan, clean = body_with_pins(SCANS["fan"])
    whole, _ = corrected(replace(scan, grid=scan.geometry.default_grid(160)))
    small, _ = corrected(replace(scan, grid=scan.geometry.default_grid(70)))
    np.testing.assert_allclose(small, whole[:, 45:-45, 45:-45], atol=1e-6)
    fine = scan.geometry.default_grid(120, 0.04)  # between the pins
    close_up, clean = replace(scan, grid=fine), replace(clean, grid=fine)
    before, after = (
        streaks(v, plain(clean), fine) for v in (plain(close_up), corrected(close_up)[0])
    )
    assert after < before / 3
    water = replace(scan_of(SCANS["fan"], {"water": [BALL]}, 120), grid=fine)
    assert run_correction("metal", water, Backend(), Request())[0] is water


def test_a_close_up_has_no_moire_and_no_dark_ring_around_the_metal():
    scan, clean = body_with_pins(SCANS["fan"])
    fine = scan.geometry.default_grid(180, 0.08)
    scan, truth = replace(scan, grid=fine), plain(replace(clean, grid=fine))
    volume, _ = corrected(scan)
    assert streaks(volume, truth, fine) < 0.1 * streaks(plain(scan), truth, fine)
    assert volume[0][within(fine, PINS[0], -1)].min() > 0.5 * np.median(truth)


def test_a_part_that_is_thin_near_the_cones_middle_gets_no_dense_core():
    geometry = spheres.scan(
        "cone",
        range(0, 360, 3),
        columns=129,
        column_mm=0.5,
        rows=100,
        source_to_axis_mm=80.0,
        source_to_detector_mm=160.0,
    )
    balls = [(-6, 0, 5, 4.5, 1), (7, 0, -5, 3, 1)]
    volume, _ = corrected(scan_of(geometry, {"iron": balls}, 200, 1e6), kvp=200, method="linearise")
    depth = spheres.depths(geometry.default_grid(), balls)[0]
    core, shell = volume[depth > 3], volume[(depth > 0.7) & (depth < 1.5)]
    assert core.mean() == pytest.approx(shell.mean(), rel=0.04)


def test_a_part_in_the_corner_of_a_cropped_stack_gets_no_crack():
    geometry, balls = SCANS["fan"], [(0, 0, 0, 7, 1), (8, 8, 0, 2.5, 1)]
    box = np.s_[..., 24:-24, 24:-24]
    volume, outcome = corrected(Volume.of(plain(scan_of(geometry, {"iron": balls}, 200))[box]))
    centre, corner = (volume[0][within(geometry, ball, 0.4)[box]] for ball in balls)
    assert outcome.applied
    assert corner.min() > 0.95 * centre.mean()


def test_a_stack_that_was_cropped_through_its_part_is_left_alone():
    image = plain(scan_of(SCANS["fan"], {"iron": [BALL]}, 240))
    assert not corrected(Volume.of(image[:, 28:-28, 28:-28]))[1].applied


HOLDERS = {
    "block": [BALL, (1, 0, 0, 7.0, -1)],
    "foam": [(*BALL[:4], 0.25), (1, 0, 0, 7.0, -0.25)],
    "post": [(-10, 0, 0, 2.5, 1)],
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_plastic_holder_keeps_its_value_beside_steel_in_a_noisy_scan(name):
    geometry, core = SCANS["fan"], (1, 0, 0, 7.0, 1)
    scan = scan_of(geometry, {"plastic": HOLDERS[name], "iron": [core]}, 200, photons=1e4)
    volume, outcome = corrected(scan, kvp=200)
    outline = HOLDERS[name][0]
    region = within(geometry, outline, 0.8) & ~within(geometry, core, -0.8)
    expected = outline[4] * attenuation_per_mm("plastic", outcome.measures["kev"])
    assert volume[0][region].mean() == pytest.approx(expected, rel=0.15)
    if name == "block":
        stack, _ = corrected(Volume.of(plain(scan)))
        assert stack[0][region].mean() == pytest.approx(expected, rel=0.15)


def test_a_cut_scan_is_continued_before_its_metal_is_corrected_and_left_alone_without_any():
    narrow = spheres.scan("fan", np.arange(0, 360, 1.5), **FINE | {"columns": 101})
    pinned, clean = body_with_pins(narrow)
    continued, _ = run_correction("truncation", pinned, Backend(), Request())
    result, outcomes = correct(pinned, Backend(), Keys(), ["metal"])
    assert np.array_equal(plain(result), corrected(continued)[0])
    assert [outcome.method for outcome in outcomes] == ["truncation-rays", "metal-implants"]
    result, [outcome] = correct(clean, Backend(), Keys(), ["metal"])
    assert result is clean
    assert (outcome.correction, outcome.applied) == ("metal", False)


def test_what_is_left_of_truncation_is_not_taken_for_hardening():
    """A beam of one energy, whose rays were continued too far."""
    geometry = SCANS["parallel"]
    rays = 0.1 * spheres.exact_projections(geometry, [BALL]) ** 0.8
    assert corrected(as_scan(rays, geometry, unit="1/pixel"))[1].applied
    continued = as_scan(rays, replace(geometry, added_columns=(40, 40)), unit="1/pixel")
    assert not corrected(continued)[1].applied


def test_aluminium_in_a_hard_beam_is_recognised_without_kvp():
    geometry = SCANS["fan"]
    scan = scan_of(geometry, {"aluminium": [(*BALL[:3], 11.0, 1), PORE]}, 300, photons=1e6)
    outcome = corrected(scan, method="linearise")[1]
    assert outcome.applied
    assert outcome.measures["hardening"] < 0.08


def test_a_rod_between_bone_and_metal_keeps_its_value():
    geometry, rod = SCANS["fan"], (0, 7, 0, 4.5, 4.0)
    scan = scan_of(geometry, {"water": [BALL, rod, *hollow(PINS)], "iron": PINS}, 120, 1e7, 3)
    clean = scan_of(geometry, {"water": [BALL, rod]}, 120, 1e7, 3)
    (volume, outcome), inside = corrected(scan), within(geometry, rod, 0.6)
    assert outcome.method == "metal-implants"
    assert volume[0][inside].mean() == pytest.approx(plain(clean)[0][inside].mean(), rel=0.02)


@pytest.mark.parametrize("beam", ["fan", "cone"])
def test_slabs_around_the_metal_give_what_the_whole_volume_would(beam, monkeypatch):
    geometry = spheres.scan(beam, range(0, 360, 4), rows=70, row_mm=0.5)
    pins = [(-4, 1, 5, 1.0, 1), (5, -2, -4, 1.0, 1)]
    scan = scan_of(geometry, {"water": [BALL, *hollow(pins)], "iron": pins}, 120, 1e7, scale=4)
    assert len(scene._independent_slabs(Projector(geometry, scan.grid), [15, 16, 51])) == 2
    in_slabs, outcome = corrected(scan, method="nmar")
    assert outcome.applied
    monkeypatch.setattr(scene, "_independent_slabs", lambda *_: [slice(0, scan.grid.slices)])
    np.testing.assert_allclose(in_slabs, corrected(scan, method="nmar")[0], atol=1e-4)


def test_signed_integers_are_read_whether_shifted_or_padded():
    raw = plain(next(body_with_pins(SCANS["fan"])))
    shifted = Volume.of(np.rint(raw * 1e4 - 30000))
    assert air_value(shifted) == -30000
    assert corrected(shifted)[1].method == "metal-implants"
    hounsfield = np.rint(np.where(raw == 0, -32768, raw.clip(0) * 1e4 - 1000))
    assert air_value(Volume.of(hounsfield)) == -1000


def test_a_stack_that_is_mostly_below_air_is_left_alone():
    noise = np.random.default_rng(0).normal(-0.2, 1, (1, 40, 40)).astype(np.float32)
    assert not corrected(Volume.of(noise))[1].applied


def test_weights_that_the_input_does_not_use_are_pointed_out():
    scan, _ = body_with_pins(SCANS["fan"])
    for model, level in (("metal-implants", "info"), ("metal-parts", "warn")):
        path = Weights.for_model(model).path
        _, [outcome] = correct(scan, Backend(), Keys(), ["metal"], weights=path)
        assert outcome.findings[-1].level == level
