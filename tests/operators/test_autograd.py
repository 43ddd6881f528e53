"""Tensors through the projector, as training uses it."""

import numpy as np
import pytest
import torch

from ctfix.algorithms.fdk import fdk
from ctfix.operators import Projector
from tests.operators.spheres import projector

SCANS = [
    projector("fan", rows=5),
    projector("fan", range(0, 210, 3), rows=1, voxel_mm=0.3, size=70),
    projector("fan", rows=17, columns=40, axis_column=8.4, voxel_mm=1.3),
    projector("parallel", range(0, 180, 4), rows=4, size=90),
    projector("cone", range(0, 360, 12), rows=9, size=30),
]


def difference(found, expected):
    return np.linalg.norm(found.cpu().numpy() - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("A", SCANS)
def test_training_sees_what_inference_computes(A, device):
    rng = np.random.default_rng(0)
    data = rng.random(A.geometry.projection_shape, np.float32)
    volume = rng.random(A.grid.shape, np.float32)
    any_batch = A.for_batch(2)
    with torch.autocast(device, torch.bfloat16):
        images = fdk(any_batch, torch.tensor(data, device=device), "hann")
        sinograms = any_batch.forward(torch.tensor(volume, device=device))
    assert difference(images, fdk(A, data, "hann")) < 1e-4
    assert difference(sinograms, A.forward(volume)) < 1e-4


@pytest.mark.parametrize("A", SCANS)
@pytest.mark.parametrize("operator", [fdk, Projector.forward, Projector.adjoint])
def test_the_gradient_is_the_transpose(A, operator, device):
    if (operator, A.geometry.beam, device) == (fdk, "cone", "cuda"):
        pytest.skip("this gradient exists only on the CPU")
    torch.manual_seed(0)
    shape = A.grid.shape if operator is Projector.forward else A.geometry.projection_shape
    values = torch.randn(shape, device=device, requires_grad=True)
    result = operator(A, values).mul_(2)
    probe = torch.randn_like(result) + result.detach() / result.detach().std()
    (gradient,) = torch.autograd.grad(result, values, probe)
    expected = (result * probe).sum().item()
    assert (gradient * values).sum().item() == pytest.approx(expected, rel=1e-4)


def test_a_batch_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(180, 2, 65\)"):
        projector("fan").adjoint(torch.zeros(65, 2, 180))


def test_a_tensor_is_not_silently_kept_from_out():
    A = projector("fan")
    with pytest.raises(ValueError, match="no out"):
        fdk(A, torch.zeros(A.geometry.projection_shape), out=np.empty(A.grid.shape, np.float32))
