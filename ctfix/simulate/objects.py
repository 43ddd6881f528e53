"""Endless batches of objects on a device: generated drawings and augmented real slices."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.simulate.canvas import NOMINAL_DENSITY, Canvas, Label
from ctfix.simulate.parts import PARTS, add_flaws
from ctfix.simulate.samples import SAMPLES

Family = Callable[[Canvas], None]
FAMILIES = {family.__name__.replace("_", "-"): family for family in (*PARTS, *SAMPLES)}


class Dice:
    """Random numbers for one batch: a value per sample, shaped ``[batch, 1, 1]``."""

    def __init__(self, rng: np.random.Generator, batch: int, device: torch.device) -> None:
        self.rng, self.batch, self.device = rng, batch, device
        self.generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 62)))

    def between(self, low: float, high: float) -> Tensor:
        unit = torch.rand(self.batch, 1, 1, generator=self.generator, device=self.device)
        return low + (high - low) * unit

    def scale_between(self, low: float, high: float) -> Tensor:
        return self.between(math.log(low), math.log(high)).exp()

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.batch, *shape, generator=self.generator, device=self.device)

    def field(self, size: int, cells: int) -> Tensor:
        """Smooth noise of about unit strength."""
        coarse = self.normal(1, cells, cells)
        return functional.interpolate(coarse, (size, size), mode="bicubic")[:, 0]

    def tensor(self, values: object) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self.device, non_blocking=True)


def draw(family: Family, pixels: int, rng: np.random.Generator, flawed: bool = True) -> np.ndarray:
    canvas = Canvas(pixels, rng)
    family(canvas)
    if flawed:
        add_flaws(canvas)
    return canvas.finish()


def fractions(drawings: Tensor) -> Tensor:
    """Densities of body, insert and filler as ``[batch, 3, row, column]``."""
    labels, density = drawings[:, :1], drawings[:, 1:] / NOMINAL_DENSITY
    body = (labels == Label.BODY) * density
    return torch.cat([body, labels == Label.INSERT, labels == Label.FILLER], 1)


def water_and_bone(density: Tensor) -> Tensor:
    """Slices relative to water as the two materials ``[batch, 2, row, column]``."""
    bone = ((density - 1.08) / 1.5).clamp(0, 1)
    return torch.stack([density.clamp_max(1.08) * (1 - bone), bone], 1)


class Drawings:
    """A pool of drawings, renewed a few at a time because a GPU outruns the drawing."""

    def __init__(
        self, families: Sequence[Family], pixels: int, device: torch.device, flawed: bool = True
    ) -> None:
        self._families, self._pixels, self._flawed = families, pixels, flawed
        self._capacity = 1024 if device.type == "cuda" else 64
        self._pool: list[Tensor] = []

    def take(self, dice: Dice) -> Tensor:
        """`fractions` of one drawing per sample."""
        for _ in range(max(2, dice.batch - len(self._pool))):
            family = self._families[int(dice.rng.integers(len(self._families)))]
            drawing = draw(family, self._pixels, dice.rng, self._flawed)
            self._pool.append(torch.from_numpy(drawing).to(dice.device, non_blocking=True))
        del self._pool[: -max(self._capacity, dice.batch)]
        chosen = dice.rng.choice(len(self._pool), dice.batch, replace=False)
        return fractions(torch.stack([self._pool[index] for index in chosen]))


class Bodies:
    """Attenuation maps in which the main material is about 1, generated or from real slices."""

    def __init__(
        self,
        families: Sequence[Family],
        slices: Sequence[np.ndarray],
        real_share: float,
        device: torch.device,
    ) -> None:
        """``slices`` are stacks ``[slice, 512, 512]`` relative to water, one for each subject."""
        self._drawings = Drawings(families, 512, device)
        self._real_share = real_share if slices else 0.0
        if slices:
            self._real = torch.from_numpy(np.concatenate(slices)).to(device)
            # Neighbouring slices are alike, so a long stack counts for less than its length.
            weights = np.concatenate([np.full(len(s), len(s) ** -0.6) for s in slices])
            self._weights = weights / weights.sum()

    def take(self, dice: Dice) -> Tensor:
        """``[batch, 512, 512]``, empty outside the inscribed circle."""
        real = int(dice.rng.binomial(dice.batch, self._real_share))
        shares = ((self._real_slices, real), (self._generated, dice.batch - real))
        images = torch.cat([make(Dice(dice.rng, n, dice.device)) for make, n in shares if n])
        return images * (radius_grid(512, dice.device) < 1)

    def _generated(self, dice: Dice) -> Tensor:
        body, insert, filler = self._drawings.take(dice).unbind(1)
        # Resin or fluid leaves no air inside by which to tell the level.
        voids = (body + insert + filler == 0) & (radius_grid(512, dice.device) < 0.98)
        medium = voids * dice.between(0.1, 0.9) * dice.chance(0.2)
        unevenness = dice.scale_between(0.003, 0.06) * dice.chance(0.5)
        body = body * (1 + unevenness * dice.field(512, int(2 ** dice.rng.uniform(2, 7.5))))
        return (
            medium + body + insert * dice.scale_between(1.1, 3.5) + filler * dice.between(0.25, 1.1)
        )

    def _real_slices(self, dice: Dice) -> Tensor:
        chosen = dice.rng.choice(len(self._real), dice.batch, p=self._weights)
        # Values past dense bone are metal or contrast agent, with artifacts of their own.
        images = torch.stack([self._real[index] for index in chosen]).float().clamp(0, 3.2)
        images = images + (images - 1.1).relu() * dice.between(-0.3, 0.3)
        zoom = dice.between(0.9, 1.12)
        return place(images[:, None], 512, dice, zoom, shift=0.04, bend=0.025)[:, 0]


def radius_grid(size: int, device: torch.device) -> Tensor:
    """Distance from the middle of a square image, 1 on the inscribed circle."""
    offset = (torch.arange(size, device=device) * 2 + 1) / size - 1
    return torch.hypot(offset[:, None], offset)


def place(
    images: Tensor,
    size: int,
    dice: Dice,
    zoom: Tensor,
    shift: Tensor | float = 0.0,
    bend: float = 0.0,
) -> Tensor:
    """Resample ``[batch, channel, n, n]`` to ``size``: turned, mirrored, zoomed, moved and bent.

    ``shift`` is how far the centre moves, as a share of the new image's radius.
    """
    offset = (torch.arange(size, device=dice.device) * 2 + 1) / size - 1
    away = dice.between(0, math.tau)
    x = (offset - shift * away.cos()) / zoom * torch.where(dice.chance(0.5), 1, -1)
    y = (offset[:, None] - shift * away.sin()) / zoom
    turn = dice.between(0, math.tau)
    axes = [x * turn.cos() - y * turn.sin(), x * turn.sin() + y * turn.cos()]
    if bend:
        axes = [axis + dice.between(0, 2 * bend) * dice.field(size, 4) for axis in axes]
    return functional.grid_sample(images, torch.stack(axes, -1), align_corners=False)
