"""The GPU's kernels against the CPU's, on scans small enough for Triton's interpreter."""

import numpy as np
import pytest
import torch

from ctfix.operators.cpu import circular as cpu
from tests.operators.spheres import projector

NEAR = {"columns": 21, "source_to_axis_mm": 20.0, "source_to_detector_mm": 40.0}
DEGREES = [5, 60, 135, 200, 290]
FANS = [
    projector("fan", DEGREES, **NEAR, size=13),
    projector("fan", DEGREES, **NEAR, size=9, voxel_mm=0.3, axis_column=4.2),
    projector("fan", DEGREES, **NEAR, size=9, voxel_mm=3.3),  # its corners all but touch the source
    projector("parallel", DEGREES, columns=35, size=11, voxel_mm=1.7),
]


CONES = [
    projector("cone", DEGREES, **NEAR, rows=19, centre_row=7.3, size=11),
    projector("cone", DEGREES, **NEAR, rows=35, size=9, voxel_mm=1.4).restrict(slice(1, 4))[0],
]


@pytest.mark.parametrize("A", FANS + CONES)
def test_the_gpus_kernels_match_the_cpus(A, triton_kernels):
    rng, both = np.random.default_rng(0), (A.geometry, A.grid)
    views, volume = (
        rng.standard_normal(shape, np.float32)
        for shape in (A.geometry.projection_shape, A.grid.shape)
    )
    permuted = torch.tensor(views[2:]).mT.contiguous().mT  # its columns are not adjacent
    halves = [(slice(0, 2), views[:2]), (slice(2, 5), permuted)]
    pairs = [
        (triton_kernels.forward(volume, *both), cpu.forward(volume, *both)),
        (triton_kernels.adjoint(views, *both), cpu.adjoint(views, *both)),
        (triton_kernels.sum_views(halves, *both), A.backproject_fdk(views)),
    ]
    if A.geometry.beam != "cone":
        pairs += [[one.backproject_fdk_adjoint(volume, *both) for one in (triton_kernels, cpu)]]
    for found, expected in pairs:
        assert np.linalg.norm(found.cpu().numpy() - expected) < 1e-4 * np.linalg.norm(expected)
