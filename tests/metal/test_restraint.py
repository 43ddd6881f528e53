"""What the metal correction does unasked, what it drops, and what a named method overrules."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from ctfix.blocks.workspace import Workspace
from ctfix.correction import Request
from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.metal import parts
from ctfix.metal.consistency import checked
from ctfix.metal.scene import Scene
from ctfix.simulate.physics import attenuation_per_mm, tube_spectrum
from tests.metal.test_correction import (
    BALL,
    BUSHES,
    PINS,
    PORE,
    SCANS,
    corrected,
    hollow,
    plain,
    scan_of,
    solid,
)
from tests.recon import spheres

FAN = SCANS["fan"]


def scan_in_beam(body, insert, kvp, copper_mm, shapes=BUSHES):
    """A ball of ``body``, which is a material and its density's share, that holds ``insert``."""
    kev, shares = tube_spectrum(kvp, copper_mm, aluminium_mm=0.5)
    name, density = body
    outer, inner = (spheres.exact_projections(FAN, s) for s in ([BALL, *hollow(shapes)], shapes))
    depth = density * outer[..., None] * attenuation_per_mm(name, kev)
    depth += inner[..., None] * attenuation_per_mm(insert, kev)
    return Projections(-np.log(np.exp(-depth) @ shares).astype(np.float32), FAN)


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
    stack = Volume(image / np.median(image[0][solid(FAN, PINS)]) * 1000 - 1000, unit="HU")
    assert not corrected(stack, is_automatic=True)[1].applied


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
    scan = Projections(spheres.exact_projections(FAN, [(*BALL[:4], 0.03), *bones]), FAN)
    scene = Scene.of(Volume(plain(scan)) if is_stack else scan, Workspace())
    image = scene.raw[:]
    core = ndimage.binary_erosion(image[0] > 0.1, iterations=3)
    result = {
        "none": 1.1 * image,
        "erased": np.minimum(image, 0.03),
        "hollowed": np.where(core & (np.arange(len(core)) < len(core) / 2), 0, image),
        "negative air": np.where((image < 0.01) & (image != 0), -0.005, image),
    }[harm].astype(np.float32)
    outcome = Outcome("metal", "linearise", True)
    answer = checked(scene, result, outcome, [0], Request())
    assert isinstance(answer, Finding) == (harm != "none")
    _, named = checked(scene, result, outcome, [0], Request(method="linearise"))
    assert [finding.level for finding in named.findings] == ["warn"] * (harm != "none")


def test_a_dropped_correction_leaves_the_plain_result_and_a_warning(monkeypatch):
    monkeypatch.setattr(parts, "_linearised", lambda scene, **_: scene.raw[:] - np.float32(0.03))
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
    is_unchanged = sample == "tissue" and method in ("nmar", "li")  # there is no trace to bridge
    assert np.array_equal(volume, plain(scan)) == is_unchanged


def test_what_cannot_be_told_is_not_reported_as_no_metal():
    scan = scan_in_beam(("water", 1), "bone", 100, 0.2, PINS)
    [finding] = corrected(replace(scan, unit="1/pixel"))[1].findings
    assert finding.level == "warn"
    assert "could not tell" in finding.text
    assert "kvp and pixel_mm" in finding.text


def test_a_stack_with_oblong_pixels_is_corrected_as_one_with_square_pixels():
    image = plain(scan_of(FAN, {"iron": [BALL, PORE]}, 240, photons=1e7))
    square, _ = corrected(Volume(image, (0.2, 0.2, 0.2)))
    oblong, outcome = corrected(Volume(image.repeat(2, 2), (0.2, 0.2, 0.1)))
    region = solid(FAN, [PORE])
    assert outcome.applied
    assert np.std((oblong[..., ::2] - square)[0][region]) < 0.1 * np.std(image[0][region])
