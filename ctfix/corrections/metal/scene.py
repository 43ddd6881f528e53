"""The `Scene`: a scan or a stack in the one form that the metal methods work on."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from ctfix.algorithms.fdk import fdk, reconstruct
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks, Store
from ctfix.compute.computed import Computed
from ctfix.compute.cropped import crop
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads
from ctfix.corrections import ReconstructionCache, Subject
from ctfix.corrections.metal.virtual import virtual_projector
from ctfix.data import FilterName, Projections, Unit, Volume
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators import CircularProjector, Projector
from ctfix.operators.plan import DEEPEST_FAN_SLAB, GROUP

_LOWEST_HU_ABOVE_AIR = -24.0  # scanners fill the outside of their field with far less


@dataclass(frozen=True)
class Scene:
    """Sinograms and their uncorrected slices, with air at 0, on a grid over the field of view.

    A stack has no measured sinograms, so it is given those of a `virtual_projector`.
    """

    projector: CircularProjector
    uncorrected: Blocks
    unit: Unit
    voxel_mm: float  # the true width, or 0 if unknown; a stack's virtual grid has voxels of 1
    measured: Blocks | None = None
    filter: FilterName = "ramp"

    @classmethod
    def of(
        cls,
        subject: Subject,
        backend: Backend,
        air: float | None = None,
        cache: ReconstructionCache | None = None,
    ) -> Self:
        """Reconstruct a scan; or make a stack's voxels and slices square, and subtract ``air``."""
        if isinstance(subject, Projections):
            grid = _grid_over_field(subject.geometry, subject.grid)
            cache = cache or ReconstructionCache()
            volume = cache.reconstruct(replace(subject, grid=grid), backend)
            A = Projector(subject.geometry, grid, backend)
            return cls(A, volume.data, subject.unit, grid.voxel_mm, subject.data, subject.filter)
        shape = _shape_with_square_voxels(subject.grid)
        A = virtual_projector(max(shape), subject.grid.slices, backend)
        floor = _LOWEST_HU_ABOVE_AIR if subject.unit == "HU" else -math.inf

        def above_air(span: slice) -> np.ndarray:
            images = _resize(np.maximum(subject.data[span] - np.float32(air or 0), floor), shape)
            return _crop_or_pad(images, A.grid.shape[1:])

        voxel_mm = min(subject.spacing_mm[1:]) if subject.spacing_mm else 0.0
        return cls(A, Computed(A.grid.shape, above_air), subject.unit, voxel_mm)

    @property
    def geometry(self) -> CircularGeometry:
        return self.projector.geometry

    @property
    def grid(self) -> VolumeGrid:
        return self.projector.grid

    @property
    def backend(self) -> Backend:
        return self.projector.backend

    @property
    def is_stack(self) -> bool:
        return self.measured is None

    @property
    def is_from_tube(self) -> bool:
        """Whether the beam is known to harden. A parallel one is often of a single energy."""
        return self.geometry.beam != "parallel"

    @cached_property
    def sinograms(self) -> Blocks:
        """The measured or virtual line integrals, ``[view, row, column]``."""
        return self.projector.forward(self.uncorrected) if self.measured is None else self.measured

    @cached_property
    def inside_rim(self) -> np.ndarray:
        """A slice's mask without the field's edge, which truncation makes as bright as metal."""
        return self.grid.voxel_radius_mm() < 0.96 * self.grid.field_radius_mm

    def field_mask(self, with_corners: bool = True) -> Blocks:
        """1 in the field of view, else 0. ``with_corners`` adds what a stack shows beyond it."""

        def mask(span: slice) -> np.ndarray:
            slab = self.grid.take_slices(span.start, span.stop)
            field = self.geometry.field_of_view(slab).mask(slab)
            has_corners = with_corners and self.is_stack
            return field | (self.uncorrected[span] != 0) if has_corners else field

        return Computed(self.grid.shape, mask)

    def read_slice(self, index: int) -> np.ndarray:
        return self.uncorrected[index : index + 1][0]

    def reconstruct(self, sinograms: Blocks, out: Store | None = None) -> Blocks:
        return fdk(self.projector, sinograms, self.filter, out)

    def with_corners(self) -> Self:
        """A stack's scene, padded with air until its field of view holds the slices' corners."""
        size = self.grid.size + 2 * math.ceil(self.grid.size * (math.sqrt(2) - 1) / 2)
        A = virtual_projector(size, self.grid.slices, self.backend)
        return replace(self, projector=A, uncorrected=_on_grid(self.uncorrected, A.grid))

    def map_slabs(self, step: Callable[[Self], Blocks], slices: Iterable[int]) -> Blocks:
        """The volume, with ``step`` applied to each slab that shares rays with ``slices``."""
        slabs = _independent_slabs(self.projector, slices)
        if slabs == [slice(0, self.grid.slices)]:
            return step(self)
        result, done = self.backend.allocate(self.grid.shape), 0

        def copy(source: Blocks, start: int) -> None:
            for index in range(source.shape[0]):
                result[start + index : start + index + 1] = source[index : index + 1]

        for slab in slabs:
            copy(crop(self.uncorrected, slice(done, slab.start)), done)
            A, rows = self.projector.restrict(slab)
            measured = None if self.measured is None else crop(self.measured, slice(None), rows)
            images = crop(self.uncorrected, slab)
            scene = replace(self, projector=A, uncorrected=images, measured=measured)
            copy(step(scene), slab.start)
            done = slab.stop
        copy(crop(self.uncorrected, slice(done, None)), done)
        return result

    def unchanged(self, subject: Subject) -> Subject:
        """The subject itself, or its reconstruction where the scene already holds that."""
        is_held = not self.is_stack and subject.grid.voxel_mm == self.grid.voxel_mm
        return self.on_grid_of(subject, self.uncorrected) if is_held else subject

    def on_grid_of(self, subject: Subject, corrected: Blocks) -> Volume:
        """``corrected`` on the grid and in the unit of the subject that the scene was made from."""
        if isinstance(subject, Volume):
            return self._merge(subject, corrected, self._add_change)
        if subject.grid.voxel_mm != self.grid.voxel_mm:
            return self._merge(reconstruct(subject, self.backend), corrected, self._enlarge)
        grid = replace(subject.grid, is_calibrated=subject.spacing_mm is not None)
        field = subject.geometry.field_of_view(grid)
        return Volume(_on_grid(corrected, grid), grid, subject.unit, field)

    def _merge(self, volume: Volume, corrected: Blocks, merge: Callable[..., np.ndarray]) -> Volume:
        """Replace each slice of ``volume`` by ``merge(slice, uncorrected, corrected)``."""
        result = self.backend.allocate(volume.grid.shape)

        def fill(one: slice) -> None:
            piece = volume.take_slices(one.start, one.stop)
            piece = replace(piece, data=piece.data[:])
            result[one] = merge(piece, self.uncorrected[one], corrected[one])

        in_threads(fill, split(volume.grid.slices, 1))
        return replace(volume, data=result)

    def _add_change(self, stack: Volume, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Add the correction to a stack's slice, but not to the filler around its field of view."""
        square, shape = _shape_with_square_voxels(stack.grid), stack.grid.shape[1:]
        outside = _resize(_crop_or_pad(self._outside_circle, square), shape)
        change = _crop_or_pad(after, before.shape[1:]) - before
        change = _resize(_crop_or_pad(change, square), shape)
        return stack.data[:] + change * (~outside | stack.field_mask(np.s_[:]))

    @cached_property
    def _outside_circle(self) -> np.ndarray:
        return self.grid.voxel_radius_mm()[None] > self.grid.size / 2 - 2

    def _enlarge(self, close_up: Volume, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Interpolate the middle of ``after`` onto a close-up's finer voxels, if it was corrected.

        Adding only the change would leave a moire of fine streaks, and a spline would overshoot.
        """
        if np.array_equal(before, after):
            return close_up.data[:]
        step, size = close_up.grid.voxel_mm / self.grid.voxel_mm, close_up.grid.size
        first = (after.shape[1] - 1 - step * (size - 1)) / 2
        enlarged = ndimage.affine_transform(after[0], [step, step], first, (size, size), order=1)
        return enlarged * close_up.field_mask(np.s_[:])


def _grid_over_field(geometry: CircularGeometry, grid: VolumeGrid) -> VolumeGrid:
    """The grid widened to the field of view, since metal outside it casts streaks into it."""
    if grid.field_radius_mm > max(grid.size, 1.01 * geometry.columns) * grid.voxel_mm:
        grid = grid.resized(grid.size, geometry.pitch_at_axis_mm)  # too many voxels otherwise
    field = 2 * grid.field_radius_mm / grid.voxel_mm
    return grid.resized(grid.size + 2 * math.ceil((field - grid.size) / 2))


def _independent_slabs(A: CircularProjector, slices: Iterable[int]) -> list[slice]:
    """Slabs around ``slices`` that can be corrected one by one. A cone's rays join neighbours."""
    is_cone, slabs = A.geometry.beam == "cone", list[slice]()
    for index in slices:
        rows = A.geometry.rows_needed(A.grid, index - is_cone, index + 1 + is_cone)
        start, stop = A.geometry.slices_crossed(A.grid, *rows)
        is_near = slabs and start < slabs[-1].stop + GROUP
        if is_near and (is_cone or stop - slabs[-1].start <= DEEPEST_FAN_SLAB):
            start = slabs.pop().start
        slabs.append(slice(start, stop))
    return slabs


def _shape_with_square_voxels(grid: VolumeGrid) -> tuple[int, ...]:
    """A slice's rows and columns at the finer of its two pitches, so that path lengths are true."""
    sides = zip(grid.shape[1:], grid.spacing_mm[1:], strict=True)
    return tuple(round(count * pitch / min(grid.spacing_mm[1:])) for count, pitch in sides)


def _resize(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if images.shape[1:] == shape:
        return images
    zoom, order = np.divide((len(images), *shape), images.shape), int(images.dtype != bool)
    return ndimage.zoom(images, zoom, order=order, mode="nearest", grid_mode=True)


def _on_grid(volume: Blocks, grid: VolumeGrid) -> Blocks:
    if volume.shape == grid.shape:
        return volume
    return Computed(grid.shape, lambda span: _crop_or_pad(volume[span], grid.shape[1:]))


def _crop_or_pad(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The slices, cropped or padded with zeros about their middle."""
    top, left = np.maximum(np.subtract(images.shape[1:], shape), 0) // 2
    images = images[:, top : top + shape[0], left : left + shape[1]]
    spare = np.subtract((len(images), *shape), images.shape)
    return np.pad(images, [(n // 2, n - n // 2) for n in spare]) if spare.any() else images
