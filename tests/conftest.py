"""Without a GPU the Triton kernels run in their interpreter, and the GPU tests are skipped.

With ``CTFIX_REQUIRE_ENGINES=cuda,tigre``, a test of those engines fails instead of skipping.
"""

import os
from contextlib import nullcontext

import pytest
import torch

from ctfix.recon import choice
from tests.interpreter import interpreting
from tests.pretended_gpu import pretended_gpu

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def require(engine, present):
    if not present:
        required = engine in os.environ.get("CTFIX_REQUIRE_ENGINES", "").split(",")
        (pytest.fail if required else pytest.skip)(f"the {engine} engine is not available")


@pytest.fixture(params=["cpu", *choice.GPU_ENGINES])
def engine(request):
    require(request.param, request.param == "cpu" or not choice._absence(request.param))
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
def triton_device():
    """Where Triton's kernels run: on the GPU, or else in the interpreter."""
    has_gpu = torch.cuda.is_available()
    with nullcontext() if has_gpu else interpreting():
        yield "cuda" if has_gpu else "cpu"
