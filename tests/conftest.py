"""Without a GPU the Triton kernels run in their interpreter, and the GPU tests are skipped.

With ``CTFIX_REQUIRE_ENGINES=cuda,tigre``, a test of those engines fails instead of skipping.
"""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from ctfix.compute import gpu as gpu_memory
from ctfix.operators.tigre import process
from ctfix.pipeline import engines
from tests.interpreter import interpreting
from tests.pretended_gpu import pretended_gpu

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def require(engine, present):
    if not present:
        required = engine in os.environ.get("CTFIX_REQUIRE_ENGINES", "").split(",")
        (pytest.fail if required else pytest.skip)(f"the {engine} engine is not available")


@pytest.fixture(params=["cpu", *engines.GPU_ENGINES])
def engine(request):
    require(request.param, request.param == "cpu" or not engines._absence(request.param))
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    require(request.param, request.param == "cpu" or torch.cuda.is_available())
    return request.param


@pytest.fixture(params=["real", "pretended"])
def gpu(request):
    """Within the test, ``cuda`` is a device."""
    if request.param == "real":
        require("cuda", torch.cuda.is_available())
    with pretended_gpu() if request.param == "pretended" else nullcontext():
        yield


@pytest.fixture
def triton_kernels(monkeypatch):
    """The CUDA engine's kernels: on the GPU, or else in Triton's interpreter on host tensors."""
    with nullcontext() if torch.cuda.is_available() else interpreting():
        from ctfix.operators.cuda import circular

        if not torch.cuda.is_available():
            monkeypatch.setattr(gpu_memory, "upload", torch.as_tensor)
            monkeypatch.setattr(gpu_memory, "budget", lambda: (0, 1 << 30))
            monkeypatch.setattr(
                gpu_memory.GpuArray, "empty", lambda shape: gpu_memory.GpuArray(torch.empty(shape))
            )
        yield circular


@pytest.fixture
def import_tigre_from(monkeypatch):
    """Gives TIGRE's process the model of TIGRE, or a folder that the test names."""

    def put_first(folder):
        process.shared_process().stop()
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")

    put_first(Path(__file__).parent / "operators" / "model_of_tigre")
    yield put_first
    process.shared_process().stop()


@pytest.fixture(params=["cpu", *engines.GPU_ENGINES])
def any_engine(request):
    """Like `engine`, but an absent one is stood in for, by the interpreter or by the model."""
    if request.param != "cpu" and engines._absence(request.param):
        request.getfixturevalue(
            {"cuda": "triton_kernels", "tigre": "import_tigre_from"}[request.param]
        )
    return request.param
