"""What a stack's grey values mean: which is air, which is padding, and whether they are HU."""

from dataclasses import dataclass

import numpy as np

from ctfix.compute.spans import spread
from ctfix.data import Unit, Volume
from ctfix.stack.padding import Filler, from_border, holds

AIR_VALUES = {"HU": -1000.0, "1/mm": 0.0, "1/pixel": 0.0}
# What programs add to HU to store them without a sign: nothing, DICOM's usual, and ImageJ's.
_HU_OFFSETS = (0.0, 1024.0, 32768.0)
_SAMPLED_SLICES, _SAMPLED_SIDE = 3, 256


@dataclass(frozen=True)
class GreyScale:
    """A stack's values are in ``unit`` after ``offset`` is subtracted; the rest is as stored."""

    unit: Unit
    offset: float
    air: float
    filler: Filler | None  # None if there is no padding, or if it looks like air anyway


def air_value(volume: Volume) -> float:
    """What a stack shows where nothing attenuates."""
    if volume.air is not None:
        return volume.air
    return AIR_VALUES[volume.unit] if volume.unit in AIR_VALUES else estimate_grey_scale(volume).air


def is_air_known(volume: Volume) -> bool:
    """Whether air's value follows from the unit or from a true zero, and is not just estimated."""
    if volume.unit != "unknown":
        return True
    return air_value(volume) == 0 and not _are_grey_values(_sample(volume))


def estimate_grey_scale(volume: Volume, declared_padding: float | None = None) -> GreyScale:
    """Judge a stack's values from a few of its slices, spread over all of it."""
    images = _sample(volume)
    corner = _corner_value(images)
    if (
        declared_padding is not None
        and declared_padding != corner
        and _is_among(declared_padding, images)
    ):
        declared_padding = None  # as in a crop, whose tissue has that value too
    is_declared = declared_padding is not None and holds(images, declared_padding).any()
    corner = declared_padding if is_declared else corner
    outside = np.zeros(images.shape, bool) if corner is None else holds(images, corner)
    shown = images[~outside & np.isfinite(images)]
    if not shown.size:  # blank slices
        shown, corner = np.nan_to_num(images[0, 0, :1], posinf=0, neginf=0), None

    unit, offset = volume.unit, 0.0
    if unit == "unknown" and (found := _hounsfield_offset(shown, images)) is not None:
        unit, offset = "HU", found
    elif unit == "unknown" and _is_soft_tissue(
        np.where(outside | np.isinf(images), np.nan, images)
    ):
        unit = "HU"
    if unit in AIR_VALUES:
        air = AIR_VALUES[unit] + offset
    elif corner is None or is_declared or _is_padding(corner, outside, images, shown):
        air = _air_among(shown)
    else:
        air = _air_behind_mask(corner, shown)

    contrast = 1000.0 if unit == "HU" else max(float(np.percentile(shown, 99)) - air, 0)

    def unlike_air(value: float) -> bool:
        return bool(np.isnan(value)) or abs(value - air) > 0.05 * contrast > 0

    filler = None
    if corner is not None and not is_declared and unlike_air(corner):
        if corner < air or _surrounds_a_field(outside):
            # Results cannot hold NaN, nor 16 bits span a filler such as -1e30.
            filler = Filler(corner, corner if abs(corner - air) < 1e5 * contrast else air)
    elif declared_padding is not None and unlike_air(declared_padding):
        # Padding that is brighter than air would glare, and cost the 16-bit formats precision.
        dark = declared_padding if declared_padding < air else float(np.floor(air - 2 * contrast))
        filler = Filler(declared_padding, dark, is_declared=True)
    return GreyScale(unit, offset, air, filler)


def _is_among(value: float, images: np.ndarray) -> bool:
    """Whether an image holds the value much as it holds those next to it."""
    equal = np.count_nonzero(images == value)
    near = np.count_nonzero(np.abs(images - value) <= 4) - equal
    return bool(near and near >= equal)


def _are_grey_values(values: np.ndarray) -> bool:
    """Whether the values were scaled to fit integers, even if they were binned or filtered since.

    Attenuation stays far below this in any unit.
    """
    return bool((values % 1 == 0).all() or np.percentile(values, 99) > 100)


def _sample(volume: Volume) -> np.ndarray:
    """A few slices, thinned so that their first and last rows and columns remain."""
    slices, *sides = volume.data.shape
    kept = np.ix_(*(np.linspace(0, n - 1, min(n, _SAMPLED_SIDE)).astype(int) for n in sides))
    return np.stack([volume.data[at : at + 1][0][kept] for at in spread(slices, _SAMPLED_SLICES)])


def _corner_value(images: np.ndarray) -> float | None:
    """The one value that fills at least two corners of the slices, as noise never would."""
    values, counts = np.unique(images[:, [0, 0, -1, -1], [0, -1, 0, -1]], return_counts=True)
    value = float(values[counts.argmax()])
    equal = holds(images, value)
    outside = from_border(equal)
    # Noise that is clipped at the lowest grey value reaches the corners too, but in specks.
    is_solid = outside.mean() > 0.01 and (counts.max() == counts.sum() or _is_most(outside, equal))
    return value if counts.max() >= 2 * len(images) and is_solid and not np.isinf(value) else None


