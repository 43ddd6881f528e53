"""What the metal correction does unasked, what it drops, and what a named method overrules."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import xraydb
from scipy import ndimage

from ctfix.compute.backend import Backend
from ctfix.corrections import Request
from ctfix.corrections.metal import parts
from ctfix.corrections.metal.consistency import check_consistency
from ctfix.corrections.metal.dense_metal import shows_dense_metal
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.survey import survey
from ctfix.data import Finding, Outcome, Volume
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum
from ctfix.stack.grey_scale import air_value
from tests.corrections.metal.test_correction import (
    BALL,
    BUSHES,
    PINS,
    PORE,
    SCANS,
    as_scan,
    corrected,
    enlarged,
    hollow,
    plain,
    scan_of,
    solid,
)
from tests.operators import spheres

FAN = SCANS["fan"]


def scan_in_beam(body, insert, kvp, copper_mm, shapes=BUSHES):
    """A ball of ``body``, which is a material and its density's share, that holds ``insert``."""
    kev, shares = tube_spectrum(kvp, copper_mm, aluminium_mm=0.5)
    name, density = body
    outer, inner = (spheres.exact_projections(FAN, s) for s in ([BALL, *hollow(shapes)], shapes))
    depth = density * outer[..., None] * attenuation_per_mm(name, kev)
    depth += inner[..., None] * attenuation_per_mm(insert, kev)
    return as_scan(-np.log(np.exp(-depth) @ shares), FAN)


@pytest.mark.parametrize(("kvp", "copper_mm"), [(40, 0), (70, 0), (120, 0), (120, 0.5), (220, 1)])
@pytest.mark.parametrize(
    ("body", "insert"),
    [
        (("water", 1), "bone"),
        (("plastic", 0.04), "bone"),
        (("plastic", 1), "aluminium-alloy"),
        (("rock", 1), "titanium"),
        (("aluminium-alloy", 1), "magnesium"),
    ],
    ids=["tissue", "bone in foam", "alloy in plastic", "rock with pyrite", "light alloys"],
)
def test_auto_leaves_tissue_bone_rock_and_light_alloys(body, insert, kvp, copper_mm):
    scan = scan_in_beam(body, insert, kvp, copper_mm)
    for told in (kvp, None):
        volume, outcome = corrected(scan, kvp=told, is_automatic=True)
        assert not outcome.applied
        assert [finding.level for finding in outcome.findings] == ["info"]
        assert np.array_equal(volume, plain(scan))


@pytest.mark.parametrize(
    ("body", "insert", "kvp", "told"),
    [
        (("water", 1), "iron", 120, None),
        (("water", 1), "titanium", 120, 120),
        (("aluminium", 1), "iron", 200, 200),
        (("iron", 1), "aluminium", 240, 240),
    ],
)
def test_auto_corrects_dense_metal(body, insert, kvp, told):
    scan = scan_in_beam(body, insert, kvp, kvp / 400, PINS if body[0] == "water" else BUSHES)
    assert corrected(scan, kvp=told, is_automatic=True)[1].applied


def test_auto_leaves_bone_in_hounsfield_units_from_a_soft_beam():
    image = plain(scan_in_beam(("water", 1), "bone", 45, 0, PINS))
    stack = Volume.of(image / np.median(image[0][solid(FAN, PINS)]) * 1000 - 1000, unit="HU")
    assert not corrected(stack, is_automatic=True)[1].applied


COMPOUNDS = {  # formula, g/cm^3
    "water": ("H2O", 1.0),
    "wax": ("C25H52", 0.9),
    "acetal": ("CH2O", 1.42),
    "PTFE": ("CF2", 2.2),
    "quartz": ("SiO2", 2.65),
    "enamel": ("Ca10P6O26H2", 2.97),
    "zircon": ("ZrSiO4", 4.65),
    "barite": ("BaSO4", 4.48),
    "aluminium": ("Al", 2.7),
    "titanium": ("Ti", 4.5),
    "steel": ("Fe", 7.87),
}


@cache
def per_mm(name, kev):
    formula, density = COMPOUNDS[name]
    return xraydb.material_mu(formula, np.array(kev) * 1e3, density) / 10


