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
from ctfix.blocks.workspace import Workspace
from ctfix.data import Projections
from ctfix.recon.cpu.simd import LANES
from ctfix.recon.fbp import reconstruct
from ctfix.recon.projection import project
from tests.recon.spheres import scan

results = []
for beam, voxel_mm in [("fan", 0.5), ("cone", 0.3), ("cone", 0.5), ("cone", 0.8), ("cone", 1.3)]:
    geometry = scan(beam, range(0, 360, 40), rows=77, voxel_mm=voxel_mm, size=21)
    data = np.random.default_rng(0).random(geometry.projection_shape, np.float32)
    volume = reconstruct(Projections(data, geometry), Workspace()).data
    results += [volume.ravel(), project(volume, geometry, Workspace()).ravel()]
np.save(sys.argv[1], np.concatenate(results))
print(LANES)
"""

GPU_SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from ctfix.recon.cuda import cone_kernels, cones, stack_kernels

stacks = [stack_kernels.to_voxels, stack_kernels.to_rays]
for kernel, constants in [
    *((k, {"joseph": j, "across": 8, "down": 16}) for k in stacks for j in (False, True)),
    (cone_kernels.backproject, {"across": 8, "down": 16, "depth": cones.DEPTH}),
    (cone_kernels.make_cells, {"width": cones.CELLS}),
    (cone_kernels.project, {"across": cones.ROWS, "down": cones.COLUMNS}),
]:
    pointers = [p.name for p in kernel.params[:3] if not p.do_not_specialize]
    signature = {
        p.name: "constexpr" if p.is_constexpr else "i32" if p.do_not_specialize else "fp32"
        for p in kernel.params
    } | dict.fromkeys(pointers, "*fp32")
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    print("ld.global.v4" in triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"])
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


def test_the_gpu_kernels_compile_for_an_h100_with_wide_loads():
    pytest.importorskip("triton")
    assert run(GPU_SCRIPT, TRITON_INTERPRET="0") == ["True"] * 5 + ["False"] * 2
