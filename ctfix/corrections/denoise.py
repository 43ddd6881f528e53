"""Noise removal for any volume, which runs only with ``--denoise``.

Each slice is cut into overlapping patches, and each patch's cosine transform loses the coefficients
that do not stand out from the noise (a sliding DCT filter; Yu and Sapiro, IPOL 1, 2011). Edges,
cracks and layers gather in a few large coefficients and are kept, as is every patch's mean.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from ctfix.compute.backend import Backend
from ctfix.compute.threads import in_threads
from ctfix.data import Outcome, Volume
from ctfix.noise import robust_sigma_of_rows

SIDE = 8  # of a patch, in voxels
SHIFTS = ((0, 0), (1, 5), (2, 2), (3, 7), (4, 4), (5, 1), (6, 6), (7, 3))  # of the patches' grid
THRESHOLD = 3.0  # standard deviations of a coefficient's noise
QUIET_PERCENT = 5  # of the patches, which are taken to hold noise alone
# A detector's blur makes coarse noise stronger than fine noise. More than this many times the
# typical coefficient's is the sample's texture.
MOST_OVER_TYPICAL = 3
_DCT_1D = fft.dct(np.eye(SIDE, dtype=np.float32), norm="ortho")
_DCT_2D = np.kron(_DCT_1D, _DCT_1D)  # [voxel, coefficient]


def denoise(volume: Volume, backend: Backend) -> tuple[Volume, Outcome]:
    """The volume with less noise, slice by slice."""
    count, rows, columns = volume.data.shape
    result = backend.allocate(volume.data.shape)
    for span in backend.spans("Removing noise", count, 48 * rows * columns):
        result[span] = np.stack(in_threads(denoise_slice, volume.data[span]))
    return replace(volume, data=result), Outcome("denoise", "dct", True, denoised=True)


def denoise_slice(image: np.ndarray) -> np.ndarray:
    """Denoise one slice. Constant regions, such as filler or clipped values, stay as they are."""
    is_flat = ndimage.maximum_filter(image, 3) == ndimage.minimum_filter(image, 3)
    is_fixed = ndimage.maximum_filter(is_flat, 3)
    patches, has_fixed = (_split_patches(one, (0, 0)) for one in (image, is_fixed))
    if not len(clear := patches[~has_fixed.any(1)]):
        return image
    thresholds = THRESHOLD * _coefficient_noise(clear @ _DCT_2D)
    removed = np.zeros_like(image)
    for shift in SHIFTS:
        coefficients = _split_patches(image, shift) @ _DCT_2D
        weakness = thresholds / np.maximum(np.abs(coefficients), thresholds + np.float32(1e-30))
        noise = coefficients * np.square(np.square(weakness))  # all of one below its threshold
        removed += _join_patches(noise @ _DCT_2D.T, shift, image.shape)
    return np.where(is_fixed, image, image - removed / len(SHIFTS))


def _coefficient_noise(coefficients: np.ndarray) -> np.ndarray:
    """Each coefficient's standard deviation in the quietest patches; 0 for the patch's mean."""
    totals = np.square(coefficients[:, 1:], dtype=np.float64).sum(1)
    # Twice a low quantile takes in most patches of pure noise, not only the luckiest.
    quiet = coefficients[totals <= 2 * np.percentile(totals, QUIET_PERCENT), 1:]
    noise = robust_sigma_of_rows(quiet.T)[:, 0]
    return np.append(0, noise.clip(max=MOST_OVER_TYPICAL * np.median(noise))).astype(np.float32)


def _split_patches(image: np.ndarray, shift: tuple[int, int]) -> np.ndarray:
    """Cut a slice into ``[patch, voxel]``, starting ``shift`` voxels before its corner."""
    margins = [(by, -(count + by) % SIDE) for by, count in zip(shift, image.shape, strict=True)]
    padded = np.pad(image, margins, "symmetric")
    return padded.reshape(len(padded) // SIDE, SIDE, -1, SIDE).swapaxes(1, 2).reshape(-1, SIDE**2)


def _join_patches(
    patches: np.ndarray, shift: tuple[int, int], shape: tuple[int, ...]
) -> np.ndarray:
    """The inverse of `_split_patches`."""
    down = math.ceil((shape[0] + shift[0]) / SIDE)
    image = patches.reshape(down, -1, SIDE, SIDE).swapaxes(1, 2).reshape(down * SIDE, -1)
    return image[shift[0] : shift[0] + shape[0], shift[1] : shift[1] + shape[1]]
