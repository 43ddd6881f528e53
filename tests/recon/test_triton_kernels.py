"""The GPU's kernels against the CPU's, on scans small enough for Triton's interpreter."""

import numpy as np
import pytest
import torch

from ctfix.recon import differentiable
from ctfix.recon.cpu import operators
from tests.recon.spheres import scan

NEAR = {"columns": 21, "source_to_axis_mm": 20.0, "source_to_detector_mm": 40.0}
DEGREES = [5, 60, 135, 200, 290]
STACKS = [
    scan("fan", DEGREES, **NEAR, size=13),
    scan("fan", DEGREES, **NEAR, size=9, voxel_mm=0.3, axis_column=4.2),
    scan("fan", DEGREES, **NEAR, size=9, voxel_mm=3.3),  # its corners all but touch the source
    scan("parallel", DEGREES, columns=35, size=11, voxel_mm=1.7),
]


@pytest.mark.parametrize("geometry", STACKS)
@pytest.mark.parametrize("joseph", [False, True])
def test_stack_kernels_match_the_cpu(geometry, joseph, triton_device):
    torch.manual_seed(0)
    inputs = torch.randn(3, geometry.views, geometry.columns), torch.randn(3, *(geometry.size,) * 2)
    on_gpu, on_cpu = (differentiable._operators(geometry, gpu, joseph) for gpu in (True, False))
    for values, ours, reference in zip(inputs, on_gpu, on_cpu, strict=True):
        expected = reference(values).numpy()
        found = ours(values.to(triton_device)).cpu().numpy()
        assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "geometry",
    [
        scan("cone", DEGREES, **NEAR, rows=19, centre_row=7.3, size=11),
        scan("cone", DEGREES, **NEAR, rows=35, size=9, voxel_mm=1.4).take_slices(1, 4),
        scan("fan", DEGREES, **NEAR, size=9),
    ],
)
def test_the_engines_operators_match_the_cpu(geometry, triton_device):
    from ctfix.recon.cuda import engine

    torch.manual_seed(0)
    views, volume = torch.randn(geometry.projection_shape), torch.randn(geometry.volume_shape)
    expected, found = (
        np.empty_like(volume.numpy()),
        torch.full_like(volume, np.nan).to(triton_device),
    )
    operators.backproject([(slice(None), views.numpy())], geometry, expected, slice(None))
    halves = [(part, views[part].to(triton_device)) for part in (slice(0, 2), slice(2, 5))]
    engine.backproject(halves, geometry, found)
    assert found.cpu().numpy() == pytest.approx(expected, abs=1e-3)

    expected = np.empty_like(views.numpy())
    operators.project(volume.numpy(), geometry, expected)
    found = engine.project(volume.to(triton_device), geometry)
    assert found.cpu().numpy() == pytest.approx(expected, abs=1e-3)
