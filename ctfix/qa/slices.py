"""Finding the object in one slice, and measuring its blur, cupping and streaks.

All but blur are shares of the object's contrast with air, so they do not depend on the unit.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctfix.data import Unit
from ctfix.margins import bin_columns
from ctfix.noise import quantile_by_mass, robust_sigma
from ctfix.stack.grey_scale import AIR_VALUES

COARSE_SIZE, COARSE_SIGMA = 256, 1.5  # pixels across the binned image, and its smoothing
DARKEST_PERCENT = 0.5
# A lighter material is the main one if it fills this many times the area of what it holds, and
# attenuates at least this share as much, as plastic does beside steel and a foam mount does not.
HOST_AREA, LIGHTEST_HOST = 4, 1 / 60
SAME_MATERIAL = 0.35  # the most by which its values differ from the typical one, as a share
EDGE_CROP, EDGE_SIGMAS = 256, (1.0, 3.0)  # voxels searched for edges, and their two smoothings
SIGMA_TO_RISE = 2.563  # a Gaussian edge's distance from 10% to 90%
POLAR_ANGLES = 360


@dataclass(frozen=True)
class NormalisedSlice:
    """A slice with air at 0 and the object's typical value at 1."""

    image: np.ndarray
    air: float  # in the slice's own unit
    contrast: float  # that typical value above air, in the slice's own unit
    field_radius: float  # in voxels, about the slice's middle
    step: int  # voxels per pixel of ``coarse`` and ``field``
    coarse: np.ndarray  # binned and smoothed
    coarse_noise: float
    field: np.ndarray  # well inside the field of view
    heaviest: float  # the material with most of the mass: 1, or more for metal in a light body

    @property
    def body(self) -> np.ndarray:
        return self.field & (self.coarse > 0.5)


def normalise(
    image: np.ndarray, unit: Unit, mask: np.ndarray | None = None
) -> NormalisedSlice | None:
    """Find air's value and the object's, and scale by them. None if there is no object.

    Without the field of view's ``mask``, whatever equals the first corner is taken as outside it.
    """
    radius = _distances(image.shape, _middle(image))
    in_field = image != image[0, 0] if mask is None else mask
    field_radius = float(radius.max(where=in_field, initial=0))
    step = math.ceil(max(image.shape) / COARSE_SIZE)
    field = radius[::step, ::step] < field_radius - 3 * COARSE_SIGMA * step
    if np.count_nonzero(field) < 16 or min(field.shape) < 4:
        return None
    air = AIR_VALUES.get(unit)
    if air is not None and image[0, 0] < air:  # a medical scanner's padding
        image = np.where(image == image[0, 0], np.float32(air), image)
    coarse = _coarsen(image, step)
    if air is None:
        air = _likely_air(coarse, field)

    # Noise from a diagonal difference, scaled to what the binning and smoothing leave of it.
    padded = np.pad(image, (0, 2), "reflect")
    down = padded[2::step] - padded[:-2:step]
    detail = (down[:, 2::step] - down[:, :-2:step]) / 2
    coarse_noise = robust_sigma(detail[field]) / (2 * math.sqrt(math.pi) * COARSE_SIGMA * step)
    matter = field & (coarse > air + 5 * coarse_noise)
    if np.count_nonzero(matter) < 16:
        return None
    heaviest = quantile_by_mass(coarse[matter] - air)
    contrast = _host_value(coarse - air, matter, field, heaviest) or heaviest
    return NormalisedSlice(
        image=(image - air) / contrast,
        air=air,
        contrast=contrast,
        field_radius=field_radius,
        step=step,
        coarse=(coarse - air) / contrast,
        coarse_noise=coarse_noise / contrast,
        field=field,
        heaviest=heaviest / contrast,
    )


def _host_value(
    coarse: np.ndarray, matter: np.ndarray, field: np.ndarray, heaviest: float
) -> float | None:
    """The value of a light body around the heaviest material, as of plastic around a steel pin."""
    dense = field & (coarse > heaviest / 2)
    rest, least = matter & ~ndimage.maximum_filter(dense, 7), HOST_AREA * np.count_nonzero(dense)
    if np.count_nonzero(rest) <= least:
        return None
    value = quantile_by_mass(coarse[rest])
    alike = rest & (np.abs(coarse - value) < SAME_MATERIAL * value)
    outline = ndimage.binary_fill_holes(field & (coarse > value / 2))
    # Haze and streaks have no one value, and air that reads too high has no outline.
    is_body = np.count_nonzero(alike) > max(least, np.count_nonzero(rest & outline) / 2)
    has_outline = np.count_nonzero(outline) < 0.95 * np.count_nonzero(field)
    return value if is_body and has_outline and value > LIGHTEST_HOST * heaviest else None


def _likely_air(coarse: np.ndarray, field: np.ndarray) -> float:
    """Guess air's value: that around the object or, in a crop from within it, in its pores."""
    darkest, dark, bright = np.percentile(coarse[field], [DARKEST_PERCENT, 5, 99])
    around = min(dark, coarse[0, 0])
    return float(darkest if around - darkest > bright - around else around)


