"""The generated objects by name, and how drawings and slices become maps of materials."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ctfix.simulate.canvas import NOMINAL_DENSITY, Canvas, Label
from ctfix.simulate.parts import PARTS, add_flaws
from ctfix.simulate.samples import SAMPLES

Family = Callable[[Canvas], None]  # draws a random object of one kind
FAMILIES = {family.__name__.replace("_", "-"): family for family in (*PARTS, *SAMPLES)}


def draw(
    family: Family, pixels: int, rng: np.random.Generator, flaw_rng: np.random.Generator | None
) -> np.ndarray:
    """Draw one object as `Canvas.to_array` gives it; without ``flaw_rng`` it has no flaws."""
    canvas = Canvas(pixels, rng)
    family(canvas)
    if flaw_rng:
        canvas.rng = flaw_rng
        add_flaws(canvas)
    return canvas.to_array()


def material_maps(drawings: Tensor) -> Tensor:
    """Turn drawings into the densities of body, insert and filler, ``[batch, 3, row, column]``."""
    labels, density = drawings[:, :1], drawings[:, 1:] / NOMINAL_DENSITY
    body = (labels == Label.BODY) * density
    return torch.cat([body, labels == Label.INSERT, labels == Label.FILLER], 1)


def split_water_and_bone(density: Tensor) -> Tensor:
    """Turn slices in which water is 1 into amounts of the two, ``[batch, 2, row, column]``."""
    bone = ((density - 1.08) / 1.5).clamp(0, 1)
    return torch.stack([density.clamp_max(1.08) * (1 - bone), bone], 1)


def radius_grid(size: int, device: torch.device) -> Tensor:
    """Distance from the middle of a square image, 1 on the inscribed circle."""
    offset = (torch.arange(size, device=device) * 2 + 1) / size - 1
    return torch.hypot(offset[:, None], offset)
