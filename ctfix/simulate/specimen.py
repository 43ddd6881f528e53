"""An object to simulate a scan of: how much of each material every voxel holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.random import default_rng
from torch import Tensor
from torch.nn import functional

from ctfix.errors import InputError
from ctfix.scan import Frames
from ctfix.simulate.objects import FAMILIES, draw, material_maps, radius_grid, split_water_and_bone

_LAYERS = 7
_USUAL_MATERIALS = {  # of body and insert; manufactured parts are iron and aluminium
    **dict.fromkeys(("rock", "grains"), ("rock", "aluminium")),
    "animal": ("water", "bone"),
    "bone": ("bone", "bone"),
    "board": ("plastic", "solder"),
    "foam": ("plastic", "rock"),
}


@dataclass(frozen=True)
class Specimen:
    """Equally thick layers ``[layer, material, n, n]``, top first, empty outside their circle."""

    layers: Tensor
    materials: Sequence[str]

    @classmethod
    def generated(
        cls, family: str, seed: int, material: str | None = None, insert: str | None = None
    ) -> Self:
        """A random object with one outline all the way up, and other flaws in each layer."""
        if family not in FAMILIES:
            raise InputError(f"There is no object {family!r}. Give one of {', '.join(FAMILIES)}.")
        drawings = [
            draw(FAMILIES[family], 1024, default_rng(seed), default_rng([seed, layer]))
            for layer in range(_LAYERS)
        ]
        body, usual_insert = _USUAL_MATERIALS.get(family, ("iron", "aluminium"))
        layers = material_maps(torch.from_numpy(np.stack(drawings)))
        return cls(layers, (material or body, insert or usual_insert, "plastic"))

    @classmethod
    def from_stacks(cls, stacks: Sequence[np.ndarray]) -> Self:
        """An object of water and bone, from stacks of square slices in which water is 1."""
        slices = torch.from_numpy(np.concatenate(stacks)).float().relu()
        inside = radius_grid(slices.shape[-1], slices.device) < 1
        return cls(split_water_and_bone(slices * inside), ("water", "bone"))

    def volume(self, weights: np.ndarray, slices: int, size: int) -> Frames:
        """Sum the materials with one weight each, as a volume that is resampled when it is read."""
        mixed = torch.einsum("lmyx,m->lyx", self.layers, torch.tensor(weights).float())[:, None]

        def read(indices: np.ndarray, rows: slice) -> np.ndarray:
            layer = ((indices + 0.5) * len(mixed) / slices).astype(int)
            distinct, which = np.unique(layer, return_inverse=True)
            resized = functional.interpolate(mixed[distinct], size, mode="bilinear", antialias=True)
            return resized[which][:, 0, rows].numpy()

        return Frames((slices, size, size), read)
