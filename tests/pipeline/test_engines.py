import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ctfix.algorithms import self_test
from ctfix.errors import InputError
from ctfix.operators.cpu import circular as cpu
from ctfix.pipeline import engines


def shifted_backprojection(chunks, geometry, grid):
    return cpu.backproject_fdk(
        chunks, replace(geometry, axis_column=geometry.axis_column + 0.25), grid
    )


SHIFTED = SimpleNamespace(**vars(cpu) | {"backproject_fdk": shifted_backprojection})


@pytest.fixture
def pretend_gpu(monkeypatch, tmp_path):
    """A machine whose ``cuda`` engine has the given kernels."""
    monkeypatch.setattr(engines.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(engines, "gpu_description", lambda: "a GPU")
    monkeypatch.setattr(engines, "_absence", lambda name: None if name == "cuda" else "absent")
    return lambda kernels: monkeypatch.setattr(
        "ctfix.operators.projector.kernels_of", lambda name: kernels if name == "cuda" else cpu
    )


def test_a_good_engine_is_tested_once_for_each_gpu(pretend_gpu, monkeypatch):
    pretend_gpu(cpu)
    assert engines.choose_engine("auto") == "cuda"
    pretend_gpu(SHIFTED)
    assert engines.choose_engine("auto") == "cuda"
    monkeypatch.setattr(engines, "gpu_description", lambda: "another GPU")
    assert engines.choose_engine("auto") == "cpu"


@pytest.mark.parametrize(("kind", "cause"), [(SHIFTED, "differs"), (object, "stopped")])
def test_a_bad_engine_is_never_used(pretend_gpu, kind, cause, caplog):
    pretend_gpu(kind)
    assert engines.choose_engine("auto") == "cpu"
    assert cause in caplog.text
    with pytest.raises(InputError, match=cause):
        engines.choose_engine("cuda")


def test_a_missing_engine_is_an_error_that_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"github\.com/CERN/TIGRE"):
        engines.choose_engine("tigre")


def test_each_engine_passes_its_self_test(engine):
    assert self_test.difference_from_cpu(engine) < engines.LARGEST_DIFFERENCE / 2


def test_without_a_gpu_neither_the_doctor_nor_auto_imports_torch(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
import sys
from ctfix.cli.doctor import doctor
from ctfix.pipeline.engines import choose_engine
doctor()
print(choose_engine("auto"), "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "cpu    works" in output
    assert "cuda   not available" in output
    assert output.endswith("cpu False\n")
