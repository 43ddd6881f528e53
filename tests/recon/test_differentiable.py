import numpy as np
import pytest
import torch

from ctfix.blocks.workspace import Workspace
from ctfix.data import Projections
from ctfix.recon import differentiable
from ctfix.recon.fbp import reconstruct
from ctfix.recon.projection import project
from tests.recon.spheres import scan

SCANS = [
    scan("fan", rows=5),
    scan("fan", range(0, 210, 3), rows=1, voxel_mm=0.3, size=70),
    scan("fan", rows=17, columns=40, axis_column=8.4, voxel_mm=1.3),
    scan("parallel", range(0, 180, 4), rows=4, size=90),
]


def difference(found, expected):
    return np.linalg.norm(found.cpu().numpy() - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("geometry", SCANS)
def test_training_sees_what_inference_computes(geometry, device):
    rng = np.random.default_rng(0)
    data = rng.random(geometry.projection_shape, np.float32)
    volume = rng.random(geometry.volume_shape, np.float32)
    with torch.autocast(device, torch.bfloat16):
        images = differentiable.fbp(
            torch.tensor(data, device=device).swapaxes(0, 1), geometry, "hann"
        )
        sinograms = differentiable.project(torch.tensor(volume, device=device), geometry)
    assert (
        difference(images, reconstruct(Projections(data, geometry, "hann"), Workspace()).data)
        < 1e-4
    )
    assert difference(sinograms.swapaxes(0, 1), project(volume, geometry, Workspace())) < 1e-4


@pytest.mark.parametrize("geometry", SCANS)
@pytest.mark.parametrize("operator", [differentiable.fbp, differentiable.project])
def test_the_gradient_is_the_transpose(geometry, operator, device):
    torch.manual_seed(0)
    shape = (
        (geometry.views, geometry.columns)
        if operator is differentiable.fbp
        else (geometry.size,) * 2
    )
    values = torch.randn(geometry.rows, *shape, device=device, requires_grad=True)
    result = operator(values, geometry).mul_(2)
    probe = torch.randn_like(result) + result.detach() / result.detach().std()
    (gradient,) = torch.autograd.grad(result, values, probe)
    assert (gradient * values).sum().item() == pytest.approx(
        (result * probe).sum().item(), rel=1e-4
    )


def test_a_batch_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(180, 65\)"):
        differentiable.fbp(torch.zeros(2, 65, 180), scan("fan"))
