"""The projection operator ``A``, which takes a volume to its line integrals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, TypeVar, overload

import numpy as np

from ctfix.compute.arrays import Device, is_tensor, to_numpy, write
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks, Store, read_in_place
from ctfix.compute.spans import split
from ctfix.geometry import CircularGeometry, ScanGeometry, VolumeGrid
from ctfix.operators.kernels import kernels_of
from ctfix.operators.plan import plan_backprojection, rows_to_project
from ctfix.operators.row_cache import RowCache, RowSource

if TYPE_CHECKING:
    from torch import Tensor

    from ctfix.operators.autograd import Operation

Geometry = TypeVar("Geometry", bound=ScanGeometry, covariant=True)


@dataclass(frozen=True)
class Projector(Generic[Geometry]):
    """Projects volumes on ``grid`` along the rays of ``geometry``, by Joseph's method.

    Volumes are ``[slice, row, column]`` and projections ``[view, row, column]``. NumPy arrays and
    other `Blocks` are worked through within the backend's memory, and the result goes to ``out`` or
    else to new storage. Tensors are computed whole on their own device, with gradients; in fan and
    parallel beam they may hold any number of slices or rows, as a batch.

    A `CircularGeometry` needs square slices centred on the axis, and runs on the backend's engine.
    A `PoseGeometry` takes any grid, and runs on the CPU with both arrays in memory.
    """

    geometry: Geometry
    grid: VolumeGrid
    backend: Backend = field(default_factory=Backend)

    def __post_init__(self) -> None:
        if not isinstance(self.geometry, CircularGeometry):
            return
        if self.grid != self.grid.resized(self.grid.size):
            raise ValueError("this grid is not square and centred on the axis; use a PoseGeometry")
        if self.geometry.beam != "cone" and self.grid.slices != self.geometry.rows:
            raise ValueError("in fan and parallel beam, the grid needs one slice for each row")

    @property
    def device(self) -> Device:
        """Where the engine holds its blocks."""
        return kernels_of(self.backend.engine).DEVICE

    @overload
    def forward(self, volume: Tensor) -> Tensor: ...
    @overload
    def forward(self, volume: Blocks, out: Store | None = None) -> Blocks: ...
    def forward(self, volume: Blocks | Tensor, out: Store | None = None) -> Blocks | Tensor:
        """The line integrals ``A x`` through the whole grid, in the volume's unit times mm.

        For a circular cone beam, the first and last slices continue upwards and downwards.
        """
        if is_tensor(volume):
            return self._with_gradient("forward", volume, out)
        check_shape("volume", volume, self.grid.shape)
        out = self._output(out, self.geometry.projection_shape, volume)
        if not isinstance(self.geometry, CircularGeometry):
            from ctfix.operators.cpu import general

            out[:] = general.forward(volume[:], self.geometry, self.grid)
            return out
        kernels = kernels_of(self.backend.engine)
        for rows, slab, geometry, grid in self._row_blocks(self.geometry, "Projecting"):
            write(out, np.s_[:, rows], kernels.forward(read_in_place(volume, slab), geometry, grid))
        return out

    @overload
    def adjoint(self, views: Tensor) -> Tensor: ...
    @overload
    def adjoint(self, views: Blocks, out: Store | None = None) -> Blocks: ...
    def adjoint(self, views: Blocks | Tensor, out: Store | None = None) -> Blocks | Tensor:
        """The exact transpose of `forward`: ``<A x, y> = <x, A.adjoint(y)>`` for all x and y."""
        if is_tensor(views):
            return self._with_gradient("adjoint", views, out)
        check_shape("projections", views, self.geometry.projection_shape)
        out = self._output(out, self.grid.shape, views)
        if not isinstance(self.geometry, CircularGeometry):
            from ctfix.operators.cpu import general

            out[:] = general.adjoint(views[:], self.geometry, self.grid)
            return out
        kernels = kernels_of(self.backend.engine)
        for index in range(self.grid.slices):
            out[index : index + 1] = np.zeros((1, *self.grid.shape[1:]), np.float32)
        for rows, slab, geometry, grid in self._row_blocks(self.geometry, "Backprojecting"):
            part = kernels.adjoint(read_in_place(views, np.s_[:, rows]), geometry, grid)
            out[slab] = out[slab] + to_numpy(part)  # in a cone, neighbouring blocks share slices
        return out

    @overload
    def backproject_fdk(self: CircularProjector, filtered: Tensor) -> Tensor: ...
    @overload
    def backproject_fdk(
        self: CircularProjector, filtered: Blocks | RowSource, out: Store | None = None
    ) -> Blocks: ...
    def backproject_fdk(
        self: CircularProjector, filtered: Blocks | RowSource | Tensor, out: Store | None = None
    ) -> Blocks | Tensor:
        """Backproject with the distance weights of FDK; voxels outside the field of view are 0.

        This is the last step of `ctfix.algorithms.fdk`, and not the adjoint. Each detector row is
        read once. ``out`` is handed each slice once, whole, while the next ones are being made.
        """
        if is_tensor(filtered):
            return self._with_gradient("backproject_fdk", filtered, out)
        if not isinstance(filtered, RowSource):
            check_shape("projections", filtered, self.geometry.projection_shape)
            filtered = RowSource.of(filtered)
        out = self._output(out, self.grid.shape, filtered.projections)
        kernels = kernels_of(self.backend.engine)
        columns = filtered.projections.shape[2]
        plan = plan_backprojection(self.geometry, self.grid, columns, kernels, self.backend)
        cache = RowCache(filtered, self.geometry, plan, kernels.DEVICE, self.backend)
        chunks = split(self.geometry.views, plan.views_at_once)
        storing: list[Future[None]] = []
        with ThreadPoolExecutor(1) as storer:
            for slab in self.backend.steps("Reconstructing", self.grid.slices, plan.slab_depth):
                part, rows = self.restrict(slab)
                cache.load(rows)
                views = ((chunk, cache.read(chunk, rows)) for chunk in chunks)
                store_slab = kernels.backproject_fdk(views, part.geometry, part.grid)
                _wait(storing)
                storing.append(storer.submit(store_slab, out, slab))
                del store_slab  # frees the slab as soon as it is stored
                if not plan.spare_slab_fits:
                    _wait(storing)
            _wait(storing)
        return out

    def restrict(self: CircularProjector, slices: slice) -> tuple[CircularProjector, slice]:
        """The projector of a slab of the grid, and the detector rows that it is made from.

        Its FDK equals the whole grid's. A cone's rays leave the slab, so in `forward` and `adjoint`
        its first and last slices also stand for all beyond them: take a spare slice at each end.
        """
        start, stop, step = slices.indices(self.grid.slices)
        if step != 1 or stop <= start:
            raise ValueError(f"a slab is one or more consecutive slices, not {slices}")
        top, bottom = self.geometry.rows_needed(self.grid, start, stop)
        geometry, grid = self.geometry.take_rows(top, bottom), self.grid.take_slices(start, stop)
        return Projector(geometry, grid, self.backend), slice(top, bottom)

    def for_batch(self: CircularProjector, count: int) -> CircularProjector:
        """The projector of ``count`` independent slices in fan or parallel beam. A cone stays."""
        if self.geometry.beam == "cone":
            return self
        geometry, grid = self.geometry.take_rows(0, count), self.grid.take_slices(0, count)
        return Projector(geometry, grid, self.backend)

    def _row_blocks(
        self, geometry: CircularGeometry, name: str
    ) -> Iterator[tuple[slice, slice, CircularGeometry, VolumeGrid]]:
        """Blocks of detector rows that fit in memory, with the slices that their rays cross."""
        grid = replace(self.grid, field_radius_mm=math.inf)
        at_once = rows_to_project(geometry, grid, kernels_of(self.backend.engine), self.backend)
        for rows in self.backend.steps(name, geometry.rows, at_once):
            slab = geometry.slices_crossed(grid, rows.start, rows.stop)
            part = geometry.take_rows(rows.start, rows.stop), grid.take_slices(*slab)
            yield rows, slice(*slab), *part

    def _output(self, out: Store | None, shape: tuple[int, ...], given: Blocks) -> Store:
        """New storage for the result, or ``out`` once it is known to be able to hold it."""
        if out is None:
            return self.backend.allocate(shape)
        check_shape("out", out, shape)
        if isinstance(out, np.ndarray) and out.dtype not in (np.float32, np.float64):
            raise ValueError(f"out must be float32 or float64, not {out.dtype}")
        are_arrays = isinstance(out, np.ndarray) and isinstance(given, np.ndarray)
        if out is given or (are_arrays and np.shares_memory(out, given)):
            raise ValueError("out must not overlap the input")
        return out

    def _with_gradient(self, operation: Operation, values: Tensor, out: Store | None) -> Tensor:
        from ctfix.operators.autograd import LinearOperation

        if not isinstance(self.geometry, CircularGeometry) or out is not None:
            raise ValueError("tensors need a CircularGeometry and take no out; give NumPy arrays")
        is_volume = operation == "forward"
        batch = Projector(self.geometry, self.grid).for_batch(values.shape[0 if is_volume else 1])
        shape = batch.grid.shape if is_volume else batch.geometry.projection_shape
        check_shape("volume" if is_volume else "projections", values, shape)
        return LinearOperation.apply(values.float(), operation, batch.geometry, batch.grid)


CircularProjector = Projector[CircularGeometry]


def check_shape(name: str, values: Blocks | Tensor, shape: tuple[int, ...]) -> None:
    if tuple(values.shape) != shape:
        raise ValueError(f"expected {name} of shape {shape}, not {tuple(values.shape)}")


def _wait(storing: list[Future[None]]) -> None:
    while storing:
        storing.pop().result()
