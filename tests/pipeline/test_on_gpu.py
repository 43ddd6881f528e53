"""Whole commands on a GPU: what they give, what crosses to the GPU, and how much it holds."""

import h5py
import numpy as np
import pytest

from ctfix.algorithms.fdk import reconstruct
from ctfix.cli.doctor import doctor
from ctfix.compute.backend import Backend
from ctfix.corrections import Request
from ctfix.errors import CtfixError
from ctfix.pipeline import engines
from ctfix.pipeline.job import Job, Options
from ctfix.pipeline.run import run
from ctfix.pipeline.steps import run_correction
from ctfix.prepare import self_test
from ctfix.prepare.rings.sectors import SECTORS
from tests.corrections.truncation import test_correction as cuts
from tests.pipeline.scans import read_tiffs
from tests.prepare.scenes import BEADS, Rig
from tests.pretended_gpu import pretended_gpu

RIG = Rig(rows=40, tilt_deg=1, angles_deg=np.arange(0, 360, 6.0))
KEYS = RIG.keys | {"axis_column": RIG.axis, "axis_tilt_deg": 1, "arc_deg": 360, "rings": True}
PIXELS = len(RIG.angles_deg) * RIG.rows * RIG.columns
WIDE = ((0.7, -0.3, None, 16.0, 0.03), *BEADS[1:])


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Gives the slices. The engine is taken to work, and the test of preparation to pass."""
    monkeypatch.setattr(engines, "_absence", lambda name: None)
    monkeypatch.setattr(engines, "failure", lambda *_, **__: None)
    monkeypatch.setattr(engines, "gpu_description", lambda: "a GPU")
    monkeypatch.setattr(engines, "torch_problem", lambda: None)

    def slices(engine, shapes=BEADS, corrections=()):
        rng = np.random.default_rng(0)
        gains = 2e4 * rng.normal(1, 0.02, (RIG.rows, RIG.columns))
        with h5py.File(tmp_path / "scan.h5", "w") as file:
            file["exchange/data"] = rng.poisson(gains * np.exp(-RIG.project(shapes))).astype("u2")
            file["exchange/data_white"] = np.full((1, *gains.shape), 2e4)
        options = Options(engine=engine, settings=tuple(f"{k}={v}" for k, v in KEYS.items()))
        paths = {"source": tmp_path / "scan.h5", "output": tmp_path / engine}
        job = Job(command="reconstruct", corrections=corrections, options=options, **paths)
        report = run(job, lambda *_: None)
        assert [one["applied"] for one in report["corrections"]] == [True] * len(corrections)
        return read_tiffs(tmp_path / engine / "tiff")

    return slices


@pytest.mark.parametrize("case", [(BEADS, ()), (WIDE, ("truncation",))], ids=["plain", "cut"])
def test_the_slices_are_those_of_the_cpu(gpu, command, case):
    np.testing.assert_allclose(command("cuda", *case), command("cpu", *case), atol=2e-4)


def test_the_counts_go_up_once_and_only_the_slices_come_down(command):
    with pretended_gpu() as device:
        volume = command("cuda")
    assert 2 * PIXELS < device.uploaded < 2.5 * PIXELS
    sums_per_sector = 2 * 4 * SECTORS * RIG.rows * RIG.columns
    sinogram = 4 * PIXELS / RIG.rows  # the report shows one, and measures the noise in a few
    assert 0 < device.downloaded - volume.nbytes - sums_per_sector < 7 * sinogram


def test_continued_views_are_filtered_where_they_are_made():
    scan, backend = cuts.scan_of(cuts.SCANS["cone"]), Backend(engine="cuda", model_device="cuda")
    with pretended_gpu() as device:
        continued, _ = run_correction("truncation", scan, backend, Request())
        uploaded, downloaded = device.uploaded, device.downloaded
        volume = reconstruct(continued, backend).data
    assert device.uploaded - uploaded < 0.02 * scan.data.nbytes
    assert device.downloaded - downloaded == volume.nbytes


@pytest.mark.parametrize("times_the_scan", [0.5, 3.5])
def test_a_small_gpu_is_enough(command, times_the_scan):
    """The second holds the scan, and little else."""
    with pretended_gpu(total_bytes=int(times_the_scan * 4 * PIXELS)):
        found = command("cuda")
    np.testing.assert_allclose(found, command("cpu"), atol=2e-4)


def flip_on_the_cpu_only(block, axes):
    return np.flip(block, axes) if isinstance(block, np.ndarray) else block


def test_frames_stay_on_the_cpu_if_the_gpu_fails_to_prepare_them(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(engines.platformdirs, "user_cache_path", lambda name: tmp_path)
    with pretended_gpu():
        with monkeypatch.context() as patch:
            patch.setattr("ctfix.prepare.detector.flip", flip_on_the_cpu_only)
            assert engines.choose_preparation_device("cuda", self_test.difference_from_cpu) == "cpu"
        assert "not used to prepare frames: its self-test differs" in caplog.text
        assert engines.choose_preparation_device("cuda", self_test.difference_from_cpu) == "cuda"
    assert engines.choose_preparation_device("tigre", self_test.difference_from_cpu) == "cpu"


def test_the_doctor_checks_preparation(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(engines.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(engines, "_absence", lambda name: None if name == "cuda" else "absent")
    with pretended_gpu():
        doctor()
        assert "Frames are prepared on the GPU." in capsys.readouterr().out
        monkeypatch.setattr("ctfix.prepare.cuda.pixels.normalise", None)
        with pytest.raises(CtfixError, match="Failed the self-test: preparation"):
            doctor()
