"""What a stack's grey values mean: which is air, which is padding, and whether they are HU."""

from dataclasses import dataclass

import numpy as np

from ctfix.compute.spans import spread
from ctfix.data import Unit, Volume
from ctfix.stack.padding import Filler, has_value, touching_row_ends

AIR_VALUES = {"HU": -1000.0, "1/mm": 0.0, "1/pixel": 0.0}
# What programs add to HU to store them without a sign: nothing, DICOM's usual, and ImageJ's.
_HU_OFFSETS = (0.0, 1024.0, 32768.0)
_SAMPLED_SLICES, _SAMPLED_SIDE = 3, 256


@dataclass(frozen=True)
class GreyScale:
    """Stored values less ``offset`` are in ``unit``. ``air`` and ``filler`` are stored values."""

    unit: Unit
    offset: float
    air: float
    filler: Filler | None  # None if there is no padding, or if it looks like air anyway


def air_value(volume: Volume) -> float:
    """The value of air in a volume: as found on reading, as its unit implies, or estimated."""
    if volume.air is not None:
        return volume.air
    return AIR_VALUES[volume.unit] if volume.unit in AIR_VALUES else estimate_grey_scale(volume).air


def is_air_known(volume: Volume) -> bool:
    """Whether air's value follows from the unit or from a true zero, and is not just estimated."""
    if volume.unit != "unknown":
        return True
    return air_value(volume) == 0 and not _are_scaled_integers(_sample_slices(volume))


def estimate_grey_scale(volume: Volume, declared_padding: float | None = None) -> GreyScale:
    """Estimate a stack's unit, offset, air value and padding from a few slices spread over it."""
    images = _sample_slices(volume)
    corner = _corner_value(images)
    is_declared = False
    if declared_padding is not None:
        if declared_padding != corner and _is_ordinary_value(declared_padding, images):
            declared_padding = None  # as in a crop, whose tissue has that value too
        elif is_declared := bool(has_value(images, declared_padding).any()):
            corner = declared_padding
    outside = np.zeros(images.shape, bool) if corner is None else has_value(images, corner)
    shown = images[~outside & np.isfinite(images)]  # the values that are image, not padding
    if not shown.size:  # blank slices
        shown, corner = np.nan_to_num(images[0, 0, :1], posinf=0, neginf=0), None

    unit, offset = volume.unit, 0.0
    if unit == "unknown" and (found := _hounsfield_offset(shown, images)) is not None:
        unit, offset = "HU", found
    elif unit == "unknown" and _is_soft_tissue(images, outside):
        unit = "HU"
    if unit in AIR_VALUES:
        air = AIR_VALUES[unit] + offset
    elif corner is None or is_declared or _is_padding(corner, outside, images, shown):
        air = _estimate_air(shown)
    else:
        air = _air_from_corner(corner, shown)

    contrast = 1000.0 if unit == "HU" else max(float(np.percentile(shown, 99)) - air, 0)

    def differs_from_air(value: float) -> bool:
        return bool(np.isnan(value)) or abs(value - air) > 0.05 * contrast > 0

    filler = None
    if corner is not None and not is_declared and differs_from_air(corner):
        if corner < air or _surrounds_field_of_view(outside):
            # Results cannot hold NaN, nor 16 bits span a filler such as -1e30.
            filler = Filler(corner, corner if abs(corner - air) < 1e5 * contrast else air)
    elif declared_padding is not None and differs_from_air(declared_padding):
        # Padding that is brighter than air would glare, and cost the 16-bit formats precision.
        dark = declared_padding if declared_padding < air else float(np.floor(air - 2 * contrast))
        filler = Filler(declared_padding, dark, is_declared=True)
    return GreyScale(unit, offset, air, filler)


def _is_ordinary_value(value: float, images: np.ndarray) -> bool:
    """Whether the value is no more common than its neighbours, unlike a padding value."""
    equal = np.count_nonzero(images == value)
    near = np.count_nonzero(np.abs(images - value) <= 4) - equal
    return bool(near and near >= equal)


def _are_scaled_integers(values: np.ndarray) -> bool:
    """Whether the values were scaled to fit integers, even if they were binned or filtered since.

    Physical attenuation stays far below 100 in any unit.
    """
    return bool((values % 1 == 0).all() or np.percentile(values, 99) > 100)


