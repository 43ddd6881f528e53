"""A scan or a stack in one form: rays, their plain reconstruction, and the way back."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import ndimage

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks
from ctfix.compute.computed import Computed
from ctfix.compute.cropped import crop
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads
from ctfix.corrections import Subject
from ctfix.corrections.metal.virtual import virtual_geometry
from ctfix.data import FilterName, Projections, Volume
from ctfix.geometry import CircularGeometry
from ctfix.operators.plan import DEEPEST_FAN_SLAB, GROUP
from ctfix.recon.projection import project
from ctfix.stack.grey_scale import air_value

_LOWEST_HU_ABOVE_AIR = -24.0  # scanners fill the outside of their field with far less


@dataclass(frozen=True)
class Scene:
    """``plain`` has air at 0, on a square grid that covers the field of view."""

    geometry: CircularGeometry
    plain: Volume
    measured: Blocks | None  # a stack has no rays of its own
    filter: FilterName
    backend: Backend

    @classmethod
    def of(cls, subject: Subject, backend: Backend) -> Self:
        if isinstance(subject, Projections):
            geometry = _over_the_field(subject.geometry)
            plain = reconstruct(replace(subject, geometry=geometry), backend)
            return cls(geometry, plain, subject.data, subject.filter, backend)
        source, air = subject.data, np.float32(air_value(subject))
        square = _with_square_pixels(subject)
        geometry = virtual_geometry(max(square), source.shape[0])
        floor = _LOWEST_HU_ABOVE_AIR if subject.unit == "HU" else -math.inf

        def above_air(span: slice) -> np.ndarray:
            images = _stretched(np.maximum(source[span] - air, floor), square)
            return _recentred(images, geometry.volume_shape[1:])

        plain = replace(subject, data=Computed(geometry.volume_shape, above_air))
        return cls(geometry, plain, None, "ramp", backend)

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
        return self.geometry.voxel_radius_mm() < 0.96 * self.geometry.field_radius_mm

    def project(self, volume: Blocks) -> Blocks:
        return project(volume, self.geometry, self.backend)

    def fbp(self, rays: Blocks) -> Blocks:
        return reconstruct(Projections(rays, self.geometry, self.filter), self.backend).data

    def with_corners(self) -> Self:
        """A stack's scene, padded with air until its field of view holds the slices' corners."""
        size = self.geometry.size + 2 * math.ceil(self.geometry.size * (math.sqrt(2) - 1) / 2)
        geometry = virtual_geometry(size, self.geometry.slices)
        raw = Computed(geometry.volume_shape, lambda span: _recentred(self.raw[span], (size, size)))
        return replace(self, geometry=geometry, plain=replace(self.plain, data=raw))

    def in_slabs(self, step: Callable[[Self], Blocks], slices: Iterable[int]) -> Blocks:
        """The volume, with ``step`` applied to each slab that shares rays with ``slices``."""
        slabs = _slabs(self.geometry, slices)
        if slabs == [slice(0, self.geometry.slices)]:
            return step(self)
        result, done = self.backend.allocate(self.raw.shape), 0

        def copy(source: Blocks, start: int) -> None:
            for index in range(source.shape[0]):
                result[start + index : start + index + 1] = source[index : index + 1]

        for slab in slabs:
            copy(crop(self.raw, slice(done, slab.start)), done)
            copy(step(self._slab(slab)), slab.start)
            done = slab.stop
        copy(crop(self.raw, slice(done, self.geometry.slices)), done)
        return result

    def _slab(self, slices: slice) -> Self:
        top, bottom = self.geometry.rows_needed(slices.start, slices.stop)
        rays = self.measured
        return replace(
            self,
            geometry=self.geometry.take_slices(slices.start, slices.stop).take_rows(top, bottom),
            plain=replace(self.plain, data=crop(self.raw, slices)),
            measured=None if rays is None else crop(rays, slice(None), slice(top, bottom)),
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
            step = subject.geometry.voxel_mm / self.geometry.voxel_mm
            close_up = reconstruct(subject, self.backend)
            return self._merged(close_up, corrected, partial(_slice_of_close_up, step=step))
        shape = subject.geometry.volume_shape
        fitted = Computed(shape, lambda span: _recentred(corrected[span], shape[1:]))
        return replace(self.plain, data=corrected if corrected.shape == shape else fitted)

    def _shares_voxels(self, subject: Subject) -> bool:
        own_mm = self.geometry.voxel_mm
        return isinstance(subject, Projections) and subject.geometry.voxel_mm == own_mm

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
        return self.geometry.voxel_radius_mm()[None] > self.geometry.size / 2 - 2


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


def _over_the_field(grid: CircularGeometry) -> CircularGeometry:
    """Metal outside a grid still casts streaks into it. A close-up's voxels would be too many."""
    if grid.field_radius_mm > max(grid.size, 1.01 * grid.columns) * grid.voxel_mm:
        grid = replace(grid, voxel_mm=grid.pitch_at_axis_mm)
    field = 2 * grid.field_radius_mm / grid.voxel_mm
    return replace(grid, size=grid.size + 2 * math.ceil((field - grid.size) / 2))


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


def _slabs(geometry: CircularGeometry, slices: Iterable[int]) -> list[slice]:
    """Runs of slices that can be corrected apart from each other. A cone's cannot be split."""
    is_cone, runs = geometry.beam == "cone", list[slice]()
    for index in slices:
        rows = geometry.rows_needed(index - is_cone, index + 1 + is_cone)
        start, stop = geometry.slices_crossed(*rows)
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
