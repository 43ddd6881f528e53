"""Filtered backprojection; in cone beam, that of Feldkamp, Davis and Kress (JOSA A 1, 1984)."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, overload

from ctfix.algorithms.filters import RowFilter
from ctfix.compute.arrays import is_tensor
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Array, Blocks, Store
from ctfix.data import FilterName, Projections, Volume
from ctfix.operators import CircularProjector, Projector
from ctfix.operators.projector import check_shape
from ctfix.operators.row_cache import RowSource

if TYPE_CHECKING:
    from torch import Tensor


@overload
def fdk(A: CircularProjector, views: Tensor, filter: FilterName = ...) -> Tensor: ...
@overload
def fdk(
    A: CircularProjector, views: Blocks, filter: FilterName = ..., out: Store | None = ...
) -> Blocks: ...
def fdk(
    A: CircularProjector,
    views: Blocks | Tensor,
    filter: FilterName = "ramp",
    out: Store | None = None,
) -> Blocks | Tensor:
    """Weight, filter and backproject line integrals ``[view, row, column]``; the result is in 1/mm.

    It takes any arc, uneven angles and offset detectors. Tensors and ``out`` are as in `Projector`.
    """
    A = A.for_batch(views.shape[1]) if is_tensor(views) else A
    check_shape("projections", views, A.geometry.projection_shape)
    if is_tensor(views):
        row_filter = RowFilter.create(A.geometry, A.grid, filter, views.device)
        filtered: Array | RowSource = row_filter(views.float())
    else:
        device = "cuda" if A.device == "cuda" else None
        row_filter = RowFilter.create(A.geometry, A.grid, filter, device)
        filtered = RowSource(partial(row_filter.fill, views, A.backend), views)
    A = replace(A, geometry=row_filter.geometry)
    return A.backproject_fdk(filtered, out)  # type: ignore[arg-type]  # it refuses a tensor's out


def reconstruct(scan: Projections, backend: Backend, out: Store | None = None) -> Volume:
    """The `fdk` of a scan on its own grid, as a volume that knows its field of view."""
    values = fdk(Projector(scan.geometry, scan.grid, backend), scan.data, scan.filter, out)
    grid = replace(scan.grid, is_calibrated=scan.spacing_mm is not None)
    return Volume(values, grid, scan.unit, scan.geometry.field_of_view(grid))
