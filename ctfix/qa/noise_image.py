"""A slice's noise, measured in the projections, where the sample's texture cannot pass for it.

The sample's shadow changes smoothly from view to view, and noise does not. A high-order difference
of neighbouring views therefore holds only noise. Reconstructing such differences gives an image of
the noise alone, with the scan's own filter, detector blur and geometry.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import fft

from ctfix.algorithms.fdk import reconstruct
from ctfix.algorithms.redundancy import redundancy_weights
from ctfix.compute.backend import Backend
from ctfix.compute.computed import Computed
from ctfix.compute.spans import spread
from ctfix.corrections import Subject
from ctfix.data import Projections

RUN = 5  # neighbouring views in one difference, which cancels a cubic in the angle
MOST_RUNS = 48
BANDS = 8  # of frequencies along the detector's rows


def reconstruct_noise(scan: Subject, index: int, step: int, backend: Backend) -> np.ndarray | None:
    """Noise like slice ``index``'s, at every ``step``-th voxel. None for a stack or few views."""
    if not isinstance(scan, Projections) or scan.geometry.views < 4 * RUN:
        return None
    whole = scan.geometry
    order = np.argsort(whole.angles_rad, kind="stable")
    runs = order[spread(whole.views - RUN + 1, MOST_RUNS)[:, None] + np.arange(RUN)]
    weights = np.array([_difference_weights(whole.angles_rad[views]) for views in runs])
    slab = scan.take_slices(index, index + 1)
    few = slab.geometry.take_views(runs[:, RUN // 2])
    grid = slab.grid.resized(math.ceil(slab.grid.size / step), slab.grid.voxel_mm * step)

    def differences(rows: slice) -> np.ndarray:
        return np.einsum("rv,rvyx->ryx", weights, slab.data[:, rows][runs])

    middle = few.rows // 2
    gains = _noise_gains(differences(slice(middle, middle + 1)))

    def cleaned(rows: slice) -> np.ndarray:
        return fft.irfft(fft.rfft(differences(rows)) * gains, whole.columns)

    noise = replace(scan, data=Computed(few.projection_shape, cleaned, 1), geometry=few, grid=grid)
    quiet = replace(backend, engine="cpu", progress=lambda *_: None)
    # Variance goes with the sum of the views' squared weights.
    power = [np.square(redundancy_weights(one, np.asarray)).sum() for one in (whole, few)]
    return reconstruct(noise, quiet).data[:][0] * math.sqrt(power[0] / power[1])


def _noise_gains(differences: np.ndarray) -> np.ndarray:
    """For each frequency along a row, the share of the differences' amplitude that can be noise.

    With few views, fine texture changes too quickly to cancel. It shows as power that rises with
    frequency, which a detector's noise never does.
    """
    power = np.square(np.abs(fft.rfft(differences))).mean((0, 1))
    bands = np.array_split(power, min(BANDS, len(power)))
    means = np.array([np.median(band) for band in bands]) + 1e-30
    gains = np.sqrt(np.minimum.accumulate(means) / means)
    return np.repeat(gains, [len(band) for band in bands]).astype(np.float32)


def _difference_weights(angles_rad: np.ndarray) -> np.ndarray:
    """Weights of unit length that sum any cubic in these angles to zero, at any spacing."""
    places = (angles_rad - angles_rad.mean()) / (np.ptp(angles_rad) or 1)
    return np.linalg.svd(np.vander(places, RUN - 1))[0][:, -1].astype(np.float32)
