"""Joseph's projector and its adjoint for any poses and any grid; outside the grid is 0.

A ray steps from one plane of voxels to the next, across the axis along which it runs fastest, and
interpolates bilinearly in each (Joseph, IEEE Trans. Med. Imaging 1, 1982).
"""

import math
from functools import partial

import numpy as np

from ctfix.compute.jit import compiled
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads, thread_count
from ctfix.geometry import ScanGeometry, VolumeGrid


def forward(volume: np.ndarray, geometry: ScanGeometry, grid: VolumeGrid) -> np.ndarray:
    views = np.zeros(geometry.projection_shape, np.float32)
    _run(np.ascontiguousarray(volume, np.float32), views, geometry, grid, is_adjoint=False)
    return views


def adjoint(views: np.ndarray, geometry: ScanGeometry, grid: VolumeGrid) -> np.ndarray:
    volume = np.zeros(grid.shape, np.float32)
    _run(volume, np.ascontiguousarray(views, np.float32), geometry, grid, is_adjoint=True)
    return volume


def _run(
    volume: np.ndarray,
    views: np.ndarray,
    geometry: ScanGeometry,
    grid: VolumeGrid,
    is_adjoint: bool,
) -> None:
    """Threads share out the views or, for the adjoint, the planes, so none writes to another's."""
    poses, spacing = geometry.poses_mm().astype(float), np.array(grid.spacing_mm, float)
    is_parallel = geometry.beam == "parallel"
    poses[:, int(is_parallel) : 2] -= grid.origin_mm
    poses = np.ascontiguousarray(poses[..., ::-1] * [-1, -1, 1] / spacing)  # in voxel indices
    for axis, planes in enumerate(grid.shape):
        tasks = [(view, view + 1, 0, planes) for view in range(len(views))]
        if is_adjoint:
            bands = split(planes, math.ceil(planes / thread_count()))
            tasks = [(0, len(views), band.start, band.stop) for band in bands]
        in_threads(
            partial(_trace, volume, views, poses, spacing, is_parallel, is_adjoint, axis), tasks
        )


@compiled
def _trace(
    volume: np.ndarray,
    views: np.ndarray,
    poses: np.ndarray,
    spacing: np.ndarray,
    is_parallel: bool,
    is_adjoint: bool,
    axis: int,
    task: tuple[int, int, int, int],
) -> None:
    """Follow the rays of some views that run fastest along ``axis``, through some planes."""
    (_, rows, columns), shape, voxels = views.shape, volume.shape, volume.reshape(-1)
    strides, first, second = (shape[1] * shape[2], shape[2], 1), (axis + 1) % 3, (axis + 2) % 3
    for view, row, column in np.ndindex(task[1] - task[0], rows, columns):
        view += task[0]
        source, middle, across, down = poses[view]
        pixel = middle + (column - (columns - 1) / 2) * across + (row - (rows - 1) / 2) * down
        heading = source if is_parallel else pixel - source
        if np.abs(heading).argmax() != axis:
            continue
        step = heading / heading[axis]
        length_mm, total = np.sqrt(np.sum((step * spacing) ** 2)), 0.0
        for plane in range(task[2], task[3]):
            if not is_parallel and (plane - source[axis]) * heading[axis] <= 0:
                continue  # behind the source
            u = pixel[first] + (plane - pixel[axis]) * step[first]
            v = pixel[second] + (plane - pixel[axis]) * step[second]
            for i in range(max(math.floor(u), 0), min(math.floor(u) + 2, shape[first])):
                for j in range(max(math.floor(v), 0), min(math.floor(v) + 2, shape[second])):
                    weight = length_mm * (1 - abs(u - i)) * (1 - abs(v - j))
                    at = plane * strides[axis] + i * strides[first] + j * strides[second]
                    if is_adjoint:
                        voxels[at] += weight * views[view, row, column]
                    else:
                        total += weight * voxels[at]
        if not is_adjoint:
            views[view, row, column] = total