def measure_blur(sample: NormalisedSlice) -> float | None:
    """The distance in voxels over which the strongest edges rise from 10% to 90%.

    An edge blurred by ``b`` and smoothed by ``s`` has a slope of ``1 / sqrt(b² + s²)`` times a
    constant, so its slopes after two smoothings give ``b``.
    """
    strength = np.hypot(*np.gradient(sample.coarse)) * sample.field
    strongest = np.array(np.unravel_index(strength.argmax(), strength.shape)) * sample.step
    last_corner = np.maximum(np.array(sample.image.shape) - EDGE_CROP, 0)
    top, left = np.clip(strongest - EDGE_CROP // 2, 0, last_corner)
    crop = sample.image[top : top + EDGE_CROP, left : left + EDGE_CROP]
    smoothed = (ndimage.gaussian_filter(crop, sigma) for sigma in EDGE_SIGMAS)
    fine, wide = (np.array(np.gradient(image)) for image in smoothed)
    slope = np.hypot(*wide)
    row, column = _middle(sample.image)
    inside = _distances(crop.shape, (row - top, column - left)) < sample.field_radius - 8
    crests = [slope >= ndimage.maximum_filter1d(slope, 3, axis, mode="wrap") for axis in (0, 1)]
    crest = inside & np.where(np.abs(wide[0]) > np.abs(wide[1]), *crests)
    steepest = slope.max(where=crest, initial=0)
    if steepest < 0.02:
        return None
    edges = crest & (slope > 0.7 * steepest)
    ratio = max(float((fine * wide).sum(0)[edges].sum() / (slope[edges] ** 2).sum()), 1.02)
    narrow, broad = (sigma**2 + 1 / 3 for sigma in EDGE_SIGMAS)  # 1/3: the central difference's
    variance = max((broad - ratio**2 * narrow) / (ratio**2 - 1), 0)
    return max(SIGMA_TO_RISE * math.sqrt(variance), 1.0)  # overshoot can look sharper than a voxel


def measure_cupping(sample: NormalisedSlice, neighbours: Iterable[np.ndarray] = ()) -> float | None:
    """How much brighter the main or the heaviest material is near its surface than deep inside.

    Only what is solid in the ``neighbours`` too counts. They are slices a little above and below,
    in the unit of ``sample.image``: a slice that grazes a hollow part's floor fades inwards too.
    """
    near = [_coarsen(one, sample.step) for one in neighbours]
    cuppings = [_cupping_of(level, sample, near) for level in {1, sample.heaviest}]
    return max((one for one in cuppings if one is not None), default=None)


def _cupping_of(
    level: float, sample: NormalisedSlice, neighbours: list[np.ndarray]
) -> float | None:
    """How far the material whose value is ``level`` falls over six bands of depth."""
    coarse = sample.coarse / level
    body = sample.field & (coarse > 0.5)
    thick = np.all([body, *(one > level / 2 for one in neighbours)], axis=0)
    solid = ndimage.minimum_filter(thick | ~sample.field, 7)
    flat = np.hypot(*np.gradient(coarse)) < 0.03 + 2 * sample.coarse_noise / level
    uniform = body & solid & flat & (np.abs(coarse - 1) < SAME_MATERIAL)
    if np.count_nonzero(uniform) < max(200, 0.3 * np.count_nonzero(body)):
        return None
    depth = ndimage.distance_transform_edt(np.pad(ndimage.binary_fill_holes(body), 1))
    depth = depth[1:-1, 1:-1][uniform]
    bands = np.array_split(coarse[uniform][np.argsort(depth)], 6)
    falls = -np.diff([np.median(band) for band in bands])
    # A shell of a denser material is one large step; cupping falls all the way in.
    total = max(float(np.minimum(falls, 3 * max(np.median(falls), 0)).sum()), 0)
    sharp = sample.image[:: sample.step, :: sample.step][uniform]
    return total * _gradual_share(sharp, np.rint(depth).astype(int))


def _gradual_share(values: np.ndarray, depths: np.ndarray) -> float:
    """1 if the values fall at most depths, and 0 if they fall in steps, from shell to shell."""
    levels, level_of, counts = np.unique(depths, return_inverse=True, return_counts=True)
    if len(levels) < 8:
        return 1.0
    means = np.bincount(level_of, values) / counts
    falls = -np.diff(means)
    usual = np.quantile(falls, 0.5, weights=counts[1:], method="inverted_cdf")
    usual += 4 * robust_sigma(values - means[level_of]) / math.sqrt(len(values))  # noise hides this
    mean = np.average(falls, weights=counts[1:])
    return float(np.clip(2 * usual / mean, 0, 1)) if mean > 0 else 1.0


def measure_streaks(sample: NormalisedSlice) -> float:
    """How far the darkest patches lie below air, beyond noise: no material can cause that."""
    darkest = float(np.percentile(sample.coarse[sample.field], DARKEST_PERCENT))
    return max(-darkest - 3 * sample.coarse_noise, 0)


def to_polar(image: np.ndarray, radius: float) -> np.ndarray:
    """Resample to ``[angle, radius]`` about the image's middle, from the nearest voxels."""
    row, column = _middle(image)
    radii = np.arange(int(min(radius, row, column)))
    angles = np.linspace(0, math.tau, POLAR_ANGLES, endpoint=False)[:, None]
    rows, columns = row + radii * np.sin(angles), column + radii * np.cos(angles)
    return image[np.rint(rows).astype(int), np.rint(columns).astype(int)]


def _coarsen(image: np.ndarray, step: int) -> np.ndarray:
    """Bin to the shape of ``image[::step, ::step]``, and smooth."""
    padded = np.pad(image, [(0, -count % step) for count in image.shape], "edge")
    rows = padded.reshape(len(padded) // step, step, -1).mean(1)
    return ndimage.gaussian_filter(bin_columns(rows, step), COARSE_SIGMA)


def _distances(shape: tuple[int, ...], centre: tuple[float, float]) -> np.ndarray:
    down, across = (
        (np.arange(count, dtype=np.float32) - np.float32(at)) ** 2
        for count, at in zip(shape, centre, strict=True)
    )
    return np.sqrt(down[:, None] + across)


def _middle(image: np.ndarray) -> tuple[float, float]:
    return (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
