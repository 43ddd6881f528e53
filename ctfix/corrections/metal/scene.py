"""A scan or a stack in one form: rays, their plain reconstruction, and the way back."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import ndimage

from ctfix.algorithms.fdk import fdk, reconstruct
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.compute.computed import Computed
from ctfix.compute.cropped import crop
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads
from ctfix.corrections import Subject
from ctfix.corrections.metal.virtual import virtual_projector
from ctfix.data import FilterName, Projections, Volume
from ctfix.geometry import CircularGeometry, VolumeGrid
from ctfix.operators import CircularProjector, Projector
from ctfix.operators.plan import DEEPEST_FAN_SLAB, GROUP
from ctfix.stack.grey_scale import air_value

_LOWEST_HU_ABOVE_AIR = -24.0  # scanners fill the outside of their field with far less


@dataclass(frozen=True)
class Scene:
    """``plain`` has air at 0, on a square grid that covers the field of view."""

    projector: CircularProjector
    plain: Volume
    measured: Blocks | None  # a stack has no rays of its own
    filter: FilterName

    @classmethod
    def of(cls, subject: Subject, backend: Backend) -> Self:
        if isinstance(subject, Projections):
            grid = _over_the_field(subject.geometry, subject.grid)
            plain = reconstruct(replace(subject, grid=grid), backend)
            return cls(
                Projector(subject.geometry, grid, backend), plain, subject.data, subject.filter
            )
        source, air = subject.data, np.float32(air_value(subject))
        square = _with_square_pixels(subject)
        A = virtual_projector(max(square), source.shape[0], backend)
        floor = _LOWEST_HU_ABOVE_AIR if subject.unit == "HU" else -math.inf

        def above_air(span: slice) -> np.ndarray:
            images = _stretched(np.maximum(source[span] - air, floor), square)
            return _recentred(images, A.grid.shape[1:])

        spacing_mm = subject.spacing_mm and (
            subject.grid.slice_mm,
            *[min(subject.spacing_mm[1:])] * 2,
        )
        plain = Volume.of(Computed(A.grid.shape, above_air), spacing_mm, subject.unit)
        return cls(A, plain, None, "ramp")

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
    def raw(self) -> Blocks:
        return self.plain.data

    @property
    def is_virtual(self) -> bool:
        return self.measured is None

    @property
    def is_from_tube(self) -> bool:
        """Whether the beam is known to harden. A parallel one is often of a single energy."""
        return self.geometry.beam != "parallel"

    @cached_property
    def rays(self) -> Blocks:
        return self.project(self.raw) if self.measured is None else self.measured

    @cached_property
    def clear_of_rim(self) -> np.ndarray:
        """Where brightness means metal: truncation lights up the edge of the field."""
        return self.grid.voxel_radius_mm() < 0.96 * self.grid.field_radius_mm

    def project(self, volume: Blocks) -> Blocks:
        return self.projector.forward(volume)

    def fbp(self, rays: Blocks) -> Blocks:
        return fdk(self.projector, rays, self.filter)

    def with_corners(self) -> Self:
        """A stack's scene, padded with air until its field of view holds the slices' corners."""
        size = self.grid.size + 2 * math.ceil(self.grid.size * (math.sqrt(2) - 1) / 2)
        A = virtual_projector(size, self.grid.slices, self.backend)
        raw = Computed(A.grid.shape, lambda span: _recentred(self.raw[span], (size, size)))
        return replace(
            self, projector=A, plain=Volume.of(raw, self.plain.spacing_mm, self.plain.unit)
        )

    def in_slabs(self, step: Callable[[Self], Blocks], slices: Iterable[int]) -> Blocks:
        """The volume, with ``step`` applied to each slab that shares rays with ``slices``."""
        slabs = _slabs(self.projector, slices)
        if slabs == [slice(0, self.grid.slices)]:
            return step(self)
        result, done = self.backend.allocate(self.raw.shape), 0

        def copy(source: Blocks, start: int) -> None:
            for index in range(source.shape[0]):
                result[start + index : start + index + 1] = source[index : index + 1]

        for slab in slabs:
            copy(crop(self.raw, slice(done, slab.start)), done)
            copy(step(self._slab(slab)), slab.start)
            done = slab.stop
        copy(crop(self.raw, slice(done, self.grid.slices)), done)
        return result

    def _slab(self, slices: slice) -> Self:
        A, rows = self.projector.restrict(slices)
        rays = self.measured
        return replace(
            self,
            projector=A,
            plain=self.plain.take_slices(slices.start, slices.stop),
            measured=None if rays is None else crop(rays, slice(None), rows),
        )

    def unchanged(self, subject: Subject) -> Subject:
        """The subject, as the reconstruction that is at hand if that is on its own voxels."""
        return self.on_grid_of(subject, self.raw) if self._shares_voxels(subject) else subject

    def on_grid_of(self, subject: Subject, corrected: Blocks) -> Volume:
        """``corrected`` on the subject's own grid and in its own unit."""
        if isinstance(subject, Volume):
            merge = partial(self._slice_of_stack, square=_with_square_pixels(subject))
            return self._merged(subject, corrected, merge)
        if not self._shares_voxels(subject):
            step = subject.grid.voxel_mm / self.grid.voxel_mm
            close_up = reconstruct(subject, self.backend)
            return self._merged(close_up, corrected, partial(_slice_of_close_up, step=step))
        shape = subject.grid.shape
        fitted = Computed(shape, lambda span: _recentred(corrected[span], shape[1:]))
        grid = replace(subject.grid, is_calibrated=subject.spacing_mm is not None)
        values = corrected if corrected.shape == shape else fitted
        return Volume(values, grid, subject.unit, subject.geometry.field_of_view(grid))

    def _shares_voxels(self, subject: Subject) -> bool:
        own_mm = self.grid.voxel_mm
        return isinstance(subject, Projections) and subject.grid.voxel_mm == own_mm

    def _merged(self, own: Volume, corrected: Blocks, merge: Callable[..., np.ndarray]) -> Volume:
        """``merge`` gets each slice of ``own``, and the scene's before and after its correction."""
        result = self.backend.allocate(own.data.shape)

        def fill(one: slice) -> None:
            result[one] = merge(own.data[one], self.raw[one], corrected[one])

        in_threads(fill, split(result.shape[0], 1))
        return replace(own, data=result)

    def _slice_of_stack(
        self, own: np.ndarray, before: np.ndarray, after: np.ndarray, square: tuple[int, ...]
    ) -> np.ndarray:
        """The filler outside a scanner's own field of view is not part of the image."""
        outside, change = (
            _stretched(_recentred(images, square), own.shape[1:])
            for images in (self._outside_field, _recentred(after, before.shape[1:]) - before)
        )
        return own + change * ~(outside & (own == own[0, 0, 0]))

    @cached_property
    def _outside_field(self) -> np.ndarray:
        return self.grid.voxel_radius_mm()[None] > self.grid.size / 2 - 2


