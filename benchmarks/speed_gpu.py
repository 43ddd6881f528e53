"""Cone-beam reconstruction on a GPU, NumPy arrays in and out, beside ASTRA's and TIGRE's FDK."""

import argparse
import statistics
import time
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import torch
from triton.testing import do_bench

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.compute.probe import gpu_description
from ctfix.data import Projections
from ctfix.geometry import CircularGeometry
from ctfix.operators import Projector
from ctfix.operators.cuda import cones
from ctfix.operators.tigre.child import tigre_objects
from ctfix.operators.tigre.mapping import tigre_fields

TO_AXIS_MM, TO_DETECTOR_MM, PIXEL_MM = 600.0, 1200.0, 0.2
PATIENCE_S = 20  # a method that has taken this long is not repeated


def ball_scan(size, views):
    """A centred ball of 1/mm, with a little noise."""
    geometry = CircularGeometry.create(
        "cone",
        angles_rad=np.linspace(0, 2 * np.pi, views, endpoint=False),
        columns=size,
        rows=size,
        column_mm=PIXEL_MM,
        source_to_axis_mm=TO_AXIS_MM,
        source_to_detector_mm=TO_DETECTOR_MM,
    )
    offset = (torch.arange(size, device="cuda") - (size - 1) / 2) * PIXEL_MM
    miss = TO_AXIS_MM * torch.sin(torch.atan(torch.hypot(offset, offset[:, None]) / TO_DETECTOR_MM))
    chord = 2 * ((0.8 * geometry.seen_radius_mm) ** 2 - miss**2).clamp(min=0).sqrt()
    data = np.empty(geometry.projection_shape, np.float32)
    torch.from_numpy(data).copy_(torch.randn(data.shape, device="cuda").mul_(0.01).add_(chord))
    return Projections(data, geometry, geometry.default_grid(size))


def with_cuda(scan):
    return reconstruct(scan, Backend(engine="cuda", memory_bytes=64 << 30)).data


def with_tigre_engine(scan):
    return reconstruct(scan, Backend(engine="tigre", memory_bytes=64 << 30)).data


def with_astra(scan):
    """Takes what `for_astra` returns, so ASTRA is spared the transposition."""
    import astra

    geometry = scan.geometry
    pitch = PIXEL_MM / scan.grid.voxel_mm
    distances = np.array([TO_AXIS_MM, TO_DETECTOR_MM - TO_AXIS_MM]) / scan.grid.voxel_mm
    scanner = astra.create_proj_geom(
        "cone", pitch, pitch, geometry.rows, geometry.columns, geometry.angles_rad, *distances
    )
    volume = np.zeros(scan.grid.shape, np.float32)
    config = astra.astra_dict("FDK_CUDA")
    config["ProjectionDataId"] = astra.data3d.link("-sino", scanner, scan.data)
    grid = astra.create_vol_geom(*scan.grid.shape)
    config["ReconstructionDataId"] = astra.data3d.link("-vol", grid, volume)
    astra.algorithm.run(astra.algorithm.create(config))
    astra.clear()
    return volume


def with_tigre(scan):
    import tigre

    return tigre.algorithms.fdk(
        scan.data, *tigre_objects(tigre, tigre_fields(scan.geometry, scan.grid))
    )


def for_astra(scan):
    """Lay the data out as ASTRA takes them: rows first, and lengths in voxels."""
    data = torch.from_numpy(scan.data).swapaxes(0, 1).contiguous().div_(scan.grid.voxel_mm)
    return replace(scan, data=data.numpy())


METHODS = {  # the package that each needs, how its input is prepared, and the call that is timed
    "cuda": ("triton", None, with_cuda),
    "astra-fdk": ("astra", for_astra, with_astra),
    "tigre": ("tigre", None, with_tigre_engine),
    "tigre-fdk": ("tigre", None, with_tigre),
}


def time_kernels(scan):
    """Time the kernels alone, on 64 slices in the middle, where no detector row is missing."""
    start = max(scan.grid.slices // 2 - 32, 0)
    A, _ = Projector(scan.geometry, scan.grid).restrict(slice(start, start + 64))
    geometry, grid = A.geometry, A.grid
    views, volume = (torch.rand(s, device="cuda") for s in (geometry.projection_shape, grid.shape))
    for name, depth, call in (
        (
            "backprojection",
            grid.slices,
            lambda: cones.backproject_fdk(views, geometry, grid, volume),
        ),
        ("projection", geometry.rows, lambda: cones.forward(volume, geometry, grid)),
    ):
        milliseconds = do_bench(call, rep=300, return_mode="median")
        updates = depth * grid.size**2 * geometry.views
        print(f"{name + ' alone':<22}{updates / milliseconds / 1e6:16.0f} GUPS")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--views", type=int, default=1440)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    print(f"{gpu_description()}: {options.size}^3 from {options.views} views", flush=True)
    scan, small = ball_scan(options.size, options.views), ball_scan(64, 64)
    time_kernels(scan)
    for name in options.methods:
        package, prepare, call = METHODS[name]
        if not find_spec(package):
            print(f"{name:<22}not installed")
            continue
        warm_up, given = (prepare(s) if prepare else s for s in (small, scan))
        torch.cuda.empty_cache()
        call(warm_up)
        seconds = []
        while len(seconds) < options.repeats and sum(seconds) < PATIENCE_S:
            began = time.perf_counter()
            volume = call(given)
            seconds.append(time.perf_counter() - began)
            centre = volume[(slice(options.size * 7 // 16, options.size * 9 // 16),) * 3].mean()
            del volume
        median = statistics.median(seconds)
        rate = options.size**3 * options.views / median / 1e9
        runs = ", ".join(f"{s:.2f}" for s in seconds)
        print(
            f"{name:<22}{median:6.2f} s{rate:8.0f} GUPS   centre {centre:.4f}   ({runs})",
            flush=True,
        )


if __name__ == "__main__":
    main()
