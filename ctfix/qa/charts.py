"""Line charts, laid out for the SVG macro in templates/macros.html."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

WIDTH, HEIGHT = 300, 150  # of the plotting area
MOST_POINTS = 800

Ticks = list[tuple[float, str]]  # position and label


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: dict[str, str]  # name to SVG points
    x_ticks: Ticks
    y_ticks: Ticks
    width, height = WIDTH, HEIGHT


def chart(
    title: str, x_label: str, x: ArrayLike, curves: Mapping[str, ArrayLike], *shown_x: float
) -> Chart:
    """One line for each curve over the same ``x``, on an axis that also reaches ``shown_x``."""
    step = math.ceil(np.size(x) / MOST_POINTS)
    across, x_ticks = _axis(np.asarray(x, float)[::step], WIDTH, *shown_x)
    heights, y_ticks = _axis(np.array(list(curves.values()), float)[:, ::step], HEIGHT)
    lines = {
        name: " ".join(f"{x:.1f},{HEIGHT - y:.1f}" for x, y in zip(across, up, strict=True))
        for name, up in zip(curves, heights, strict=True)
    }
    return Chart(title, x_label, lines, x_ticks, [(HEIGHT - y, text) for y, text in y_ticks])


def _axis(values: np.ndarray, length: int, *shown: float) -> tuple[np.ndarray, Ticks]:
    """The values' positions along an axis, and its ticks at round numbers."""
    low, high = min([float(values.min()), *shown]), max([float(values.max()), *shown])
    margin = 0.04 * (high - low) or 0.04 * abs(low) or 1
    low, high = low - margin, high + margin
    decade = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(decade * digit for digit in (1, 2, 5, 10) if (high - low) / (decade * digit) <= 6)
    marks = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
    stretch = length / (high - low)
    ticks = [(round((mark - low) * stretch, 1), f"{mark:.6g}") for mark in marks]
    return (values - low) * stretch, ticks