def with_grain(body, grain, radius, kvp, aluminium_mm=1.0, photons=1e6, scale=1):
    kev, shares = tube_spectrum(kvp, aluminium_mm=aluminium_mm, bins=16)
    ball, inner = (spheres.exact_projections(FAN, [s]) for s in (BALL, (-4, 2, 0, radius, 1)))
    depth = sum(
        scale * path[..., None] * per_mm(name, tuple(kev))
        for path, name in ((ball - inner, body), (inner, grain))
    )
    counts = np.random.default_rng(0).poisson(np.exp(-depth) @ shares * photons)
    return enlarged(as_scan(-np.log(counts.clip(1) / photons), FAN), scale)


def scene_of(subject):
    return Scene.of(subject, Backend(), air_value(subject) if isinstance(subject, Volume) else None)


def is_corrected_unasked(subject, kvp):
    scene, request = scene_of(subject), Request(kvp=kvp)
    found = survey(scene, request)
    return not isinstance(found, Finding) and shows_dense_metal(scene, found, request)


@pytest.mark.parametrize("kvp", [50, 120])
@pytest.mark.parametrize("pair", ["wax enamel", "quartz zircon", "quartz barite", "water titanium"])
def test_auto_tells_an_implant_from_a_tooth_and_from_a_heavy_grain(pair, kvp):
    for radius in (0.5, 1.5):
        scan = with_grain(*pair.split(), radius, kvp, aluminium_mm=0.5)
        assert is_corrected_unasked(scan, kvp) == (pair == "water titanium")


@pytest.mark.parametrize(("kvp", "top"), [(70, None), (90, None), (120, None), (120, 3071)])
@pytest.mark.parametrize(("grain", "radius"), [("enamel", 0.3), ("titanium", 0.6)])
def test_auto_tells_an_implant_from_enamel_in_hounsfield_units(grain, radius, kvp, top):
    scan = with_grain("water", grain, radius, kvp, aluminium_mm=2.5, scale=6)
    image = plain(scan)
    hounsfield = (image / np.median(image[0][solid(FAN, [])]) * 1000 - 1000).clip(-1024, top)
    stack = Volume.of(hounsfield, (scan.grid.voxel_mm,) * 3, unit="HU")
    assert is_corrected_unasked(stack, kvp) == (grain == "titanium")


@pytest.mark.parametrize("binning", [1, 2, 3])
def test_auto_corrects_a_steel_ball_however_its_slices_graze_it(binning):
    columns = 96 // binning
    geometry = spheres.scan(
        "cone", range(0, 360, 4), columns=columns, rows=columns, column_mm=0.4 * binning
    )
    kev, shares = tube_spectrum(160, copper_mm=1, bins=8)
    path = spheres.exact_projections(geometry, [(0, 0, 0, 5.3, 1)])
    rays = -np.log(np.exp(-path[..., None] * attenuation_per_mm("iron", kev)) @ shares)
    assert is_corrected_unasked(as_scan(rays, geometry), 160)


@pytest.mark.parametrize("photons", [1e6, 1500, 200])
@pytest.mark.parametrize("kvp", [60, 100])
def test_no_metal_is_said_only_of_a_scan_without_any(kvp, photons):
    def says_no_metal(*sample):
        scan = with_grain(*sample, kvp, aluminium_mm=kvp / 20, photons=photons)
        found = survey(scene_of(scan), Request(kvp=kvp))
        return isinstance(found, Finding) and found.level == "info"

    assert says_no_metal("water", "water", 1)
    assert not says_no_metal("water", "aluminium", 3) or photons == 200
    for body in ("water", "acetal", "PTFE"):
        assert not any(says_no_metal(body, "steel", radius) for radius in (0.4, 1.2, 3))


@pytest.mark.parametrize("is_stack", [False, True])
def test_correcting_a_pin_keeps_the_noise_far_from_it(is_stack):
    scan, unpinned = (
        with_grain("water", grain, 0.4, 120, 6, 600, 2) for grain in ("steel", "water")
    )
    volume, outcome = corrected(Volume.of(plain(scan), unit="1/mm") if is_stack else scan, kvp=120)
    far = solid(FAN, [(-4, 2, 0, 6, 1)])
    after, clean = (
        np.std((image - ndimage.gaussian_filter(image, 2))[far])
        for image in (volume[0], plain(unpinned)[0])
    )
    assert outcome.method == "metal-implants"
    assert after == pytest.approx(clean, rel=0.06)


