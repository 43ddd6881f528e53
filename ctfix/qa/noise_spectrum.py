"""The spectrum of a slice's noise, from the discrete cosine transforms of small patches.

A denoiser flattens fine noise and leaves coarse noise, so no one scale can stand for all of it.
A spectrum here is the noise's variance in each coefficient. Its mean is the variance of a voxel.
"""

import math

import numpy as np
from scipy import fft, ndimage

from ctfix.compute.spans import spread
from ctfix.noise import robust_sigma_of_rows
from ctfix.qa.slices import NormalisedSlice

SIDE, MOST_ACROSS = 8, 64  # voxels across a patch, and patches across a slice
NEAR_BODY = 21  # coarse pixels across the neighbourhood that counts as beside the object
QUIET_PERCENT = 5
AIR_LEVEL, AIR_SHARE = 0.15, 0.1  # of the contrast; and of the quiet patches, to trust them
# Below a frequency, the variance is capped at a multiple of that frequency's. A blurred detector
# explains that much coarse noise; more is shading or, if no patch is air, the sample's texture.
IN_AIR, IN_TEXTURE = (3, 2), (5, 3)  # the frequency and the multiple
LARGEST_GAIN = 9  # in variance: a greater change to a coefficient is not one of its noise
_FREQUENCY = np.rint(np.hypot(*np.indices((SIDE, SIDE)))).ravel()


def from_quiet_patches(sample: NormalisedSlice) -> np.ndarray:
    """Estimate the spectrum from the quietest unclipped patches in and beside the object."""
    near = ndimage.maximum_filter(sample.body, NEAR_BODY) & sample.field
    patches = _patches(sample.image, near, sample.step)
    is_clipped = (patches == patches.min(1, keepdims=True)).mean(1) > 0.5
    is_clipped |= (patches == patches.max(1, keepdims=True)).mean(1) > 0.5
    if is_clipped.all():
        return np.zeros(SIDE**2)
    coefficients = _dct(patches[~is_clipped])
    totals = np.square(coefficients[:, 1:]).sum(1)
    # A multiple of a low quantile takes in most patches of pure noise, not only the luckiest.
    quiet = coefficients[totals <= 3 * np.percentile(totals, QUIET_PERCENT)]
    spectrum, is_in_air = _variances(quiet), np.mean(quiet[:, 0] / SIDE < AIR_LEVEL) > AIR_SHARE
    frequency, most = IN_AIR if is_in_air else IN_TEXTURE
    ceiling = most * np.median(spectrum[frequency == _FREQUENCY])
    spectrum = np.where(frequency > _FREQUENCY, np.minimum(spectrum, ceiling), spectrum)
    spectrum[0] = spectrum[_FREQUENCY == 1].mean()  # a patch's mean is the sample's, not noise
    return spectrum


def from_noise_image(noise: np.ndarray, sample: NormalisedSlice) -> np.ndarray:
    """The spectrum within the object, from an image of the noise alone in the slice's unit."""
    return _variances(_dct(_patches(noise / sample.contrast, sample.body, sample.step)))


def sigma(spectrum: np.ndarray) -> float:
    return math.sqrt(spectrum.mean())


def share_left(spectrum: np.ndarray, before: NormalisedSlice, after: NormalisedSlice) -> float:
    """By how much a correction scaled noise with this spectrum, in the object's typical patch.

    Each coefficient's noise is scaled as the coefficient was. So noise remains in full wherever
    a denoiser kept an edge or a texture.
    """
    patches = (_patches(one.image, after.body, after.step) for one in (before, after))
    old, new = (np.square(_dct(one)) for one in patches)
    if not (len(old) and spectrum.any()):
        return 1.0
    size = np.maximum(old, spectrum) + 1e-30
    kept, had = np.minimum(new / size, LARGEST_GAIN) * spectrum, old / size * spectrum
    gains = kept[:, 1:].sum(1) / (had[:, 1:].sum(1) + 1e-30)
    return math.sqrt(np.median(kept[:, 0] + gains * spectrum[1:].sum()) / spectrum.sum())


def _patches(image: np.ndarray, where: np.ndarray, step: int) -> np.ndarray:
    """``[patch, voxel]`` of patches centred in ``where``, a mask of every ``step``-th voxel."""
    if min(image.shape) < SIDE:
        return np.empty((0, SIDE**2))
    tops, lefts = (spread(count - SIDE + 1, MOST_ACROSS) for count in image.shape)
    rows, columns = np.nonzero(where[np.ix_(*((at + SIDE // 2) // step for at in (tops, lefts)))])
    windows = np.lib.stride_tricks.sliding_window_view(image, (SIDE, SIDE))
    return windows[tops[rows], lefts[columns]].reshape(-1, SIDE**2).astype(np.float64)


def _dct(patches: np.ndarray) -> np.ndarray:
    squares = patches.reshape(-1, SIDE, SIDE)
    return fft.dctn(squares, axes=(1, 2), norm="ortho").reshape(patches.shape)


def _variances(coefficients: np.ndarray) -> np.ndarray:
    if not len(coefficients):
        return np.zeros(SIDE**2)
    return np.square(robust_sigma_of_rows(coefficients.T)[:, 0])
