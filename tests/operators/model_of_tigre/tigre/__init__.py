"""TIGRE's documented geometry on the CPU, so that our adapter is tested where TIGRE cannot run."""

import os
from types import SimpleNamespace as geometry  # noqa: F401, N813

import numpy as np
from scipy.ndimage import map_coordinates


def voxel_to_detector(geo, angle, index):
    """Row, column and FDK weight of the voxels ``index[z y x, ...]``."""
    z, y, x = (
        (i - (count - 1) / 2) * pitch + offset
        for i, count, pitch, offset in zip(
            index, geo.nVoxel, geo.dVoxel, geo.offOrigin, strict=True
        )
    )
    cos, sin = np.cos(angle), np.sin(angle)
    closeness = 1 if geo.mode == "parallel" else geo.DSO / (geo.DSO - x * cos - y * sin)
    magnification = 1 if geo.mode == "parallel" else closeness * geo.DSD / geo.DSO
    on_detector = magnification * z, magnification * (y * cos - x * sin - geo.COR)
    row, column = (
        (position - geo.offDetector[i]) / geo.dDetector[i] + (geo.nDetector[i] - 1) / 2
        for i, position in enumerate(on_detector)
    )
    return row, column, closeness**2


def Atb(projections, geo, angles, kind, gpuids):  # noqa: N802
    if np.isnan(projections).any():  # as TIGRE ends at a CUDA error
        print("an illegal memory access was encountered", flush=True)
        os._exit(1)
    volume = np.zeros(geo.nVoxel, np.float32)
    for view, angle in zip(projections, angles, strict=True):
        *pixel, weight = voxel_to_detector(geo, angle, np.indices(geo.nVoxel))
        volume += weight * map_coordinates(view, pixel, order=1, mode="grid-constant")
    return volume


def Ax(volume, geo, angles, kind, gpuids):  # noqa: N802
    v, u = (
        (np.indices(geo.nDetector)[i, ..., None] - (geo.nDetector[i] - 1) / 2) * geo.dDetector[i]
        + geo.offDetector[i]
        for i in range(2)
    )
    step = geo.dVoxel[2]
    towards_source = np.arange(-0.6, 0.6, 1 / geo.nVoxel[2]) * geo.sVoxel[2]
    parallel = geo.mode == "parallel"
    shrink = np.ones_like(towards_source) if parallel else (geo.DSO - towards_source) / geo.DSD
    length = step * (1 if parallel else np.sqrt(1 + (u * u + v * v)[..., 0] / geo.DSD**2))
    views = []
    for angle in angles:
        turned = (towards_source + 1j * (u * shrink + geo.COR)) * np.exp(1j * angle)
        index = [
            (position - geo.offOrigin[i]) / geo.dVoxel[i] + (geo.nVoxel[i] - 1) / 2
            for i, position in enumerate([v * shrink, turned.imag, turned.real])
        ]
        views.append(length * map_coordinates(volume, index, order=1, mode="grid-constant").sum(-1))
    return np.array(views, np.float32)
