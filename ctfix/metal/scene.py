"""A scan or a stack in one form: rays, their plain reconstruction, and the way back."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ctfix.blocks.threads import in_threads
from ctfix.blocks.workspace import Workspace
from ctfix.correction import Subject, air_value
from ctfix.data import Blocks, FilterName, Index, Projections, Volume
from ctfix.geometry import Geometry
from ctfix.metal.virtual import virtual_geometry
from ctfix.recon.fbp import reconstruct
from ctfix.recon.projection import project


@dataclass(frozen=True)
class Recentred:
    """A volume's slices, cut or padded about their middle and shifted in value."""

    source: Blocks
    size: tuple[int, int]
    shift: float = 0.0
    floor: float = -math.inf

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], *self.size

    def __getitem__(self, index: Index, /) -> np.ndarray:
        slices, rows = index if isinstance(index, tuple) else (index, slice(None))
        block = self.source[slices]
        if block.shape[1:] == self.size and not self.shift and self.floor == -math.inf:
            return block[:, rows]
        result = np.zeros((len(block), *self.size), np.float32)
        common = np.minimum(block.shape[1:], self.size)
        inner = _middle(block, common)
        _middle(result, common)[:] = np.maximum(inner + np.float32(self.shift), self.floor)
        return result[:, rows]


def _middle(block: np.ndarray, size: np.ndarray) -> np.ndarray:
    top, left = (block.shape[1:] - size) // 2
    return block[:, top : top + size[0], left : left + size[1]]


def is_close_up(subject: Subject) -> bool:
    """Whether the grid is so small and fine that one over the whole field would dwarf the job."""
    if isinstance(subject, Volume):
        return False
    grid = subject.geometry
    return grid.field_radius_mm > max(grid.size, 1.01 * grid.columns) * grid.voxel_mm


@dataclass(frozen=True)
class Scene:
    """``raw`` has air at 0, on a square grid that covers the field of view."""

    subject: Subject
    geometry: Geometry
    plain: Volume
    raw: Blocks
    work: Workspace

    @classmethod
    def of(cls, subject: Subject, work: Workspace) -> Self:
        if isinstance(subject, Volume):
            slices, *size = subject.data.shape
            side = max(size)
            # Scanners fill the outside of their field with values far below air.
            floor = -24.0 if subject.unit == "HU" else -math.inf
            raw = Recentred(subject.data, (side, side), -air_value(subject), floor)
            return cls(subject, virtual_geometry(side, slices), subject, raw, work)
        geometry = subject.geometry
        field = 2 * geometry.field_radius_mm / geometry.voxel_mm
        # Metal outside a smaller grid still casts streaks into it.
        side = geometry.size + 2 * math.ceil((field - geometry.size) / 2)
        geometry = replace(geometry, size=side)
        plain = reconstruct(replace(subject, geometry=geometry), work)
        return cls(subject, geometry, plain, plain.data, work)

    @property
    def is_virtual(self) -> bool:
        return isinstance(self.subject, Volume)

    @property
    def filter(self) -> FilterName:
        return self.subject.filter if isinstance(self.subject, Projections) else "ramp"

    @cached_property
    def rays(self) -> Blocks:
        return (
            self.subject.data if isinstance(self.subject, Projections) else self.project(self.raw)
        )

    @cached_property
    def clear_of_rim(self) -> np.ndarray:
        """Where brightness means metal: truncation lights up the edge of the field."""
        return self.geometry.voxel_radius_mm() < 0.96 * self.geometry.field_radius_mm

    def project(self, volume: Blocks) -> Blocks:
        return project(volume, self.geometry, self.work)

    def fbp(self, rays: Blocks) -> Blocks:
        return reconstruct(Projections(rays, self.geometry, self.filter), self.work).data

    def unchanged(self) -> Volume:
        return self.plain if self.is_virtual else self.finish(self.raw)

    def finish(self, corrected: Blocks) -> Volume:
        """``corrected`` on the subject's own grid and in its own unit."""
        if isinstance(self.subject, Projections):
            size = self.subject.geometry.size
            same = size == self.geometry.size
            return replace(
                self.plain, data=corrected if same else Recentred(corrected, (size, size))
            )
        source = self.subject.data
        after, before = (
            Recentred(v, (source.shape[1], source.shape[2])) for v in (corrected, self.raw)
        )
        result = self.work.allocate(source.shape)
        outside = _middle(self._outside_field, np.array(source.shape[1:]))

        def add_change(index: int) -> None:
            one = slice(index, index + 1)
            image = source[one]
            # The filler outside a scanner's own field of view is not part of the image.
            filler = outside & (image == image[0, 0, 0])
            result[one] = np.where(filler, image, image + (after[one] - before[one]))

        in_threads(add_change, range(source.shape[0]))
        return replace(self.plain, data=result)

    @cached_property
    def _outside_field(self) -> np.ndarray:
        return self.geometry.voxel_radius_mm()[None] > self.geometry.size / 2 - 2
