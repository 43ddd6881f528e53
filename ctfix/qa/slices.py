"""Noise, blur, cupping, streaks and rings in one slice.

All but blur are shares of the object's contrast with air, so they do not depend on the unit.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctfix.data import Unit
from ctfix.noise import robust_sigma

AIR = {"HU": -1000.0, "1/mm": 0.0, "1/pixel": 0.0}
COARSE_SIZE = 256
COARSE_SIGMA = 1.5
DARKEST_PERCENT = 0.5
NEAR_BODY, SMOOTHEST_PERCENT = 21, 15  # coarse pixels; and the share of those that shows noise
EDGE_CROP = 256
EDGE_SIGMAS = (1.0, 3.0)
SIGMA_TO_RISE = 2.563  # a Gaussian edge's distance from 10% to 90%
RING_ANGLES = 360
RING_SPOKES = 36
RING_SECTORS = 4  # a spiral's layers are out of step a quarter of a turn on
RING_WINDOW = 9


@dataclass(frozen=True)
class Scene:
    """A slice with air at 0 and the object's typical value at 1."""

    image: np.ndarray
    air: float  # in the slice's own unit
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
    radius = _distances(image.shape, _middle(image))
    field_radius = float(radius.max(where=image != image[0, 0], initial=0))
    step = math.ceil(max(image.shape) / COARSE_SIZE)
    field = radius[::step, ::step] < field_radius - 3 * COARSE_SIGMA * step
    if np.count_nonzero(field) < 16 or min(field.shape) < 4:
        return None
    air = AIR.get(unit)
    if air is not None and image[0, 0] < air:  # a medical scanner's padding
        image = np.where(image == image[0, 0], np.float32(air), image)
    coarse = _coarsen(image, step)
    if air is None:
        air = _likely_air(coarse, field)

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
        air=air,
        contrast=contrast,
        field_radius=field_radius,
        step=step,
        coarse=(coarse - air) / contrast,
        coarse_noise=coarse_noise / contrast,
        field=field,
        detail=detail / contrast,
    )


def _likely_air(coarse: np.ndarray, field: np.ndarray) -> float:
    """What surrounds the object or, in a slice cut from within it, what fills its pores."""
    darkest, dark, bright = np.percentile(coarse[field], [DARKEST_PERCENT, 5, 99])
    around = min(dark, coarse[0, 0])
    return float(darkest if around - darkest > bright - around else around)


def noise(scene: Scene) -> float:
    """The standard deviation in the smoothest parts of the object and its surroundings.

    Texture and layers are left out because they show in the coarse image, as noise hardly does.
    """
    near = ndimage.maximum_filter(scene.body, NEAR_BODY) & scene.field & (scene.detail != 0)
    if not near.any():
        return 0.0
    relief = ndimage.morphological_gradient(scene.coarse, 5)
    smoothest = near & (relief <= np.percentile(relief[near], SMOOTHEST_PERCENT))
    return min(robust_sigma(scene.detail[where]) for where in (smoothest, scene.body))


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
    fine, wide = (
        np.array(np.gradient(ndimage.gaussian_filter(crop, sigma))) for sigma in EDGE_SIGMAS
    )
    slope = np.hypot(*wide)
    row, column = _middle(scene.image)
    inside = _distances(crop.shape, (row - top, column - left)) < scene.field_radius - 8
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
    variance = max((broad - ratio**2 * narrow) / (ratio**2 - 1), 0)
    return max(SIGMA_TO_RISE * math.sqrt(variance), 1.0)  # overshoot can look sharper than a voxel


def cupping(scene: Scene, neighbours: Iterable[np.ndarray] = ()) -> float | None:
    """How much brighter the main material is near the object's surface than deep inside it.

    Only what is solid in the ``neighbours`` too counts. They are slices a little above and below,
    in the unit of ``scene.image``: a slice that grazes a hollow part's floor fades inwards as well.
    """
    body = scene.body
    thick = np.all([body, *(_coarsen(one, scene.step) > 0.5 for one in neighbours)], axis=0)
    solid = ndimage.minimum_filter(thick | ~scene.field, 7)
    flat = np.hypot(*np.gradient(scene.coarse)) < 0.03 + 2 * scene.coarse_noise
    plain = body & solid & flat & (np.abs(scene.coarse - 1) < 0.35)
    if np.count_nonzero(plain) < max(200, 0.3 * np.count_nonzero(body)):
        return None
    depth = ndimage.distance_transform_edt(np.pad(ndimage.binary_fill_holes(body), 1))
    bands = np.array_split(scene.coarse[plain][np.argsort(depth[1:-1, 1:-1][plain])], 6)
    falls = -np.diff([np.median(band) for band in bands])
    # A shell of a denser material is one large step; cupping falls all the way in.
    return max(float(np.minimum(falls, 3 * max(np.median(falls), 0)).sum()), 0)