def test_the_default_keeps_the_noise_and_denoise_removes_it():
    scan, region = scan_of(FAN, {"aluminium": [BALL]}, 200, photons=1e4), solid(FAN, [])

    def noise(volume):
        return np.std((volume[0] - ndimage.gaussian_filter(volume[0], 3))[region]) / volume.mean()

    (kept, default), (cleared, asked) = (corrected(scan, kvp=200, denoise=d) for d in (False, True))
    assert (default.applied, default.denoised, asked.denoised) == (True, False, True)
    assert noise(kept) == pytest.approx(noise(plain(scan)), rel=0.15)
    assert noise(cleared) < 0.5 * noise(kept)


@pytest.mark.parametrize("is_stack", [False, True])
@pytest.mark.parametrize("harm", ["none", "erased", "hollowed", "negative air"])
def test_a_volume_that_the_rays_contradict_is_dropped_unless_its_method_was_named(harm, is_stack):
    bones = [(-5, 3, 0, 3.0, 0.2), (6, -4, 0, 2.0, 0.2)]
    scan = as_scan(spheres.exact_projections(FAN, [(*BALL[:4], 0.03), *bones]), FAN)
    scene = scene_of(Volume.of(plain(scan)) if is_stack else scan)
    image = scene.uncorrected[:]
    core = ndimage.binary_erosion(image[0] > 0.1, iterations=3)
    result = {
        "none": 1.1 * image,
        "erased": np.minimum(image, 0.03),
        "hollowed": np.where(core & (np.arange(len(core)) < len(core) / 2), 0, image),
        "negative air": np.where((image < 0.01) & (image != 0), -0.005, image),
    }[harm].astype(np.float32)
    outcome = Outcome("metal", "linearise", True)
    answer = check_consistency(scene, result, outcome, [0], Request())
    assert isinstance(answer, Finding) == (harm != "none")
    _, named = check_consistency(scene, result, outcome, [0], Request(method="linearise"))
    assert [finding.level for finding in named.findings] == ["warn"] * (harm != "none")


def test_a_dropped_correction_leaves_the_plain_result_and_a_warning(monkeypatch):
    monkeypatch.setattr(
        parts, "_correct_beam_hardening", lambda scene, **_: scene.uncorrected[:] - np.float32(0.03)
    )
    scan = scan_of(FAN, {"iron": [BALL, PORE]}, 240)
    volume, outcome = corrected(scan, kvp=240)
    assert np.array_equal(volume, plain(scan))
    assert (outcome.applied, outcome.findings[0].level) == (False, "warn")


@pytest.mark.parametrize("method", ["linearise", "dual-domain", "nmar", "li"])
@pytest.mark.parametrize("sample", ["part", "implant", "tissue"])
def test_a_named_method_is_never_declined(method, sample):
    body, insert = {
        "part": ("aluminium", "iron"),
        "implant": ("water", "iron"),
        "tissue": ("water", "bone"),
    }[sample]
    scan = scan_in_beam((body, 1), insert, 140, 0.3, PINS)
    volume, outcome = corrected(scan, kvp=140, method=method)
    assert (outcome.applied, outcome.method) == (True, method)
    assert not np.array_equal(volume, plain(scan))


def test_what_cannot_be_told_is_not_reported_as_no_metal():
    scan = scan_in_beam(("water", 1), "bone", 100, 0.2, PINS)
    [finding] = corrected(replace(scan, unit="1/pixel"))[1].findings
    assert finding.level == "warn"
    assert "could not tell" in finding.text
    assert "kvp and pixel_mm" in finding.text


def test_a_stack_with_oblong_pixels_is_corrected_as_one_with_square_pixels():
    image = plain(scan_of(FAN, {"iron": [BALL, PORE]}, 240, photons=1e7))
    square, _ = corrected(Volume.of(image, (0.2, 0.2, 0.2)))
    oblong, outcome = corrected(Volume.of(image.repeat(2, 2), (0.2, 0.2, 0.1)))
    region = solid(FAN, [PORE])
    assert outcome.applied
    assert np.std((oblong[..., ::2] - square)[0][region]) < 0.1 * np.std(image[0][region])
