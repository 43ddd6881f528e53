"""A cross-section being drawn. Points are complex numbers x + iy inside the unit circle."""

from enum import IntEnum

import numpy as np
from PIL import Image, ImageDraw

NOMINAL_DENSITY = 160  # the grey value that stands for a density of 1


class Label(IntEnum):
    AIR = 0
    BODY = 1
    INSERT = 2  # a second material: bone, a bush, grains
    FILLER = 3  # something lighter: a holder, a tube, pore fluid


class Canvas:
    """Draws shapes into an image of labels and one of density, and supplies random numbers."""

    def __init__(self, pixels: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self._half = pixels / 2
        self._labels = Image.new("L", (pixels, pixels), Label.AIR)
        self._density = Image.new("L", (pixels, pixels), NOMINAL_DENSITY)
        self._pen = ImageDraw.Draw(self._labels)

    def to_array(self) -> np.ndarray:
        """Labels and densities as ``uint8[2, row, column]``."""
        return np.stack([np.asarray(self._labels), np.asarray(self._density)])

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.rng.random()

    def integer(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def direction(self) -> complex:
        return complex(np.exp(2j * np.pi * self.rng.random()))

    def point(self, radius: float) -> complex:
        return radius * self.rng.random() ** 0.5 * self.direction()

    def points_in(self, label: Label, count: int) -> list[complex]:
        """Up to ``count`` random points that carry ``label``."""
        tried = (self.point(0.99) for _ in range(3 * count))
        found = [p for p in tried if self._labels.getpixel(self._pixels(p)[0]) == label]
        return found[:count]

    def ellipse(self, radius: float, aspect: float = 1.0, wobble: float = 0.0) -> np.ndarray:
        """An outline within ``radius`` of the origin, turned at random; ``wobble`` deforms it."""
        angle = np.linspace(0, 2 * np.pi, 24 if radius < 0.04 else 160, endpoint=False)
        reach = np.ones(len(angle))
        if wobble:
            order = np.arange(2, 8)[:, None]
            weights = self.rng.normal(size=order.shape) / order
            phases = self.rng.uniform(0, 2 * np.pi, order.shape)
            reach = np.exp(wobble * (weights * np.cos(order * angle + phases)).sum(0))
        outline = reach / reach.max() * (np.cos(angle) + 1j * aspect * np.sin(angle))
        return radius * outline * self.direction()

    def fill(self, outline: np.ndarray, label: Label) -> None:
        self._pen.polygon(self._pixels(outline), fill=label)

    def disc(self, centre: complex, radius: float, label: Label) -> None:
        corners = centre + radius * np.array([-1 - 1j, 1 + 1j])
        self._pen.ellipse(self._pixels(corners), fill=label)

    def box(self, centre: complex, half: complex, label: Label, direction: complex = 1) -> None:
        """Fill a rectangle with a corner ``half`` from its centre, turned to ``direction``."""
        corners = np.array([half, half.conjugate(), -half, -half.conjugate()])
        self.fill(centre + corners * direction, label)

    def line(self, points: np.ndarray, width: float, label: Label) -> None:
        self._pen.line(self._pixels(points), fill=label, width=max(1, round(width * self._half)))

    def set_density(self, outline: np.ndarray, density: float) -> None:
        grey = min(round(density * NOMINAL_DENSITY), 255)
        ImageDraw.Draw(self._density).polygon(self._pixels(outline), fill=grey)

    def speckle(self, within: Label, label: Label, grain: float, share: float) -> None:
        """Turn about ``share`` of ``within`` into ``label``, in random blobs ``grain`` wide."""
        cells = (max(3, round(2 / grain)), max(3, round(2 / grain / self.log_uniform(1, 2))))
        coarse = Image.fromarray(self.rng.integers(0, 256, cells, np.uint8))
        noise = np.asarray(coarse.resize(self._labels.size, Image.Resampling.BICUBIC))
        chosen = noise < np.quantile(noise[::16, ::16], share)
        is_within = np.asarray(self._labels) == within.value
        self._labels.paste(label, mask=Image.fromarray(chosen & is_within))

    def trim(self, outline: np.ndarray) -> None:
        """Erase everything outside ``outline``."""
        outside = Image.new("1", self._labels.size, 1)
        ImageDraw.Draw(outside).polygon(self._pixels(outline), fill=0)
        self._labels.paste(Label.AIR, mask=outside)

    def _pixels(self, points: np.ndarray | complex) -> list[tuple[int, int]]:
        scaled = (np.atleast_1d(points) + (1 + 1j)) * self._half
        columns, rows = scaled.real.astype(int).tolist(), scaled.imag.astype(int).tolist()
        return list(zip(columns, rows, strict=True))


def regular_polygon(sides: int, radius: float) -> np.ndarray:
    return radius * np.exp(2j * np.pi * np.arange(sides) / sides)