def streaks(scene: Scene) -> float:
    """How far the darkest patches lie below air, beyond noise: no material can cause that."""
    darkest = float(np.percentile(scene.coarse[scene.field], DARKEST_PERCENT))
    return max(-darkest - 3 * scene.coarse_noise, 0)


def rings(scene: Scene) -> float | None:
    """The root mean square of the ripple that runs around the axis, fine or broad."""
    polar = unroll(scene.image, scene.field_radius - 2)
    spokes = np.median(polar.reshape(RING_SPOKES, RING_ANGLES // RING_SPOKES, -1), axis=1)
    broad = spokes[:, : spokes.shape[1] // 4 * 4].reshape(RING_SPOKES, -1, 4).mean(2)
    ripples = [_ripple(one) for one in (spokes, broad) if one.shape[1] >= 3 * RING_WINDOW]
    return max(ripples, default=None)


def _ripple(spokes: np.ndarray) -> float:
    """Neighbouring sectors share their rings, even the half rings of half a turn, but no noise."""
    # Along each spoke first, where the median follows the edges of pores and struts.
    trend = ndimage.median_filter(spokes, (1, RING_WINDOW), mode="nearest")
    ripple = np.median((spokes - trend).reshape(RING_SECTORS, -1, spokes.shape[1]), axis=1)
    power = np.mean(ripple * np.roll(ripple, 1, axis=0), axis=0)
    edge_height = ndimage.morphological_gradient(np.median(trend, axis=0), RING_WINDOW)
    power = np.sort(power[edge_height < 0.3])  # an edge's overshoot is no ring
    trimmed = power[len(power) // 10 : -(len(power) // 10 + 1)]  # nor is one tube's wall
    if len(trimmed) < RING_WINDOW:
        return 0
    return math.sqrt(max(trimmed.mean() - 3 * trimmed.std() / math.sqrt(len(trimmed)), 0))


def stripe_share(sinogram: np.ndarray, axis_column: float) -> float:
    """The share of the sinogram's steady ripple, by amplitude, that can be the detector's.

    A sample's layers around the axis mirror each other about it. A detector's stripes do not, so
    they put as much power into the difference of the two sides as into their sum.
    """
    profile = sinogram.mean(0)
    ripple = profile - ndimage.gaussian_filter1d(profile, RING_WINDOW / 3, mode="nearest")
    reach = np.arange(1, min(axis_column, len(profile) - 1 - axis_column) - RING_WINDOW)
    if len(reach) < 3 * RING_WINDOW or len(reach) < len(profile) / 3:
        return 1.0
    left, right = (ndimage.map_coordinates(ripple, [axis_column + s * reach]) for s in (-1, 1))
    return min(2 * robust_sigma(left - right) / (robust_sigma(left + right) or math.inf), 1.0)


def unroll(image: np.ndarray, radius: float) -> np.ndarray:
    """``[angle, radius]`` about the image's middle, at the nearest voxels."""
    row, column = _middle(image)
    radii = np.arange(int(min(radius, row, column)))
    angles = np.linspace(0, math.tau, RING_ANGLES, endpoint=False)[:, None]
    rows, columns = row + radii * np.sin(angles), column + radii * np.cos(angles)
    return image[np.rint(rows).astype(int), np.rint(columns).astype(int)]


def _coarsen(image: np.ndarray, step: int) -> np.ndarray:
    """Binned to the shape of ``image[::step, ::step]``, and smoothed."""
    padded = np.pad(image, [(0, -count % step) for count in image.shape], "edge")
    blocks = padded.reshape(len(padded) // step, step, -1).mean(1)
    blocks = blocks.reshape(len(blocks), -1, step).mean(2)
    return ndimage.gaussian_filter(blocks, COARSE_SIGMA)


def _distances(shape: tuple[int, ...], centre: tuple[float, float]) -> np.ndarray:
    down, across = (
        (np.arange(count, dtype=np.float32) - np.float32(at)) ** 2
        for count, at in zip(shape, centre, strict=True)
    )
    return np.sqrt(down[:, None] + across)


def _middle(image: np.ndarray) -> tuple[float, float]:
    return (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
