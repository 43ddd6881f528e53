import subprocess
import sys
from dataclasses import replace

import pytest

from ctfix.errors import InputError
from ctfix.recon import checks, choice, fbp
from ctfix.recon.cpu.engine import CpuEngine


class ShiftedEngine(CpuEngine):
    def backproject(self, chunks, geometry, volume, slab):
        super().backproject(
            chunks, replace(geometry, axis_column=geometry.axis_column + 0.25), volume, slab
        )


@pytest.fixture
def pretend_gpu(monkeypatch, tmp_path):
    """A machine whose ``cuda`` engine is the given class."""
    monkeypatch.setattr(choice.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(choice, "gpu_description", lambda: "a GPU")
    monkeypatch.setattr(choice, "_absence", lambda name: None if name == "cuda" else "absent")
    monkeypatch.setattr("ctfix.recon.projection.load_engine", lambda name: CpuEngine())
    return lambda kind: monkeypatch.setattr(
        fbp, "load_engine", lambda name: kind() if name == "cuda" else CpuEngine()
    )


def test_a_good_engine_is_tested_once_for_each_gpu(pretend_gpu, monkeypatch):
    pretend_gpu(CpuEngine)
    assert choice.choose_engine("auto") == "cuda"
    pretend_gpu(ShiftedEngine)
    assert choice.choose_engine("auto") == "cuda"
    monkeypatch.setattr(choice, "gpu_description", lambda: "another GPU")
    assert choice.choose_engine("auto") == "cpu"


@pytest.mark.parametrize(("kind", "cause"), [(ShiftedEngine, "differs"), (object, "stopped")])
def test_a_bad_engine_is_never_used(pretend_gpu, kind, cause, caplog):
    pretend_gpu(kind)
    assert choice.choose_engine("auto") == "cpu"
    assert cause in caplog.text
    with pytest.raises(InputError, match=cause):
        choice.choose_engine("cuda")


def test_a_missing_engine_is_an_error_that_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(choice, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"github\.com/CERN/TIGRE"):
        choice.choose_engine("tigre")


def test_each_engine_passes_its_self_test(engine):
    assert checks.difference_from_cpu(engine) < choice.LARGEST_DIFFERENCE / 2


def test_without_a_gpu_neither_the_doctor_nor_auto_imports_torch(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
import sys
from ctfix.cli.doctor import doctor
from ctfix.recon.choice import choose_engine
doctor()
print(choose_engine("auto"), "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "cpu    works" in output
    assert "cuda   not available" in output
    assert output.endswith("cpu False\n")