def _sample_slices(volume: Volume) -> np.ndarray:
    """A few slices, subsampled so that their first and last rows and columns remain."""
    slices, *sides = volume.data.shape
    kept = np.ix_(*(np.linspace(0, n - 1, min(n, _SAMPLED_SIDE)).astype(int) for n in sides))
    return np.stack([volume.data[at : at + 1][0][kept] for at in spread(slices, _SAMPLED_SLICES)])


def _corner_value(images: np.ndarray) -> float | None:
    """The one value that fills at least two corners of the slices, as noise never would."""
    values, counts = np.unique(images[:, [0, 0, -1, -1], [0, -1, 0, -1]], return_counts=True)
    value = float(values[counts.argmax()])
    equal = has_value(images, value)
    outside = touching_row_ends(equal)
    # Noise that is clipped at the lowest grey value reaches the corners too, but in specks.
    is_solid = outside.mean() > 0.01 and (counts.max() == counts.sum() or _is_most(outside, equal))
    return value if counts.max() >= 2 * len(images) and is_solid and not np.isinf(value) else None


def _is_most(subset: np.ndarray, mask: np.ndarray) -> bool:
    """Whether ``subset`` holds most of the pixels of ``mask``."""
    return bool(np.count_nonzero(subset) > 0.8 * np.count_nonzero(mask))


def _surrounds_field_of_view(outside: np.ndarray) -> bool:
    """Whether the pixels that are not ``outside`` form one wide patch without holes."""
    shown = np.asarray(~outside.all(0))
    spans = [shown.any(axis).mean() for axis in (0, 1)]
    is_full = shown.mean() > 0.7 * spans[0] * spans[1]
    return min(spans) > 0.7 and is_full and _is_most(touching_row_ends(~shown), ~shown)


def _hounsfield_offset(shown: np.ndarray, images: np.ndarray) -> float | None:
    """The offset that was added to Hounsfield units; None unless the values are plainly HU."""
    for offset in _HU_OFFSETS if (shown % 1 == 0).all() else _HU_OFFSETS[:1]:
        for values in (shown, images[np.isfinite(images)]):  # the corners may hold the only air
            if _are_hounsfield(values - offset, is_shifted=bool(offset)):
                return offset
    return None


def _is_soft_tissue(images: np.ndarray, outside: np.ndarray) -> bool:
    """Whether a crop with little air looks like HU: mostly water, with some bone and fat or lung.

    In other scales zero stands for air. It is then a common value, with only noise far below it.
    """
    images = np.where(outside | np.isinf(images), np.nan, images)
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
    """Whether the histogram has a separate dark peak, and air at -1000 or the rest near water.

    One sign suffices, since the peak may be lung. Shifted values need both, as any air is dark.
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
    if not _surrounds_field_of_view(outside):
        return False
    darkest, dark, bright = np.percentile(shown, [1, 10, 99])
    if np.isnan(corner) or (corner != 0 and corner > (dark + bright) / 2):
        return True
    edge = ~outside & (np.roll(outside, 3, 2) | np.roll(outside, -3, 2))
    is_background = np.nanmedian(images[edge]) - dark < 0.15 * (bright - dark)
    return bool(is_background and darkest - corner > dark - darkest)


def _air_from_corner(corner: float, shown: np.ndarray) -> float:
    """The value of air in slices whose corners were set to one value, which is usually air's."""
    if corner > -900:
        return max(corner, 0.0)
    if np.isnan(corner):
        return _estimate_air(shown)
    # A medical scanner's filler, around a field that holds too little air to be plainly HU.
    return -1000.0 if corner > -3100 and np.percentile(shown, 85) < 4000 else corner


def _estimate_air(values: np.ndarray) -> float:
    """The value of air among values without padding: zero, unless the scale was shifted."""
    darkest, low, high, brightest = np.percentile(values, [1, 10, 90, 99]).tolist()
    if -3100 < low < -800 and high < 4000:  # roughly HU, as from a dental scanner
        return -1000.0
    if _are_scaled_integers(values):
        is_shifted = low < -3100 or (darkest > 0 and low < 0.6 * brightest)
    else:  # attenuation without negative noise holds no air, unless that is most of the image
        is_shifted = (
            values.min() > 0
            and low < 0.6 * high
            and np.percentile(values, 35) - low < 0.05 * (high - low)
        )
    return low if is_shifted else 0.0
