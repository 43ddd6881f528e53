"""A sample's own structure is no fault, and a warning names what can still be done."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy import ndimage

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.corrections.denoise import denoise
from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.geometry import CircularGeometry
from ctfix.operators import Projector
from ctfix.qa import noise_spectrum, rings, slices
from ctfix.qa.advice import RunDetails, advice
from ctfix.qa.assess import Comparison, assess
from ctfix.qa.length_unit import check_length_unit
from ctfix.qa.noise_image import reconstruct_noise
from ctfix.qa.summary import summarise_volume
from ctfix.qa.verdict import limits_in
from ctfix.settings.profile import Keys
from tests.operators import spheres
from tests.pipeline import scans
from tests.qa.test_planted_faults import FAN, examine, exceeded

BACKEND = Backend()
Y, X = np.indices((300, 300)) - 149.5
RADIUS = np.hypot(Y, X)


def project(image, geometry):
    return Projector(geometry, geometry.default_grid()).forward(image[None])[:]


def scan_of(sinogram, geometry, filter):
    return Projections(sinogram, geometry, geometry.default_grid(), filter)


def trabeculae(size, width):
    pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(size, size)), width)
    inside = np.hypot(*np.indices((size, size)) - (size - 1) / 2) < 0.4 * size
    return ndimage.gaussian_filter(1.0 * ((pattern > 0) & inside), 0.5).astype(np.float32), inside


@pytest.mark.parametrize("name", ["ramp", "hann"])
@pytest.mark.parametrize(
    "angles_deg",
    [np.arange(120) * 1.5, np.arange(400) * -0.9, np.arange(233) * 111.246 % 180],
    ids=["few views", "full turn", "golden ratio"],
)
def test_noise_from_the_projections_is_the_noise_and_not_the_texture(angles_deg, name):
    geometry = CircularGeometry.create("parallel", angles_rad=np.radians(angles_deg), columns=160)
    bone, inside = trabeculae(160, 1.2)
    sinogram = project(bone, geometry)
    noise = np.random.default_rng(1).normal(0, 2, sinogram.shape).astype(np.float32)
    true = reconstruct(scan_of(noise, geometry, name), BACKEND).data[:][0][inside].std()
    with_noise, without = (
        reconstruct_noise(scan_of(one, geometry, name), 0, 1, BACKEND)[inside].std()
        for one in (sinogram + noise, sinogram)
    )
    assert with_noise == pytest.approx(true, rel=0.15)
    assert without < 0.25 * true


@pytest.mark.parametrize("sample", ["bone", "winding"])
def test_a_stacks_texture_is_neither_noise_nor_rings(sample):
    winding = (1 + 0.5 * np.sin(2 * np.pi * RADIUS / 7 + np.arctan2(Y, X))) * (RADIUS < 125)
    image = trabeculae(300, 1.5)[0] if sample == "bone" else winding
    noisy = image + np.random.default_rng(0).normal(0, 0.02, image.shape)
    normalised = slices.normalise(noisy.astype(np.float32), "1/mm")
    assert noise_spectrum.sigma(
        noise_spectrum.from_quiet_patches(normalised)
    ) * normalised.contrast == pytest.approx(0.02, rel=0.4)
    assert rings.measure_ripple(normalised) < 0.02


def test_layers_centred_on_the_axis_are_no_rings_but_stripes_among_them_are(tmp_path):
    layers = [(0, 0, 0, r, 0.012 * (-1) ** n) for n, r in enumerate(np.arange(14, 2, -0.8))]
    sinogram = spheres.exact_projections(FAN, [(0, 0, 0, 15, 0.03), *layers])
    stripes = np.random.default_rng(1).normal(0, 0.02, FAN.columns)
    assert "rings" not in exceeded(examine(tmp_path / "clean", sinogram))
    assert "rings" in exceeded(examine(tmp_path / "striped", sinogram + stripes))


@pytest.mark.parametrize("is_stack", [False, True])
@pytest.mark.parametrize("name", ["ramp", "hann"])
@pytest.mark.parametrize("sample", ["disc", "bone"])
def test_noise_before_and_after_denoising_is_the_error_against_a_clean_scan(sample, name, is_stack):
    geometry = CircularGeometry.create(
        "parallel", angles_rad=np.radians(np.arange(180)), columns=160
    )
    bone, inside = trabeculae(160, 2)
    sinogram = project(bone if sample == "bone" else inside.astype("f4"), geometry)
    scan = scan_of(
        sinogram + np.random.default_rng(1).normal(0, 3, sinogram.shape).astype("f4"),
        geometry,
        name,
    )
    clean, plain = (reconstruct(one, BACKEND) for one in (replace(scan, data=sinogram), scan))
    smooth, _ = denoise(plain, BACKEND)
    pair = Comparison(0, plain.data[:][0], smooth.data[:][0])
    measures = assessed(smooth, plain if is_stack else scan, [pair]).measures
    inner = ndimage.binary_erosion(inside, iterations=5)
    before, after = (
        float((one - clean.data[:][0])[inner].std()) / measures["contrast"]
        for one in (pair.before, pair.after)
    )
    assert measures["noise_before"] == pytest.approx(before, rel=0.2)
    assert measures["noise"] == pytest.approx(after, rel=0.3, abs=0.1 * before)


def assessed(volume, original, comparisons=()):
    run = RunDetails(keys=Keys(), outcomes=[], geometry=None)
    summary = summarise_volume(volume.data, BACKEND)
    return assess(volume, summary, original, {}, limits_in(Keys()), run, comparisons, BACKEND)


def stack_findings(image):
    noisy = ndimage.gaussian_filter(image, 0.6) + np.random.default_rng(0).normal(0, 0.02, Y.shape)
    volume = Volume.of(0.02 * noisy[None].astype("f4"), unit="1/mm")
    return {one.level: one.text for one in assessed(volume, volume).findings}


def test_a_stacks_centred_layers_are_told_from_rings_by_the_air_around_them():
    layers = 1 + 0.4 * np.sin(2 * np.pi * RADIUS / 6)
    circles = np.interp(RADIUS, np.arange(220), np.random.default_rng(1).normal(0, 0.2, 220))
    assert set(stack_findings(layers * (RADIUS < 120))) == {"info"}
    assert "cannot tell" not in (found := stack_findings((RADIUS < 120) + circles))["warn"]
    assert found["warn"].startswith("Rings")
    assert "cannot tell" in stack_findings(layers * (RADIUS < 147))["warn"]


def test_noise_does_not_turn_centred_layers_into_rings(tmp_path):
    layers = [(0, 0, 0, r, 0.012 * (-1) ** n) for n, r in enumerate(np.arange(14, 2, -0.8))]
    sinogram = spheres.exact_projections(FAN, [(0, 0, 0, 15, 0.03), *layers])
    assert "rings" not in exceeded(examine(tmp_path, sinogram, photons=300))


def test_shells_of_graded_density_are_not_said_to_be_beam_hardening():
    assert not stack_findings((0.8 + 0.12 * (RADIUS // 30)) * (RADIUS < 120))
    assert "cannot tell" in stack_findings((0.8 + RADIUS / 300) * (RADIUS < 120))["warn"]


@pytest.mark.parametrize(("around", "contrast"), [(1, 1), (0.1, 30), (0, 30)])
def test_a_steel_pin_does_not_set_the_contrast_of_the_plastic_around_it(around, contrast):
    image = np.where(np.hypot(Y - 30, X) < 35, 30, around * (RADIUS < 120))
    image = image + np.random.default_rng(0).normal(0, 0.02, Y.shape)
    assert slices.normalise(image.astype("f4"), "1/mm").contrast == pytest.approx(contrast, 0.05)


def test_cupping_of_steel_in_plastic_is_still_measured():
    image = np.where(RADIUS < 40, 20 + 8 * (RADIUS / 40) ** 2, RADIUS < 120).astype("f4")
    assert slices.measure_cupping(slices.normalise(image, "1/mm")) > 0.15


def test_a_hollow_parts_floor_is_no_cupping():
    wall = 1.0 * (np.abs(RADIUS - 100) < 4)
    floor = np.where(RADIUS < 104, 0.7 + 0.4 * RADIUS / 104, 0).astype(np.float32)
    normalised = slices.normalise(floor, "1/mm")
    assert slices.measure_cupping(normalised, [floor, floor]) > 0.15
    assert slices.measure_cupping(normalised, [wall, floor]) is None


@pytest.mark.parametrize("beam", ["fan", "parallel"])
@pytest.mark.parametrize(
    ("factor", "is_wrong"), [(1e-3, True), (0.05, False), (5, False), (1e3, True)]
)
def test_lengths_in_metres_or_micrometres_are_noticed(beam, factor, is_wrong):
    geometry = spheres.scan(beam)
    lengths = {name: value * factor for name, value in vars(geometry).items() if "_mm" in name}
    scan = scan_of(np.zeros((1, 1, 1)), replace(geometry, **lengths), "ramp")
    assert bool(check_length_unit(scan, contrast=0.023 / factor, kvp=120)) == is_wrong


METAL_LEFT = Outcome("metal", "auto", False, (Finding("info", ""),))


@pytest.mark.parametrize("measure", ["cupping", "streaks"])
@pytest.mark.parametrize(
    ("outcomes", "automatic", "is_advised"),
    [
        ([], (), True),
        ([METAL_LEFT], ("metal",), True),
        ([METAL_LEFT], (), False),
        ([replace(METAL_LEFT, applied=True)], ("metal",), False),
        ([replace(METAL_LEFT, findings=(Finding("warn", "dropped"),))], ("metal",), False),
    ],
)
def test_the_metal_correction_is_advised_only_if_untried(measure, outcomes, automatic, is_advised):
    run = RunDetails(
        keys=Keys(), outcomes=outcomes, geometry=FAN, automatic=automatic, has_dense_spots=True
    )
    text = advice(measure, run)
    assert ("ctfix metal" in text) == is_advised
    assert ("did not remove" in text or "is left" in text) == any(one.applied for one in outcomes)


def test_no_option_is_advised_that_is_in_use_or_that_a_stack_lacks():
    used = Keys(rings=True, filter="hann", denoise=True)
    for measure in ("noise", "rings"):
        assert "--set" in advice(measure, RunDetails(keys=Keys(), outcomes=[], geometry=FAN))
        assert "--set" not in advice(measure, RunDetails(keys=Keys(), outcomes=[], geometry=None))
        assert "--" not in advice(
            measure, RunDetails(keys=used, outcomes=[], geometry=FAN, binning=2)
        )


def test_values_below_an_unknown_air_level_are_not_called_streaks(tmp_path):
    geometry = spheres.scan("parallel", range(180), columns=96, column_mm=0.15)
    hollow = [(0, 0, 0, 12, 0.1), (2, 1, 0, 3, -0.1)]
    scans.save(path := tmp_path / "cut.h5", geometry, spheres.exact_projections(geometry, hollow))
    with h5py.File(path, "r+") as file:
        file["exchange/data"][...] = np.rint(3e4 * np.exp(-file["exchange/data"][()]))
        file["ctfix/geometry"].attrs["values"] = "counts"
    said = " ".join(one["text"] for one in scans.reconstruct(path, tmp_path / "out")["findings"])
    assert "whose level is unknown" in said and "Dark streaks" not in said
