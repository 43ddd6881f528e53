"""The kernels, compiled for processors other than this one."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding
import numpy as np
import pytest

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
PORTABLE = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}  # the path that Arm takes

CPU_SCRIPT = """
import sys
import numpy as np
from ctfix.algorithms.fdk import fdk
from ctfix.operators.cpu.simd import LANES
from tests.operators.spheres import projector

results = []
for beam, voxel_mm in [("fan", 0.5), ("cone", 0.3), ("cone", 0.5), ("cone", 0.8), ("cone", 1.3)]:
    A = projector(beam, range(0, 360, 40), rows=77, voxel_mm=voxel_mm, size=21)
    volume = fdk(A, np.random.default_rng(0).random(A.geometry.projection_shape, np.float32))
    results += [volume.ravel(), A.forward(volume).ravel()]
np.save(sys.argv[1], np.concatenate(results))
print(LANES)
"""

# Each launch is compiled with the arguments that it really has, and then left out.
GPU_SCRIPT = """
import sys
from unittest.mock import Mock
import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from ctfix.prepare.cuda import pixels
from ctfix.prepare.kernels import SignalLimits, FlatField
from ctfix.operators.cuda import cones, fans
from tests.operators.spheres import projector

target, run = GPUTarget("cuda", int(sys.argv[1]), 32), triton.JITFunction.run
triton.runtime.driver.set_active(Mock(get_current_target=lambda: target))

def compile_only(kernel, *arguments, warmup, **keywords):
    ptx = run(kernel, *arguments, warmup=True, **keywords).asm["ptx"]
    print(f"{kernel.__name__}:{'ld.global.v4' in ptx}")

triton.JITFunction.run = compile_only
fan, cone = projector("fan"), projector("cone")
for joseph in (False, True):
    fans.to_voxels(torch.ones(fan.geometry.projection_shape), fan.geometry, fan.grid, joseph=joseph)
    fans.to_rays(torch.ones(fan.grid.shape), fan.geometry, fan.grid, joseph=joseph)
views, volume = torch.ones(cone.geometry.projection_shape), torch.ones(cone.grid.shape)
cones.backproject_fdk(views, cone.geometry, cone.grid, volume)
cones.forward(volume, cone.geometry, cone.grid)
cones.adjoint(views, cone.geometry, cone.grid)
block, ones = torch.ones(3, 3, 3), np.ones(3)
field = FlatField(block[0], block, 0, ones, ones)
for across_rows in (False, True):
    pixels.normalise(block, field, SignalLimits(1, 0.5, np.inf, across_rows))
pixels.resample(block, block.numpy(), ones, ones, ones)
"""


def run(script, *arguments, **environment):
    command, root = [sys.executable, "-c", script, *arguments], Path(__file__).parents[2]
    return subprocess.check_output(
        command, env=os.environ | environment, cwd=root, text=True
    ).split()


@pytest.mark.parametrize(("target", "lanes"), [(AVX2, "8"), (PORTABLE, "8")])
def test_every_vector_width_gives_the_same_result(target, lanes, tmp_path):
    if target is AVX2 and not llvmlite.binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this processor has no AVX2")
    run(CPU_SCRIPT, tmp_path / "native.npy")
    assert run(CPU_SCRIPT, tmp_path / "other.npy", **target) == [lanes]
    native, other = (np.load(tmp_path / f"{name}.npy") for name in ("native", "other"))
    assert np.abs(other - native).max() < 1e-4 * np.abs(native).max()


@pytest.mark.parametrize("capability", ["86", "90"], ids=["RTX A4000", "H100"])
def test_the_gpu_kernels_compile_and_backproject_with_wide_loads(capability):
    pytest.importorskip("triton")
    compiled = run(GPU_SCRIPT, capability, TRITON_INTERPRET="0")
    assert compiled[:6] == [
        *["to_voxels:True", "to_rays:True"] * 2,
        "make_cells:False",
        "backproject:True",
    ]
    names = [each.partition(":")[0] for each in compiled[6:]]
    assert names == ["project", "project", "to_transmission", "to_transmission", "resample"]
