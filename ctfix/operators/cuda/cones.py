"""Launching the cone-beam kernels on ``[slice, row, column]`` and ``[view, row, column]``."""

import triton
from torch import Tensor

from ctfix.compute.gpu import small_tensor
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators import kernel_geometry as derived
from ctfix.operators.cuda import cone_kernels

ACROSS, DOWN, DEPTH = 8, 16, 8  # the voxels of one Triton program
CELLS = 128  # of one program
ROWS, COLUMNS = 32, 4  # the rays of one program


def backproject_fdk(
    filtered: Tensor, geometry: CircularGeometry, grid: VolumeGrid, volume: Tensor
) -> None:
    """Add the views to ``volume``, as far out as its widest slice's field of view."""
    scan, groups = derived.KernelGeometry.of(geometry, grid), triton.cdiv(grid.slices, DEPTH)
    steps = derived.row_steps(geometry, grid)
    rows = derived.reached(steps, scan.centre_slice, scan.centre_row, groups * DEPTH)
    level_slice, slice_fraction = _whole_and_fraction(scan.centre_slice)
    level_row, row_fraction = _whole_and_fraction(scan.centre_row)
    tiles = triton.cdiv(scan.size, ACROSS) * triton.cdiv(scan.size, DOWN)
    cone_kernels.backproject[tiles, groups](
        _cells(filtered, rows), volume,
        small_tensor(derived.cosines_and_sines(geometry), volume.device),
        geometry.views, len(rows), scan.columns, grid.slices, scan.size,
        derived.field_limit(geometry, grid), -level_slice, level_row - rows.start,
        slice_fraction, row_fraction, scan.rows_per_slice,
        scan.axis_column, scan.columns_per_voxel, scan.divergence,
        ACROSS, DOWN, DEPTH, num_warps=ACROSS * DOWN // 32,
    )  # fmt: skip


def forward(volume: Tensor, geometry: CircularGeometry, grid: VolumeGrid) -> Tensor:
    views = volume.new_empty(geometry.projection_shape)
    _project(volume.permute(1, 2, 0).contiguous(), views, geometry, grid, adjoint=False)
    return views.mul_(small_tensor(derived.cone_lengthening(geometry), volume.device))


def adjoint(views: Tensor, geometry: CircularGeometry, grid: VolumeGrid) -> Tensor:
    lines = views.new_zeros((grid.size, grid.size, grid.slices))
    views = views * small_tensor(derived.cone_lengthening(geometry), views.device)
    _project(lines, views.contiguous(), geometry, grid, adjoint=True)
    return lines.permute(2, 0, 1)


def _project(
    lines: Tensor, views: Tensor, geometry: CircularGeometry, grid: VolumeGrid, adjoint: bool
) -> None:
    scan = derived.KernelGeometry.of(geometry, grid)
    level_slice, slice_fraction = _whole_and_fraction(scan.centre_slice)
    level_row, row_fraction = _whole_and_fraction(scan.centre_row)
    tiles = triton.cdiv(geometry.rows, ROWS) * triton.cdiv(scan.columns, COLUMNS)
    cone_kernels.project[geometry.views, tiles](
        lines, views, small_tensor(derived.cosines_and_sines(geometry), lines.device),
        geometry.views, geometry.rows, scan.columns, grid.slices, scan.size,
        -level_row, level_slice, row_fraction, slice_fraction, scan.rows_per_slice,
        scan.axis_column, scan.columns_per_voxel, scan.divergence, scan.voxel_mm,
        adjoint, ROWS, COLUMNS,
    )  # fmt: skip


def _cells(filtered: Tensor, rows: range) -> Tensor:
    filtered = filtered if filtered.stride(2) == 1 else filtered.contiguous()  # as the kernel reads
    views, held, columns = filtered.shape
    cells = filtered.new_empty((views, len(rows), columns, 4))
    cone_kernels.make_cells[views * len(rows), triton.cdiv(columns, CELLS)](
        filtered, cells, *filtered.stride()[:2], len(rows), columns, rows.start, held - 1, CELLS
    )
    return cells


def _whole_and_fraction(position: float) -> tuple[int, float]:
    whole, fraction = divmod(round(position, 6), 1)
    return int(whole), fraction
