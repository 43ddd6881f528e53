"""Noise removal for any volume, which runs only with ``--denoise``.

Each slice is split into bands of detail. Each band is scaled, place by place, by the share of its
local power that is not noise (a Wiener filter). Detail is only ever weakened, so none is invented;
what stands well above the noise is kept, and so are local means.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ctfix.blocks.threads import in_threads
from ctfix.blocks.workspace import Workspace
from ctfix.data import Outcome, Volume

BAND_SIGMAS = (0.8, 1.8)  # voxels; the Gaussians whose differences are the bands
WINDOWS = (5, 9)  # voxels over which each band's power is averaged
# A band's power in noise scatters about its mean. Subtracting this many times the mean removes the
# peaks too, which would otherwise be left as specks.
OVERSUBTRACTION = 2.0
# The second band holds a twelfth of the first's power in white noise, and up to this share in the
# smoother noise of a detector. More than that is the sample's texture.
MOST_COARSE_NOISE = 0.6


def denoise(volume: Volume, work: Workspace) -> tuple[Volume, Outcome]:
    """The volume with less noise, slice by slice."""
    count, rows, columns = volume.data.shape
    result = work.allocate(volume.data.shape)
    for span in work.spans("Removing noise", count, 48 * rows * columns):
        result[span] = np.stack(in_threads(denoise_slice, volume.data[span]))
    return replace(volume, data=result), Outcome("denoise", "wiener", True, denoised=True)


def denoise_slice(image: np.ndarray) -> np.ndarray:
    """One slice. The filler outside its field of view, and what is clipped, stay as they are."""
    is_flat = ndimage.maximum_filter(image, 3) == ndimage.minimum_filter(image, 3)
    is_fixed = ndimage.maximum_filter(is_flat, 3)
    is_clear = ~ndimage.maximum_filter(is_fixed, WINDOWS[-1])
    if not is_clear.any():
        return image
    finer, removed, most_noise = image, np.zeros_like(image), np.inf
    for sigma, window in zip(BAND_SIGMAS, WINDOWS, strict=True):
        coarser = ndimage.gaussian_filter(image, sigma)
        band = finer - coarser
        power = ndimage.uniform_filter(band * band, window)
        noise = min(_quiet_power(power[is_clear]), most_noise)
        removed += band * np.minimum(OVERSUBTRACTION * noise / np.maximum(power, 1e-30), 1)
        finer, most_noise = coarser, MOST_COARSE_NOISE * noise
    return np.where(is_fixed, image, image - removed)


def _quiet_power(powers: np.ndarray) -> float:
    """The mean power where a band holds only noise: the peak at the low end of its histogram."""
    sample = powers[:: 1 + len(powers) // 100_000]
    return float(np.median(sample[sample <= 4 * np.percentile(sample, 10)]))
