"""A sample's own structure is no fault, and a warning names what can still be done."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from ctfix.blocks.workspace import Workspace
from ctfix.data import Finding, Outcome, Projections
from ctfix.geometry import Geometry
from ctfix.profile import Keys
from ctfix.qa import slices
from ctfix.qa.advice import Circumstances, advice
from ctfix.qa.noise import noise_image
from ctfix.qa.scale import scale_findings
from ctfix.recon.fbp import reconstruct
from ctfix.recon.projection import project
from tests.qa.test_planted_faults import FAN, examine, exceeded
from tests.recon import spheres

WORK = Workspace()
Y, X = np.indices((300, 300)) - 149.5
RADIUS = np.hypot(Y, X)


def trabeculae(size, grain):
    pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(size, size)), grain)
    inside = np.hypot(*np.indices((size, size)) - (size - 1) / 2) < 0.4 * size
    return ndimage.gaussian_filter(1.0 * ((pattern > 0) & inside), 0.5).astype(np.float32), inside


@pytest.mark.parametrize("name", ["ramp", "hann"])
@pytest.mark.parametrize(
    "angles_deg",
    [np.arange(120) * 1.5, np.arange(400) * -0.9, np.arange(233) * 111.246 % 180],
    ids=["few views", "full turn", "golden ratio"],
)
def test_noise_from_the_projections_is_the_noise_and_not_the_texture(angles_deg, name):
    geometry = Geometry.create("parallel", angles_rad=np.radians(angles_deg), columns=160)
    bone, inside = trabeculae(160, 1.2)
    rays = project(bone[None], geometry, WORK)[:]
    noise = np.random.default_rng(1).normal(0, 2, rays.shape).astype(np.float32)
    true = reconstruct(Projections(noise, geometry, name), WORK).data[:][0][inside].std()
    with_noise, without = (
        noise_image(Projections(one, geometry, name), 0, 1, WORK)[inside].std()
        for one in (rays + noise, rays)
    )
    assert with_noise == pytest.approx(true, rel=0.15)
    assert without < 0.25 * true


@pytest.mark.parametrize("sample", ["bone", "winding"])
def test_a_stacks_texture_is_neither_noise_nor_rings(sample):
    winding = (1 + 0.5 * np.sin(2 * np.pi * RADIUS / 7 + np.arctan2(Y, X))) * (RADIUS < 125)
    image = trabeculae(300, 1.5)[0] if sample == "bone" else winding
    noisy = image + np.random.default_rng(0).normal(0, 0.02, image.shape)
    scene = slices.find_scene(noisy.astype(np.float32), "1/mm")
    assert slices.noise(scene) * scene.contrast == pytest.approx(0.02, rel=0.4)
    assert slices.rings(scene) < 0.02


def test_layers_centred_on_the_axis_are_no_rings_but_stripes_among_them_are(tmp_path):
    layers = [(0, 0, 0, r, 0.012 * (-1) ** n) for n, r in enumerate(np.arange(14, 2, -0.8))]
    rays = spheres.exact_projections(FAN, [(0, 0, 0, 15, 0.03), *layers])
    stripes = np.random.default_rng(1).normal(0, 0.02, FAN.columns)
    assert "rings" not in exceeded(examine(tmp_path / "clean", rays))
    assert "rings" in exceeded(examine(tmp_path / "striped", rays + stripes))


def test_a_hollow_parts_floor_is_no_cupping():
    wall = 1.0 * (np.abs(RADIUS - 100) < 4)
    floor = np.where(RADIUS < 104, 0.7 + 0.4 * RADIUS / 104, 0).astype(np.float32)
    scene = slices.find_scene(floor, "1/mm")
    assert slices.cupping(scene, [floor, floor]) > 0.15
    assert slices.cupping(scene, [wall, floor]) is None


@pytest.mark.parametrize("beam", ["fan", "parallel"])
@pytest.mark.parametrize(
    ("factor", "is_wrong"), [(1e-3, True), (0.05, False), (5, False), (1e3, True)]
)
def test_lengths_in_metres_or_micrometres_are_noticed(beam, factor, is_wrong):
    geometry = spheres.scan(beam)
    lengths = {name: value * factor for name, value in vars(geometry).items() if "_mm" in name}
    scan = Projections(np.zeros((1, 1, 1)), replace(geometry, **lengths))
    assert bool(scale_findings(scan, contrast=0.023 / factor, kvp=120)) == is_wrong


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
    case = Circumstances(
        keys=Keys(), outcomes=outcomes, geometry=FAN, automatic=automatic, has_dense_spots=True
    )
    assert ("ctfix metal" in advice(measure, case)) == is_advised


def test_no_option_is_advised_that_is_in_use_or_that_a_stack_lacks():
    used = Keys(rings=True, filter="hann", denoise=True)
    for measure in ("noise", "rings"):
        assert "--set" in advice(measure, Circumstances(keys=Keys(), outcomes=[], geometry=FAN))
        assert "--set" not in advice(
            measure, Circumstances(keys=Keys(), outcomes=[], geometry=None)
        )
        assert "--" not in advice(
            measure, Circumstances(keys=used, outcomes=[], geometry=FAN, binning=2)
        )
