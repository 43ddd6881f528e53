import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ctfix
from tests.operators import spheres
from tests.pipeline.scans import read_tiffs, reconstruct, save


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


def test_the_manuals_example_of_the_operator_works(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs/commands.md").read_text("utf-8")
    example = re.search(r"### The projection operator.*?```python\n(.*?)```", manual, re.S)[1]
    monkeypatch.chdir(save(tmp_path / "scan.h5", spheres.scan("cone")).parent)
    exec(example, found := {})
    A, x, y, better = (found[name] for name in ("A", "x", "y", "better"))
    assert np.linalg.norm(A.forward(better) - y) < np.linalg.norm(A.forward(x) - y)
    assert np.allclose(found["backprojected"], A.adjoint(y)[1:2], rtol=1e-4, atol=1e-6)
    # Half way through the turn, the helix is level with the circle.
    error = np.linalg.norm(found["helical_views"] - A.forward(x), axis=(1, 2))
    assert error[len(y) // 2] < 0.5 * error[0]


def test_a_clean_slice_comes_back_as_it_was():
    image = np.random.default_rng(0).normal(0, 0.01, (64, 64)).astype(np.float32)
    image[20:44, 16:48] += 1
    np.testing.assert_array_equal(ctfix.correct(image, engine="cpu"), image)


@pytest.fixture(scope="module")
def sinogram():
    return spheres.exact_projections(spheres.scan("parallel", range(180), rows=1))[:, 0]


def volume_of(array, **more):
    keys = {"beam": "parallel", "arc_deg": 180, "pixel_mm": np.array([0.5, 0.5]), "axis_column": 32}
    return ctfix.reconstruct(ctfix.open_scan(array, **keys, **more), engine="cpu")


def test_an_arrays_type_and_layout_do_not_matter(sinogram, tmp_path):
    np.save(tmp_path / "a.npy", sinogram)
    mapped, strided = np.load(tmp_path / "a.npy", "r"), np.repeat(sinogram, 2, axis=1)[:, ::2]
    for array in (
        sinogram.astype("f8"),
        sinogram.astype(">f4"),
        mapped,
        strided,
        sinogram.tolist(),
    ):
        np.testing.assert_allclose(volume_of(array), volume_of(sinogram), atol=1e-7)


def test_flats_and_darks_can_be_arrays(sinogram):
    rng = np.random.default_rng(0)
    dark, gain = rng.integers(500, 900, 65), rng.integers(30000, 50000, 65)
    counts = np.round(dark + gain * np.exp(-sinogram)).astype(">u2")
    volume = volume_of(counts, flats=np.stack([dark + gain] * 3), darks=dark)
    np.testing.assert_allclose(volume, volume_of(sinogram), atol=0.01 * spheres.BODY)


def test_a_result_shares_no_memory_with_its_input_or_its_scan(sinogram):
    slices = volume_of(sinogram)
    kept, stack = slices.copy(), ctfix.open_scan(slices, kind="stack")
    for result in (ctfix.reconstruct(stack), ctfix.correct(stack, "truncation")):
        result[:] = -1
    np.testing.assert_array_equal(slices, kept)
    np.testing.assert_array_equal(ctfix.reconstruct(stack), kept)


def test_correcting_says_what_it_did_and_leaves_the_scan_as_it_was(tmp_path):
    scan = ctfix.open_scan(save(tmp_path / "narrow.h5", spheres.scan("fan", column_mm=0.5)))
    kept, outcomes = scan.subject.data[:].copy(), []
    ctfix.correct(scan, "truncation", engine="cpu", on_outcome=outcomes.append)
    assert [(one.correction, one.applied) for one in outcomes] == [("truncation", True)]
    np.testing.assert_array_equal(scan.subject.data[:], kept)


def test_a_scan_shows_as_one_line_without_its_patient(tmp_path):
    reconstruct(save(tmp_path / "Patient.h5", spheres.scan("fan")), tmp_path / "out")
    assert "fan beam, axis at column 32" in repr(ctfix.open_scan(tmp_path / "Patient.h5"))
    shown = repr(ctfix.open_scan(tmp_path / "out/dicom"))
    assert "slices" in shown and "Patient" not in shown and len(shown) < 100


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pixel_m", 1),
        ("angles_deg", [0, 1]),
        ("flats", np.ones((9, 3))),
        ("darks", "darks.tif"),
        ("kind", "slices"),
        ("slices", 0),
        ("slices", slice(0, 4, 2)),
        ("binning", 0),
        ("part", 1),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(ctfix.InputError, match=name):
        ctfix.open_scan(np.ones((9, 9)), **{name: value})


def test_a_wrong_call_is_explained():
    with pytest.raises(ctfix.InputError, match="rings"):
        ctfix.correct(np.ones((9, 9)), "rings")
    with pytest.raises(ctfix.InputError, match="complex"):
        ctfix.correct(np.ones((9, 9), complex))
    for function in (ctfix.reconstruct, ctfix.correct):
        with pytest.raises(ctfix.InputError, match="open_scan"):
            function("scan.h5")


def test_an_axis_that_leaves_no_field_of_view_is_refused():
    views = np.random.default_rng(0).random((90, 4, 64), np.float32)
    lengths = {"source_to_axis_mm": 100, "source_to_detector_mm": 200, "pixel_mm": 1}
    keys = {"beam": "fan", "detector": "curved", "arc_deg": 200, "values": "line_integrals"}
    with pytest.raises(ctfix.InputError, match="axis_column"):
        ctfix.open_scan(views, axis_column=63, binning=2, **lengths, **keys)
