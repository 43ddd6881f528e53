"""Every correction gives on a GPU, and in bfloat16, what it gives on the CPU in float32."""

from functools import cache

import numpy as np
import pytest
import torch

from ctfix.compute.backend import Backend
from ctfix.corrections import Request, metal, truncation
from ctfix.data import Volume
from ctfix.networks import resident, unet
from ctfix.pipeline.steps import as_volume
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
    subject = Volume(cuts.plain(scan)) if as_stack else scan
    correction = truncation if name == "cut" else metal
    result, outcome = correction.correct(subject, backend, Request(method=method))
    assert outcome.applied
    return as_volume(result, backend).data[:]


@pytest.mark.parametrize("card_share", [1 / 24, 0], ids=["on the card", "streamed"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_gpu_agrees_with_the_cpu(case, card_share, gpu, monkeypatch):
    monkeypatch.setattr(resident, "_SHARE_OF_CARD", card_share)
    assert_alike(corrected(*case, "cuda", card_share), in_float32(case, monkeypatch))


def test_arrays_beside_a_large_scan_leave_room_for_the_networks():
    backend = Backend(model_device="cuda")
    with pretended_gpu(total_bytes=4000) as card:
        held = [resident.Resident.empty((330,))]
        held += [resident.allocate((40,), backend) for _ in range(12)]
        assert 0.5 < card.held() / card.total < 0.75


def test_the_pretended_gpu_refuses_what_a_real_one_does():
    with pretended_gpu():
        on_card = torch.ones(2).to("cuda") * torch.tensor(2.0)
        assert on_card.is_cuda and on_card.cpu().numpy().tolist() == [2, 2]
        for misuse in (
            on_card.numpy,
            lambda: on_card + torch.ones(2),
            lambda: on_card * np.ones(2),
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
