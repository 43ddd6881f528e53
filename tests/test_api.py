import subprocess
import sys

import numpy as np
import pytest

import ctfix
from tests.pipeline.scans import read_tiffs, reconstruct, save
from tests.recon import spheres


def test_importing_loads_no_numpy():
    check = "import sys, ctfix; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_sinogram_array_reconstructs_to_its_attenuation():
    geometry = spheres.scan("parallel", range(180), rows=1)
    sinogram = spheres.exact_projections(geometry)[:, 0]
    kept = sinogram.copy()
    scan = ctfix.open_scan(sinogram, angles_deg=range(180), beam="parallel", pixel_mm=0.5)
    volume = ctfix.reconstruct(scan, engine="cpu")
    assert scan.settings.keys.axis_column == pytest.approx(32, abs=0.25)
    assert volume[0, 36:44, 24:32].mean() == pytest.approx(spheres.BODY, rel=0.01)
    np.testing.assert_array_equal(sinogram, kept)


def test_the_functions_give_what_the_command_writes(tmp_path):
    path = save(tmp_path / "narrow.h5", spheres.scan("fan", column_mm=0.5))
    reconstruct(path, tmp_path / "out", corrections=("truncation",), slices=(1, 2))
    corrected = ctfix.correct(ctfix.open_scan(path, slices=slice(1, 2)), "truncation", engine="cpu")
    np.testing.assert_allclose(corrected, read_tiffs(tmp_path / "out/tiff"), atol=1e-7)


def test_a_clean_slice_comes_back_as_it_was():
    image = np.random.default_rng(0).normal(0, 0.01, (64, 64)).astype(np.float32)
    image[20:44, 16:48] += 1
    np.testing.assert_array_equal(ctfix.correct(image, engine="cpu"), image)


def test_wrong_arguments_are_named():
    with pytest.raises(ctfix.InputError, match="pixel_mm"):
        ctfix.open_scan(np.ones((9, 9)), pixel_m=1)
    with pytest.raises(ctfix.InputError, match="angles"):
        ctfix.open_scan(np.ones((9, 9)), angles_deg=[0, 1])
    with pytest.raises(ctfix.InputError, match="rings"):
        ctfix.correct(np.ones((9, 9)), "rings")
