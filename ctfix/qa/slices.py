"""Noise, blur, cupping, streaks and rings in one slice.

All but blur are shares of the object's contrast with air, so they do not depend on the unit.
"""

import math
from dataclasses import dataclass

import numpy as np

from ctfix.data import Unit
from ctfix.qa.filters import distances, middle_of, robust_sigma, running_median, smooth, windows

COARSE_SIZE = 256
COARSE_SIGMA = 1.5
EDGE_CROP = 256
EDGE_SIGMAS = (1.0, 3.0)
SIGMA_TO_RISE = 2.563  # a Gaussian edge's distance from 10% to 90%
RING_ANGLES = 120
RING_WINDOW = 9


@dataclass(frozen=True)
class Scene:
    """A slice with air at 0 and the object's typical value at 1."""

    image: np.ndarray
    contrast: float  # that typical value above air, in the slice's own unit
    field_radius: float  # in voxels, about the slice's middle
    step: int  # voxels per pixel of what follows
    coarse: np.ndarray  # smoothed
    coarse_noise: float
    field: np.ndarray  # well inside the field of view
    detail: np.ndarray  # differences that have the noise's variance where the image is flat

    @property
    def body(self) -> np.ndarray:
        return self.field & (self.coarse > 0.5)


def find_scene(image: np.ndarray, unit: Unit) -> Scene | None:
    """Tell the object from air and from the padding around the field; None if there is none."""
    radius = distances(image.shape, middle_of(image))
    field_radius = float(radius.max(where=image != image[0, 0], initial=0))
    step = math.ceil(max(image.shape) / COARSE_SIZE)
    field = radius[::step, ::step] < field_radius - 3 * COARSE_SIGMA * step
    if np.count_nonzero(field) < 16:
        return None
    coarse = smooth(image, COARSE_SIGMA * step, step)
    air = {"HU": -1000.0, "1/mm": 0.0, "1/pixel": 0.0}.get(unit)
    if air is None:
        air = float(min(np.percentile(coarse[field], 5), coarse[0, 0]))

    padded = np.pad(image, (0, 2), "reflect")
    down = padded[2::step] - padded[:-2:step]
    detail = (down[:, 2::step] - down[:, :-2:step]) / 2
    coarse_noise = robust_sigma(detail[field]) / (2 * math.sqrt(math.pi) * COARSE_SIGMA * step)
    values = np.sort(coarse[field & (coarse > air + 5 * coarse_noise)]) - air
    if len(values) < 16:
        return None
    # The median by mass is the body's value whether the body is small or holds a little metal.
    mass = np.cumsum(values, dtype=np.float64)
    contrast = float(values[np.searchsorted(mass, mass[-1] / 2)])
    return Scene(
        image=(image - air) / contrast,
        contrast=contrast,
        field_radius=field_radius,
        step=step,
        coarse=(coarse - air) / contrast,
        coarse_noise=coarse_noise / contrast,
        field=field,
        detail=detail / contrast,
    )


def noise(scene: Scene) -> float:
    """The standard deviation inside the object."""
    return robust_sigma(scene.detail[scene.body])


def blur(scene: Scene) -> float | None:
    """The voxels over which the strongest edges rise from 10% to 90%.

    An edge blurred by ``b`` and smoothed by ``s`` has a slope of ``1 / sqrt(b² + s²)`` times a
    constant, so its slopes after two smoothings give ``b``.
    """
    strength = np.hypot(*np.gradient(scene.coarse)) * scene.field
    strongest = np.array(np.unravel_index(strength.argmax(), strength.shape)) * scene.step
    top, left = np.clip(
        strongest - EDGE_CROP // 2, 0, np.maximum(np.array(scene.image.shape) - EDGE_CROP, 0)
    )
    crop = scene.image[top : top + EDGE_CROP, left : left + EDGE_CROP]
    fine, wide = (np.array(np.gradient(smooth(crop, sigma))) for sigma in EDGE_SIGMAS)
    slope = np.hypot(*wide)
    row, column = middle_of(scene.image)
    inside = distances(crop.shape, (row - top, column - left)) < scene.field_radius - 8
    crests = [
        (slope >= np.roll(slope, 1, axis)) & (slope >= np.roll(slope, -1, axis)) for axis in (0, 1)
    ]
    crest = inside & np.where(np.abs(wide[0]) > np.abs(wide[1]), *crests)
    steepest = slope.max(where=crest, initial=0)
    if steepest < 0.02:
        return None
    edges = crest & (slope > 0.7 * steepest)
    ratio = max(float((fine * wide).sum(0)[edges].sum() / (slope[edges] ** 2).sum()), 1.02)
    narrow, broad = (sigma**2 + 1 / 3 for sigma in EDGE_SIGMAS)  # 1/3: the central difference's
    return SIGMA_TO_RISE * math.sqrt(max((broad - ratio**2 * narrow) / (ratio**2 - 1), 0))


def cupping(scene: Scene) -> float | None:
    """How much brighter the main material is near the object's surface than deep inside it."""
    body = scene.body
    solid = smooth(body | ~scene.field, 2) > 0.97
    flat = np.hypot(*np.gradient(scene.coarse)) < 0.03 + 2 * scene.coarse_noise
    plain = body & solid & flat & (np.abs(scene.coarse - 1) < 0.35)
    if np.count_nonzero(plain) < max(200, 0.3 * np.count_nonzero(body)):
        return None
    depth = smooth(body, 0.2 * math.sqrt(np.count_nonzero(body)))[plain]
    bands = np.array_split(scene.coarse[plain][np.argsort(depth)], 6)
    falls = -np.diff([np.median(band) for band in bands])
    # A shell of a denser material is one large step; cupping falls all the way in.
    return max(float(np.minimum(falls, 3 * max(np.median(falls), 0)).sum()), 0)


def streaks(scene: Scene) -> float:
    """How far the darkest patches lie below air, beyond noise: no material can cause that."""
    darkest = float(np.percentile(scene.coarse[scene.field], 0.5))
    return max(-darkest - 3 * scene.coarse_noise, 0)


def rings(scene: Scene) -> float | None:
    """The ripple that is the same all around the axis. One tube's wall does not count."""
    polar = unroll(scene.image, scene.field_radius - 2)
    if polar.shape[1] < 3 * RING_WINDOW:
        return None
    trend = running_median(polar, RING_WINDOW)
    # Half a turn makes half rings, so the upper and lower halves are taken one by one.
    halves = np.split(polar - trend, 2)
    ripple = np.max([np.abs(np.median(half, axis=0)) for half in halves], axis=0)
    around = windows(np.median(trend, axis=0), RING_WINDOW)
    edge_height = around[:, -1] - around[:, 0]
    chance = 3 * robust_sigma(scene.detail[scene.field]) / math.sqrt(RING_ANGLES / 2)
    return max(float(np.percentile(ripple - edge_height / 4, 90)) - chance, 0)


def unroll(image: np.ndarray, radius: float) -> np.ndarray:
    """``[angle, radius]`` about the image's middle, at the nearest voxels."""
    row, column = middle_of(image)
    radii = np.arange(int(min(radius, row, column)))
    angles = np.linspace(0, math.tau, RING_ANGLES, endpoint=False)[:, None]
    rows, columns = row + radii * np.sin(angles), column + radii * np.cos(angles)
    return image[np.rint(rows).astype(int), np.rint(columns).astype(int)]