def _with_square_pixels(stack: Volume) -> tuple[int, ...]:
    """The rows and columns of a slice at the finer of its two pitches, so that paths are true."""
    pitches = (stack.spacing_mm or (1, 1, 1))[1:]
    sides = zip(stack.data.shape[1:], pitches, strict=True)
    return tuple(round(count * pitch / min(pitches)) for count, pitch in sides)


def _stretched(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if images.shape[1:] == size:
        return images
    zoom = np.divide((len(images), *size), images.shape)
    return ndimage.zoom(
        images, zoom, order=int(images.dtype != bool), mode="nearest", grid_mode=True
    )


def _over_the_field(geometry: CircularGeometry, grid: VolumeGrid) -> VolumeGrid:
    """Metal outside a grid still casts streaks into it. A close-up's voxels would be too many."""
    if grid.field_radius_mm > max(grid.size, 1.01 * geometry.columns) * grid.voxel_mm:
        grid = grid.resized(grid.size, geometry.pitch_at_axis_mm)
    field = 2 * grid.field_radius_mm / grid.voxel_mm
    return grid.resized(grid.size + 2 * math.ceil((field - grid.size) / 2))


def _slice_of_close_up(
    own: np.ndarray, before: np.ndarray, after: np.ndarray, step: float
) -> np.ndarray:
    """The middle of ``after``, sampled every ``step`` voxels, unless nothing was corrected.

    Adding only the change would leave a moire of fine streaks, and a spline would ring at metal.
    """
    if np.array_equal(before, after):
        return own
    first = (after.shape[1] - 1 - step * (own.shape[1] - 1)) / 2
    enlarged = ndimage.affine_transform(after[0], [step, step], first, own.shape[1:], order=1)
    return enlarged * (own != 0)


def _slabs(A: CircularProjector, slices: Iterable[int]) -> list[slice]:
    """Runs of slices that can be corrected apart from each other. A cone's cannot be split."""
    is_cone, runs = A.geometry.beam == "cone", list[slice]()
    for index in slices:
        rows = A.geometry.rows_needed(A.grid, index - is_cone, index + 1 + is_cone)
        start, stop = A.geometry.slices_crossed(A.grid, *rows)
        is_near = runs and start < runs[-1].stop + GROUP
        if is_near and (is_cone or stop - runs[-1].start <= DEEPEST_FAN_SLAB):
            runs[-1] = slice(runs[-1].start, stop)
        else:
            runs.append(slice(start, stop))
    return runs


def _recentred(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The slices, cut or padded with zeros about their middle."""
    if images.shape[1:] == size:
        return images
    result = np.zeros((len(images), *size), images.dtype)
    common = np.minimum(images.shape[1:], size)
    _middle(result, common)[:] = _middle(images, common)
    return result


def _middle(images: np.ndarray, size: np.ndarray) -> np.ndarray:
    top, left = (images.shape[1:] - size) // 2
    return images[:, top : top + size[0], left : left + size[1]]
