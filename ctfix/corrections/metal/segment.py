"""Segmenting a part into one or two materials, only to give the beam's fit its path lengths."""

import numpy as np
from scipy import ndimage

from ctfix.noise import quantile_by_mass

# As shares of the main material's value.
_DENSEST_HOLDER = 0.13  # plastic beside steel is less, and aluminium more
_FAINTEST_SECOND = 0.08  # anything fainter may be haze from beam hardening


def main_level(smooth: np.ndarray) -> float:
    """The value of the material that fills most of the part, whatever haze lies around it."""
    values = smooth[smooth > 0]
    level = quantile_by_mass(values, 0.4)
    return float(np.median(values[(values > 0.55 * level) & (values < 1.8 * level)]))


def second_level(images: np.ndarray, main: float, denser_than: float) -> float | None:
    """The value of a material that fills a patch, and is lighter or ``denser_than`` times main."""
    smooth = _smooth(images, 1.2)
    body = (smooth > 0.5 * main).sum()
    dense = _erode(smooth > denser_than * main, 1)
    if dense.sum() > max(8, 0.001 * body):
        core = _erode(smooth > 0.6 * np.percentile(smooth[dense], 75), 1) & dense
        return float(np.median(images[core]))
    light = _erode((smooth > _FAINTEST_SECOND * main) & (smooth < 0.65 * main), 3)
    return float(np.median(smooth[light])) if light.sum() > max(30, 0.003 * body) else None


def is_holder(main: float, second: float) -> bool:
    """Whether the second material is light enough to be the plastic that holds the part."""
    return second < _DENSEST_HOLDER * main


def material_fractions(images: np.ndarray, main: float, second: float | None) -> list[np.ndarray]:
    """Each voxel's volume fraction of the main material and, if there is one, of the second."""
    if second is None:
        return [_partial_volume(images, _smooth(images, 0.7) > main / 2, main, 0)]
    light, dense = sorted((main, second))
    in_dense = _smooth(images, 0.7) > max(np.sqrt(light * dense), 0.4 * dense)
    # A dense edge passes through the light material's value on its way to air.
    rim = _dilate(in_dense, 2)
    if is_holder(main, second):
        # Too faint to outline in noise, so all that lies around the metal counts, at its own value.
        weight = _smooth((~rim).astype(np.float32), 1.5).clip(0.01)
        around = _smooth(images * ~rim, 1.5) / weight
        dense_share = _partial_volume(images, in_dense, dense, around)
        return [dense_share, (1 - dense_share) * around / np.float32(light)]
    in_light = (_smooth(images, 1.0 if main < second else 1.5) > light / 2) & ~rim
    if main > second:
        in_light = _dilate(_erode(in_light, 2), 2)
    beside_light = _dilate(in_light, 4) & rim
    dense_share = _partial_volume(images, in_dense, dense, light * beside_light)
    away_from_rim = _partial_volume(images, in_light | beside_light, light, 0)
    light_share = np.where(rim, beside_light * (1 - dense_share), away_from_rim)
    pair = [light_share.astype(np.float32), dense_share]
    return pair if main < second else pair[::-1]


def _partial_volume(
    images: np.ndarray, mask: np.ndarray, level: float, around: np.ndarray | int
) -> np.ndarray:
    """1 inside the mask, 0 outside, and the partial volume on its edge."""
    edge = np.clip((images - around) / (level - around), 0, 1) * _dilate(mask, 1)
    return np.where(_erode(mask, 1), 1, edge).astype(np.float32)


def _smooth(images: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(images, sigma, truncate=3, axes=(1, 2))


def _dilate(mask: np.ndarray, reach: int) -> np.ndarray:
    """Binary dilation in each slice. SciPy's maximum filter takes 6 to 13 times as long."""
    for _ in range(reach):
        mask = mask.copy()
        mask[:, 1:] |= mask[:, :-1]
        mask[:, :-1] |= mask[:, 1:]
        mask[:, :, 1:] |= mask[:, :, :-1]
        mask[:, :, :-1] |= mask[:, :, 1:]
    return mask


def _erode(mask: np.ndarray, reach: int) -> np.ndarray:
    return ~_dilate(~mask, reach)
