"""Random batches of objects to train on: generated drawings and augmented real slices."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.simulate.objects import Family, draw, material_maps, radius_grid

BODY_SIZE = 512
Stacks = Sequence[np.ndarray]  # real slices, as `read_whole_slices` gives them


class BatchRandom:
    """Random numbers on a device: one per sample, ``[batch, 1, 1]``, unless a shape is given."""

    def __init__(self, rng: np.random.Generator, batch: int, device: torch.device) -> None:
        self.rng, self.batch, self.device = rng, batch, device
        self.generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 62)))

    def uniform(self, low: float, high: float) -> Tensor:
        unit = torch.rand(self.batch, 1, 1, generator=self.generator, device=self.device)
        return low + (high - low) * unit

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.batch, *shape, generator=self.generator, device=self.device)

    def smooth_noise(self, size: int, cells: int) -> Tensor:
        """Images of about unit deviation, enlarged from ``cells`` by ``cells`` normal values."""
        return functional.interpolate(self.normal(1, cells, cells), size, mode="bicubic")[:, 0]


class DrawingPool:
    """Drawings to sample from. Only a few are renewed per batch, as a GPU outruns the drawing."""

    def __init__(
        self, families: Sequence[Family], pixels: int, device: torch.device, flawed: bool = True
    ) -> None:
        self._families, self._pixels, self._flawed = families, pixels, flawed
        self._capacity = 1024 if device.type == "cuda" else 64
        self._pool: list[Tensor] = []

    def sample(self, rand: BatchRandom) -> Tensor:
        """The `material_maps` of one drawing per sample."""
        for _ in range(max(2, rand.batch - len(self._pool))):
            family = self._families[int(rand.rng.integers(len(self._families)))]
            drawing = draw(family, self._pixels, rand.rng, rand.rng if self._flawed else None)
            self._pool.append(torch.from_numpy(drawing).to(rand.device, non_blocking=True))
        del self._pool[: -max(self._capacity, rand.batch)]
        chosen = rand.rng.choice(len(self._pool), rand.batch, replace=False)
        return material_maps(torch.stack([self._pool[index] for index in chosen]))


class BodyPool:
    """Attenuation maps whose main material is about 1. ``real_share`` come from ``stacks``."""

    def __init__(
        self, families: Sequence[Family], stacks: Stacks, real_share: float, device: torch.device
    ) -> None:
        self._drawings = DrawingPool(families, BODY_SIZE, device)
        self._real_share = real_share if stacks else 0.0
        if stacks:
            self._real = torch.from_numpy(np.concatenate(stacks)).to(device)
            # Neighbouring slices are alike, so a long stack counts for less than its length.
            weights = np.concatenate([np.full(len(s), len(s) ** -0.6) for s in stacks])
            self._weights = weights / weights.sum()

    def sample(self, rand: BatchRandom) -> Tensor:
        """One map per sample, ``[batch, 1, row, column]``, empty outside the inscribed circle."""
        real = int(rand.rng.binomial(rand.batch, self._real_share))
        sources = ((self._sample_real, real), (self._sample_generated, rand.batch - real))
        images = [sample(BatchRandom(rand.rng, n, rand.device)) for sample, n in sources if n]
        return torch.cat(images)[:, None] * (radius_grid(BODY_SIZE, rand.device) < 1)

    def _sample_generated(self, rand: BatchRandom) -> Tensor:
        body, insert, filler = self._drawings.sample(rand).unbind(1)
        # Some are embedded in resin or fluid, which leaves no air by which to tell the level.
        voids = (body + insert + filler == 0) & (radius_grid(BODY_SIZE, rand.device) < 0.98)
        medium = voids * rand.uniform(0.1, 0.9) * rand.chance(0.2)
        texture = rand.log_uniform(0.003, 0.06) * rand.chance(0.5)
        body *= 1 + texture * rand.smooth_noise(BODY_SIZE, int(2 ** rand.rng.uniform(2, 7.5)))
        insert, filler = insert * rand.log_uniform(1.1, 3.5), filler * rand.uniform(0.25, 1.1)
        return medium + body + insert + filler

    def _sample_real(self, rand: BatchRandom) -> Tensor:
        chosen = rand.rng.choice(len(self._real), rand.batch, p=self._weights)
        # Values past dense bone are metal or contrast agent, with artifacts of their own.
        images = torch.stack([self._real[index] for index in chosen]).float().clamp(0, 3.2)
        images = images + (images - 1.1).relu() * rand.uniform(-0.3, 0.3)  # varies bone's density
        zoom = rand.uniform(0.9, 1.12)
        return augment(images[:, None], BODY_SIZE, rand, zoom, shift=0.04, warp=0.025)[:, 0]


def augment(
    images: Tensor,
    size: int,
    rand: BatchRandom,
    zoom: Tensor,
    shift: Tensor | float = 0.0,
    warp: float = 0.0,
) -> Tensor:
    """Resample ``[batch, channel, n, n]`` to ``size``, zoomed, and rotated and mirrored at random.

    The centre moves by ``shift``, and each point by about ``warp``, as shares of the radius.
    """
    offset = (torch.arange(size, device=rand.device) * 2 + 1) / size - 1
    direction = rand.uniform(0, math.tau)
    x = (offset - shift * direction.cos()) / zoom * torch.where(rand.chance(0.5), 1, -1)
    y = (offset[:, None] - shift * direction.sin()) / zoom
    angle = rand.uniform(0, math.tau)
    axes = [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()]
    if warp:
        axes = [axis + rand.uniform(0, 2 * warp) * rand.smooth_noise(size, 4) for axis in axes]
    return functional.grid_sample(images, torch.stack(axes, -1), align_corners=False)
