"""The ripple around the axis in one slice, and how much of it the detector can have caused.

A sample's own layers make the same ripple if they are centred on the axis.
"""

import math

import numpy as np
from scipy import ndimage

from ctfix.geometry import CircularGeometry
from ctfix.margins import bin_columns
from ctfix.noise import robust_sigma
from ctfix.qa.slices import POLAR_ANGLES, NormalisedSlice, to_polar

SPOKES = 36  # radial profiles, each the median of a wedge
SECTORS = 4  # a spiral's layers are out of step a quarter of a turn on
WINDOW = 9  # pixels over which a profile's trend is taken
NOISE_BY_CHANCE = 6  # a variance from n columns may seem 1 + this / sqrt(n) times what it is
# Rings fade with the radius, and the few in the air around an object may be weak by chance.
INSIDE_OVER_AIR = 4


def measure_ripple(sample: NormalisedSlice) -> float | None:
    """The root mean square of the ripple that runs around the axis, fine or broad."""
    return _strongest_ripple(_spokes(sample))


def share_by_air(sample: NormalisedSlice) -> float | None:
    """The share of the ripple that can be rings. None if there is too little air to tell.

    Rings go on through the air around the object, and its layers do not.
    """
    spokes = _spokes(sample)
    levels = np.median(ndimage.uniform_filter1d(spokes, WINDOW, mode="nearest"), axis=0)
    outermost = np.flatnonzero(levels > 0.25).max(initial=0)
    air = spokes[:, outermost + 1 :]
    if air.shape[1] < WINDOW or np.mean(air == np.median(air)) > 0.5:  # or it is clipped
        return None
    trend = ndimage.median_filter(air, (1, WINDOW), mode="nearest")
    in_air = math.sqrt(max(_shared_power(air - trend).mean(), 0))
    return min(INSIDE_OVER_AIR * in_air / (_strongest_ripple(spokes) or math.inf), 1.0)


def share_by_symmetry(geometry: CircularGeometry, sinogram: np.ndarray) -> float | None:
    """The share of the sinogram's steady ripple, by amplitude, that can be the detector's.

    A sample's layers around the axis mirror each other about it. A detector's stripes do not, so
    they put as much power into the difference of the two sides as into their sum. So does noise,
    which alternate views show alone. None if too few columns have a mirror image.
    """
    axis, columns = geometry.axis_column, sinogram.shape[1]
    reach = np.arange(1, min(axis, columns - 1 - axis) - WINDOW)
    if len(reach) < 3 * WINDOW or len(reach) < columns / 3 or len(sinogram) < 2:
        return None

    def sides(profile: np.ndarray, sign: int) -> float:
        """The amplitude of the ripple left of the axis, plus or minus that on the right."""
        fine = profile - ndimage.gaussian_filter1d(profile, WINDOW / 3, mode="nearest")
        left, right = (ndimage.map_coordinates(fine, [axis + way * reach]) for way in (-1, 1))
        return robust_sigma(left + sign * right)

    order = np.argsort(geometry.angles_rad)
    one, other = (sinogram[order[first::2]].mean(0) for first in (0, 1))
    noise = sides(one - other, -1) ** 2 * (1 + NOISE_BY_CHANCE / math.sqrt(len(reach)))
    stripes = math.sqrt(max(sides(one + other, -1) ** 2 - noise, 0))
    return min(2 * stripes / (sides(one + other, 1) or math.inf), 1.0)


def _spokes(sample: NormalisedSlice) -> np.ndarray:
    polar = to_polar(sample.image, sample.field_radius - 2)
    return np.median(polar.reshape(SPOKES, POLAR_ANGLES // SPOKES, -1), axis=1)


def _strongest_ripple(spokes: np.ndarray) -> float | None:
    """The stronger ripple of the spokes as they are and binned by four."""
    scales = spokes, bin_columns(spokes, 4)
    return max((_ripple(one) for one in scales if one.shape[1] >= 3 * WINDOW), default=None)


def _ripple(spokes: np.ndarray) -> float:
    # Along each spoke first, where the median follows the edges of pores and struts.
    trend = ndimage.median_filter(spokes, (1, WINDOW), mode="nearest")
    edge_height = ndimage.morphological_gradient(np.median(trend, axis=0), WINDOW)
    power = np.sort(_shared_power(spokes - trend)[edge_height < 0.3])  # leaves out edges' overshoot
    trimmed = power[len(power) // 10 : -(len(power) // 10 + 1)]  # and a single tube's wall
    if len(trimmed) < WINDOW:
        return 0
    return math.sqrt(max(trimmed.mean() - 3 * trimmed.std() / math.sqrt(len(trimmed)), 0))


def _shared_power(detail: np.ndarray) -> np.ndarray:
    """Correlate neighbouring sectors at each radius: they share even half rings, but no noise."""
    sectors = np.median(detail.reshape(SECTORS, -1, detail.shape[1]), axis=1)
    return np.mean(sectors * np.roll(sectors, 1, axis=0), axis=0)
