"""Something to scan: how much of each material every voxel holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.errors import InputError
from ctfix.scan import Frames
from ctfix.simulate.canvas import Canvas
from ctfix.simulate.objects import FAMILIES, fractions, radius_grid, water_and_bone
from ctfix.simulate.parts import PARTS, add_flaws

_BANDS = 7


@dataclass(frozen=True)
class Specimen:
    """A pile of cross-sections ``[section, material, n, n]``, empty outside their circle."""

    sections: Tensor
    materials: Sequence[str]

    @classmethod
    def generated(
        cls, family: str, seed: int, material: str | None = None, insert: str | None = None
    ) -> Self:
        """One outline all the way up, with other flaws at each height."""
        if family not in FAMILIES:
            raise InputError(f"There is no object {family!r}. Give one of {', '.join(FAMILIES)}.")
        drawings = []
        for band in range(_BANDS):
            canvas = Canvas(1024, np.random.default_rng(seed))
            FAMILIES[family](canvas)
            canvas.rng = np.random.default_rng([seed, band])
            add_flaws(canvas)
            drawings.append(canvas.finish())
        body, second = _usual_materials(family)
        sections = fractions(torch.from_numpy(np.stack(drawings)))
        return cls(sections, (material or body, insert or second, "plastic"))

    @classmethod
    def from_slices(cls, relative_to_water: Tensor) -> Self:
        """Square slices, read as water and bone."""
        inside = radius_grid(relative_to_water.shape[-1], relative_to_water.device) < 1
        return cls(water_and_bone(relative_to_water.relu() * inside), ("water", "bone"))

    def volume(self, amounts: np.ndarray, count: int, size: int) -> Frames:
        """The materials' shares, weighted by ``amounts`` and summed; resampled only when read."""
        summed = torch.einsum("smyx,m->syx", self.sections, torch.tensor(amounts).float())
        mixture = replace(self, sections=summed[:, None])
        return Frames(
            (count, size, size),
            lambda slices, rows: mixture.resampled(slices, count, size)[:, 0, rows].numpy(),
        )

    def resampled(self, slices: np.ndarray, count: int, size: int) -> Tensor:
        """``[slice, material, size, size]`` for some ``slices`` of ``count``, top first."""
        section = ((slices + 0.5) * len(self.sections) / count).astype(int)
        distinct, which = np.unique(section, return_inverse=True)
        chosen = self.sections[distinct]
        return functional.interpolate(chosen, size, mode="bilinear", antialias=True)[which]


def _usual_materials(family: str) -> tuple[str, str]:
    if FAMILIES[family] in PARTS:
        return "iron", "aluminium"
    special = {
        "animal": ("water", "bone"),
        "bone": ("bone", "bone"),
        "board": ("plastic", "solder"),
    }
    return special.get(family, ("plastic", "rock") if family == "foam" else ("rock", "aluminium"))
