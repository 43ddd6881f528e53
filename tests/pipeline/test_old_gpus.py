"""A GPU that PyTorch reports as available, but has no kernels for."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from ctfix.cli.doctor import doctor
from ctfix.cli.train import TrainingOptions
from ctfix.cli.train_run import truncation_recipe
from ctfix.errors import InputError
from ctfix.pipeline import engines, steps
from ctfix.pipeline.job import Options

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nAnd advice."


class NoKernels(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if str((keywords or {}).get("device")).startswith("cuda"):
            raise RuntimeError(NO_KERNEL)
        return function(*arguments, **keywords or {})


@pytest.fixture(autouse=True)
def old_gpu(monkeypatch):
    monkeypatch.setattr(engines, "gpu_description", lambda: "GeForce GTX 1080, CUDA 13.0")
    monkeypatch.setattr(engines, "find_spec", lambda name: name == "triton")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with NoKernels():
        yield


def test_a_run_takes_the_cpu_and_says_why(caplog):
    backend = steps.create_backend(Options(), None, lambda *_: None)
    assert (backend.engine, backend.model_device, backend.preparation_device) == ("cpu",) * 3
    assert "no kernel image" in caplog.text and "And advice" not in caplog.text
    with pytest.raises(InputError, match="Install a build"):
        engines.choose_engine("cuda")


def test_training_takes_the_cpu_and_says_why(caplog):
    assert truncation_recipe("stack", (), (), TrainingOptions()).device.type == "cpu"
    assert "no kernel image" in caplog.text


def test_the_doctor_names_the_cause_and_finds_no_fault(capsys):
    doctor()
    said = capsys.readouterr().out
    assert "no kernel image" in said and "takes cpu, and models run on cpu" in said
