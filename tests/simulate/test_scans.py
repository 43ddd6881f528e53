import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import ctfix
from ctfix.compute.backend import Backend
from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.physics.spectrum import attenuation_per_mm
from ctfix.pipeline.evaluation import compare, evaluate
from ctfix.pipeline.simulation import simulate
from ctfix.settings.profile import load_user_settings
from ctfix.simulate.objects import FAMILIES, draw, radius_grid
from ctfix.simulate.scan import Exposure, write_scan
from ctfix.simulate.specimen import Specimen
from ctfix.simulate.truth import TRUTH
from tests.operators import spheres
from tests.pipeline.scans import ctfix as command
from tests.pipeline.scans import reconstruct, small_scan

SMALL = ("--set", "columns=96", "--set", "views=120", "--set", "size=48")


def rod(material):
    return Specimen((radius_grid(512, torch.device("cpu")) < 0.75).float()[None, None], [material])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_object_is_repeatable_and_inside_its_circle(family):
    for seed in range(5):
        rngs = np.random.default_rng(seed), np.random.default_rng(seed)
        drawing, again = (draw(FAMILIES[family], 256, rng, rng) for rng in rngs)
        labels = drawing[0]
        assert np.array_equal(drawing, again)
        assert (labels > 0).mean() > 0.005
        assert (labels[radius_grid(256, torch.device("cpu")) > 1.04] > 0).mean() < 0.01


@pytest.mark.parametrize("beam", ["parallel", "fan", "cone"])
def test_one_energy_bin_reconstructs_to_the_truth(tmp_path, beam):
    exposure = Exposure(kvp=120, copper_mm=0, photons=1e9, bins=1)
    write_scan(tmp_path / "a.h5", rod("aluminium"), spheres.projector(beam), exposure)
    volume = ctfix.reconstruct(ctfix.open_scan(tmp_path / "a.h5"))
    with h5py.File(tmp_path / "a.h5") as file:
        truth, kev = file[TRUTH][()], file[TRUTH].attrs["kev"]
    middle = np.s_[len(volume) // 2, 20:45, 20:45]
    assert truth[middle] == pytest.approx(attenuation_per_mm("aluminium", kev))
    assert volume[middle] == pytest.approx(truth[middle], rel=0.02)


def test_a_spectrum_gives_cupping(tmp_path):
    exposure = Exposure(kvp=200, copper_mm=0, photons=1e8)
    write_scan(tmp_path / "a.h5", rod("iron"), spheres.projector("fan"), exposure)
    image = ctfix.reconstruct(ctfix.open_scan(tmp_path / "a.h5"))[0]
    assert image[32, 32] < 0.85 * image[32, 11]


def test_the_commands_simulate_a_cut_scan_of_given_slices_and_score_it(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", (radius_grid(64, "cpu") < 0.95).numpy().astype("f4"))
    scan = tmp_path / "scan.h5"
    done = command("simulate", scan, "--from", tmp_path / "in.tif", "--truncate", 0.4, *SMALL)
    assert done.returncode == 0, done.stderr
    with h5py.File(scan) as file:
        assert file["exchange/data"][:, 0, 0].mean() < 0.95 * file["exchange/data_white"][0, 0, 0]
    scores = json.loads(command("evaluate", scan, scan, "--json").stdout)
    assert scores["psnr_db"] < 15
    assert len(scores["profiles"]["row"]["result"]) == 48


def test_simulate_never_replaces_a_measured_scan(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["exchange/data"] = np.ones((4, 1, 8))
    before = (tmp_path / "scan.h5").read_bytes()
    assert command("simulate", tmp_path / "scan.h5", "--overwrite", *SMALL).returncode == 2
    assert (tmp_path / "scan.h5").read_bytes() == before


def test_scores_agree_with_scikit_image():
    rng = np.random.default_rng(0)
    inside = radius_grid(64, "cpu").numpy() <= 30 / 32
    truth = ndimage.gaussian_filter(rng.random((64, 64)), 2) * inside
    image = (truth + rng.normal(0, 0.02, truth.shape)) * inside
    scores = compare(Volume.of(image[None], unit="1/mm"), Volume.of(truth[None], unit="1/mm"))
    peak = {"data_range": truth.max()}
    assert scores["psnr_db"] == pytest.approx(
        peak_signal_noise_ratio(truth[inside], image[inside], **peak)
    )
    assert scores["ssim"] == pytest.approx(structural_similarity(truth, image, **peak))
    assert (
        compare(Volume.of(3 * truth[None]), Volume.of(truth[None]), match_level=True)["psnr_db"]
        > 100
    )


def test_a_mirrored_scanner_that_turns_the_other_way_reads_its_own_simulation(tmp_path):
    installation = ("rotation=counterclockwise", "flip_columns=true", "flip_rows=true")
    scanner = ("columns=64", "rows=7", "views=90", "pixel_mm=0.8", "axis_column=34", "centre_row=2")
    keys = load_user_settings("microct", (*installation, *scanner, "start_deg=30")).keys
    exposure = Exposure(kvp=90, copper_mm=0, photons=1e8, bins=1)
    simulate(tmp_path / "a.h5", Specimen.generated("animal", 0), keys, exposure, 0, Backend())
    for name, settings in (("told", installation), ("untold", ())):
        reconstruct(tmp_path / "a.h5", tmp_path / name, settings=settings)
        assert evaluate(tmp_path / name, tmp_path / "a.h5", False)["psnr_db"] > 30


def test_a_result_in_16_bits_alone_can_be_scored(tmp_path):
    scan = small_scan(tmp_path / "a.h5")
    reconstruct(scan, tmp_path / "out", formats=("tiff16",))
    assert evaluate(tmp_path / "out", scan, False)["psnr_db"] > 85


def test_a_reference_of_air_is_refused():
    with pytest.raises(InputError, match="only air"):
        compare(Volume.of(np.ones((1, 16, 16))), Volume.of(np.zeros((1, 16, 16))))


def test_scoring_loads_no_pytorch():
    check = "import sys, ctfix.pipeline.evaluation; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
