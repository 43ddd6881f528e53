"""Cone-beam operators on tensors ``[slice, row, column]`` and ``[view, row, column]``."""

import triton
from torch import Tensor

from ctfix.geometry import Geometry
from ctfix.recon.cuda import cone_kernels
from ctfix.recon.rays import Rays, directions, field_limits, reached, row_steps
from ctfix.recon.tensors import place
from ctfix.recon.weights import climbs

ACROSS, DOWN, DEPTH = 8, 16, 8  # the voxels of one program
CELLS = 128  # of one program
ROWS, COLUMNS = 32, 4  # the rays of one program


def backproject(filtered: Tensor, geometry: Geometry, volume: Tensor) -> None:
    """Add to ``volume``, as far out as its widest slice's field."""
    rays, groups = Rays.of(geometry), triton.cdiv(geometry.slices, DEPTH)
    rows = reached(row_steps(geometry), rays.centre_slice, rays.centre_row, groups * DEPTH)
    level_slice, slice_fraction = _whole_and_fraction(rays.centre_slice)
    level_row, row_fraction = _whole_and_fraction(rays.centre_row)
    tiles = triton.cdiv(rays.size, ACROSS) * triton.cdiv(rays.size, DOWN)
    cone_kernels.backproject[tiles, groups](
        _cells(filtered, rows), volume, place(directions(geometry), volume.device),
        geometry.views, len(rows), rays.columns, geometry.slices, rays.size,
        int(field_limits(geometry).max()), -level_slice, level_row - rows.start,
        slice_fraction, row_fraction, rays.rows_per_slice,
        rays.axis_column, rays.columns_per_voxel, rays.divergence,
        ACROSS, DOWN, DEPTH, num_warps=ACROSS * DOWN // 32,
    )  # fmt: skip


def project(volume: Tensor, geometry: Geometry) -> Tensor:
    rays, result = Rays.of(geometry), volume.new_empty(geometry.projection_shape)
    level_slice, slice_fraction = _whole_and_fraction(rays.centre_slice)
    level_row, row_fraction = _whole_and_fraction(rays.centre_row)
    tiles = triton.cdiv(geometry.rows, ROWS) * triton.cdiv(rays.columns, COLUMNS)
    cone_kernels.project[geometry.views, tiles](
        volume.permute(1, 2, 0).contiguous(), result, place(directions(geometry), volume.device),
        geometry.views, geometry.rows, rays.columns, geometry.slices, rays.size,
        -level_row, level_slice, row_fraction, slice_fraction, rays.rows_per_slice,
        rays.axis_column, rays.columns_per_voxel, rays.divergence, rays.voxel_mm, ROWS, COLUMNS,
    )  # fmt: skip
    return result.mul_(place(climbs(geometry), volume.device))


def _cells(filtered: Tensor, rows: range) -> Tensor:
    views, held, columns = filtered.shape
    cells = filtered.new_empty((views, len(rows), columns, 4))
    cone_kernels.make_cells[views * len(rows), triton.cdiv(columns, CELLS)](
        filtered, cells, *filtered.stride()[:2], len(rows), columns, rows.start, held - 1, CELLS
    )
    return cells


def _whole_and_fraction(position: float) -> tuple[int, float]:
    whole, fraction = divmod(round(position, 6), 1)
    return int(whole), fraction