def _is_most(part: np.ndarray, whole: np.ndarray) -> bool:
    return bool(np.count_nonzero(part) > 0.8 * np.count_nonzero(whole))


def _surrounds_a_field(outside: np.ndarray) -> bool:
    """Whether the rest is one wide patch without holes, as a field of view is."""
    shown = np.asarray(~outside.all(0))
    spans = [shown.any(axis).mean() for axis in (0, 1)]
    is_full = shown.mean() > 0.7 * spans[0] * spans[1]
    return min(spans) > 0.7 and is_full and _is_most(from_border(~shown), ~shown)


def _hounsfield_offset(shown: np.ndarray, images: np.ndarray) -> float | None:
    """What was added to values that are plainly HU; None if they are not."""
    for offset in _HU_OFFSETS if (shown % 1 == 0).all() else _HU_OFFSETS[:1]:
        for values in (shown, images[np.isfinite(images)]):  # the corners may hold the only air
            if _are_hounsfield(values - offset, is_shifted=bool(offset)):
                return offset
    return None


def _is_soft_tissue(images: np.ndarray) -> bool:
    """Whether a crop with little air is mostly like water, with some bone and fat, lung or gas.

    Where zero stands for air, it is a common value, and only noise lies far below it.
    """
    is_shown = np.isfinite(images[..., 1:] + images[..., :-1])
    left, right = images[..., :-1][is_shown], images[..., 1:][is_shown]
    if not (solid := left[left > -500]).size:
        return False
    darkest, dark, brightest = np.percentile(np.maximum(left, right), [0.1, 1, 100])
    counts, edges = np.histogram(solid, np.arange(-137.5, 500, 25))
    is_like_water = -120 < np.median(solid) < 250 and edges[counts.argmax()] != -12.5
    noise = np.median(np.abs(left - right))
    has_range = darkest > -1100 and dark < min(-60, -3 * noise) and brightest > 200
    return bool(is_like_water and has_range)


def _are_hounsfield(values: np.ndarray, is_shifted: bool) -> bool:
    """Whether a dark peak stands apart, and either it is at -1000 or the rest is like water.

    The dark peak may be lung. Shifted values could be any with dark air, and need both signs.
    """
    below, dark, between = np.histogram(values, [-np.inf, -1150, -650, -250])[0]
    solid = values[values > -500]
    if not solid.size or dark <= max(0.01 * values.size, 2 * below, between):
        return False
    has_air = abs(np.percentile(values[(values >= -1150) & (values < -650)], 30) + 1000) < 50
    has_water = abs(np.median(solid)) < 120
    if is_shifted and np.percentile(values, 1) < -1060:  # the shift is there to avoid such values
        return False
    return bool(has_air and has_water if is_shifted else has_air or has_water)


def _is_padding(corner: float, outside: np.ndarray, images: np.ndarray, shown: np.ndarray) -> bool:
    """Whether the corners of a stack in an unknown unit hold a filler, rather than masked air.

    Air is the darkest thing in a slice, so bright corners are a filler. Dark ones are if the
    sample has a background of its own, well above them, that reaches the edge of the field.
    """
    if not _surrounds_a_field(outside):
        return False
    darkest, dark, bright = np.percentile(shown, [1, 10, 99])
    if np.isnan(corner) or (corner != 0 and corner > (dark + bright) / 2):
        return True
    edge = ~outside & (np.roll(outside, 3, 2) | np.roll(outside, -3, 2))
    is_background = np.nanmedian(images[edge]) - dark < 0.15 * (bright - dark)
    return bool(is_background and darkest - corner > dark - darkest)


def _air_behind_mask(corner: float, shown: np.ndarray) -> float:
    """Air in slices whose corners were set to one value, which mostly stands for air."""
    if corner > -900:
        return max(corner, 0.0)
    if np.isnan(corner):
        return _air_among(shown)
    # A medical scanner's filler, around a field that holds too little air to be plainly HU.
    return -1000.0 if corner > -3100 and np.percentile(shown, 85) < 4000 else corner


def _air_among(values: np.ndarray) -> float:
    """Air among grey values without padding: zero, unless they were shifted to fit integers."""
    darkest, low, high, brightest = np.percentile(values, [1, 10, 90, 99]).tolist()
    if -3100 < low < -800 and high < 4000:  # roughly HU, as from a dental scanner
        return -1000.0
    if _are_grey_values(values):
        is_shifted = low < -3100 or (darkest > 0 and low < 0.6 * brightest)
    else:  # attenuation without negative noise holds no air, unless that is most of the image
        is_shifted = (
            values.min() > 0
            and low < 0.6 * high
            and np.percentile(values, 35) - low < 0.05 * (high - low)
        )
    return low if is_shifted else 0.0
