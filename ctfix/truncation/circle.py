"""A stack's field of view, and whether the sample reaches its rim."""

import math
from dataclasses import dataclass

import numpy as np

from ctfix.blocks.spans import spread
from ctfix.data import Volume


@dataclass(frozen=True)
class Circle:
    """A stack's field of view, in pixels."""

    centre: tuple[float, float]
    radius: float


def find_circle(volume: Volume) -> Circle:
    """The circle that the reconstruction was masked to, or else the inscribed one."""
    slices, rows, columns = volume.data.shape
    images = [volume.data[index : index + 1][0] for index in spread(slices, 5)]
    shown = np.any([image != image[0, 0] for image in images], axis=0)
    inscribed = Circle(((rows - 1) / 2, (columns - 1) / 2), min(rows, columns) / 2)
    crossed = np.flatnonzero(shown.any(1))
    first, last = shown[crossed].argmax(1), columns - 1 - shown[crossed, ::-1].argmax(1)
    # Each row's two ends, where the image's own border did not cut it.
    y = np.concatenate([crossed[first > 0], crossed[last < columns - 1]])
    x = np.concatenate([first[first > 0] - 0.5, last[last < columns - 1] + 0.5])
    if len(x) < 16:
        return inscribed
    terms = np.stack([2 * y, 2 * x, np.ones(len(x))], 1)
    centre_y, centre_x, rest = np.linalg.lstsq(terms, x**2 + y**2)[0]
    radius = math.sqrt(max(rest + centre_y**2 + centre_x**2, 0))
    miss = np.abs(np.hypot(y - centre_y, x - centre_x) - radius)
    if np.median(miss) > 0.6 or not 0.25 < radius / inscribed.radius < 1.42:
        return inscribed
    room = min(centre_y, centre_x, rows - 1 - centre_y, columns - 1 - centre_x) + 0.5
    return Circle((centre_y, centre_x), min(radius, room))


def touches_rim(volume: Volume, circle: Circle, air: float) -> bool:
    """Whether anything but air lies on the circle, as it must after truncation."""
    turn = np.linspace(0, math.tau, 1440, endpoint=False)
    # Not on the very edge, which a mere error in the flat field brightens.
    radii = np.linspace(0.94, 0.98, 4)[:, None] * (circle.radius - 1)
    rows = np.rint(circle.centre[0] + radii * np.sin(turn)).astype(int)
    columns = np.rint(circle.centre[1] + radii * np.cos(turn)).astype(int)
    rims, peaks = [], []
    for index in spread(volume.data.shape[0], 128):
        image = volume.data[index : index + 1][0]
        rims.append(image[rows, columns].mean(0).reshape(90, -1).mean(1).max() - air)
        peaks.append(np.percentile(image[::4, ::4], 99) - air)
    return max(rims) > 0.12 * max(peaks) > 0
