"""Every correction gives on a GPU, and in bfloat16, what it gives on the CPU in float32."""

from functools import cache

import numpy as np
import pytest
import torch

from ctfix.compute.backend import Backend
from ctfix.compute.gpu import GpuArray
from ctfix.corrections import Request
from ctfix.data import Volume
from ctfix.networks import unet
from ctfix.pipeline.steps import as_volume, run_correction
from tests.corrections.metal import test_correction as metals
from tests.corrections.truncation import test_correction as cuts
from tests.pretended_gpu import pretended_gpu

SCANS = {
    "cut": lambda: cuts.scan_of(cuts.SCANS["cone"]),
    "part": lambda: metals.scan_of(metals.SCANS["fan"], {"iron": [metals.BALL, metals.PORE]}, 240),
    "pins": lambda: next(metals.body_with_pins(metals.SCANS["cone"])),
}
CASES = [
    *[("cut", method, False) for method in ("auto", "extrapolate")],
    *[("cut", method, True) for method in ("auto", "pidnet")],
    *[("part", method, False) for method in ("auto", "dual-domain")],
    *[("pins", method, False) for method in ("auto", "nmar")],
    *[(name, "auto", True) for name in ("part", "pins")],
]


@cache
def corrected(name, method, as_stack, device, attempt=None):
    scan, backend = SCANS[name](), Backend(engine=device, model_device=device)
    subject = Volume.of(cuts.plain(scan)) if as_stack else scan
    correction = "truncation" if name == "cut" else "metal"
    result, outcome = run_correction(correction, subject, backend, Request(method=method))
    assert outcome.applied
    return as_volume(result, backend).data[:]


@pytest.mark.parametrize("is_streamed", [False, True], ids=["on the GPU", "streamed"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_gpu_agrees_with_the_cpu(case, is_streamed, gpu, monkeypatch):
    if is_streamed:
        monkeypatch.setattr("ctfix.compute.backend._on_gpu", lambda shape: None)
    assert_alike(corrected(*case, "cuda", is_streamed), in_float32(case, monkeypatch))


def test_arrays_beside_a_large_scan_leave_room_for_the_networks():
    backend = Backend(model_device="cuda")
    with pretended_gpu(total_bytes=4000) as device:
        held = [GpuArray.empty((330,))]
        held += [backend.allocate((40,), "cuda") for _ in range(12)]
        assert 0.45 < device.held() / device.total <= 0.5


def test_the_pretended_gpu_refuses_what_a_real_one_does():
    with pretended_gpu():
        on_gpu = torch.ones(2).to("cuda") * torch.tensor(2.0)
        assert on_gpu.is_cuda and on_gpu.cpu().numpy().tolist() == [2, 2]
        for misuse in (
            on_gpu.numpy,
            lambda: on_gpu + torch.ones(2),
            lambda: on_gpu * np.ones(2),
        ):
            with pytest.raises(AssertionError):
                misuse()
    with pretended_gpu(total_bytes=100), pytest.raises(torch.OutOfMemoryError):
        torch.ones(26, device="cuda")


@pytest.mark.skipif(not unet._CPU_HAS_BFLOAT16, reason="this processor has no bfloat16")
@pytest.mark.parametrize("case", [("part", "auto", False), ("pins", "auto", False)], ids=str)
def test_bfloat16_agrees_with_float32(case, monkeypatch):
    assert_alike(corrected(*case, "cpu", "bfloat16"), in_float32(case, monkeypatch))


def in_float32(case, monkeypatch):
    monkeypatch.setattr(unet, "_CPU_HAS_BFLOAT16", False)
    return corrected(*case, "cpu")


def assert_alike(result, expected):
    assert np.sqrt(np.mean((result - expected) ** 2)) < 0.002 * np.percentile(expected, 95)
