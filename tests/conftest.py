"""Without a GPU the Triton kernels run in their interpreter, and the GPU tests are skipped.

With ``CTFIX_REQUIRE_ENGINES=cuda,tigre``, a test of those engines fails instead of skipping.
"""

import os

import pytest
import torch

from ctfix.recon import choice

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


@pytest.fixture
def triton_device(monkeypatch):
    """Where Triton's kernels run: on the GPU, or else in the interpreter."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    if torch.cuda.is_available():
        return "cuda"
    patch = interpreter._patch_lang_tensor

    def patch_for_new_numpy(tensor, scope):
        """Triton 3.6 calls int() on an array of one element, which NumPy 2.4 refuses."""
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_for_new_numpy)
    return "cpu"
