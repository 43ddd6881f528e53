"""Finding the detector pixels that are dead throughout a scan.

Pixels that are hot or dead in single frames are found in `kernels`, and larger spots in `zingers`.
"""

import numpy as np

from ctfix.prepare.frame_sample import FrameSample

UNLIT = 0.003  # of the open beam: behind slits there is only noise to divide by
GAP_VALUE = 2**32 - 1  # photon-counting detectors mark the gaps between their modules with this


def find_bad_pixels(
    sample: FrameSample, gains: np.ndarray, open_beam: float, across_rows: bool
) -> np.ndarray:
    """Mask ``[row, column]`` of the pixels that are stuck, unlit, weak in a flat, or in a gap."""
    level = _neighbour_level(sample.mean, across_rows)
    # A stuck pixel is far from its neighbours' level, and stays constant while they vary.
    is_bad = np.abs(sample.mean - level) > 0.3 * level
    is_bad &= sample.swing < 0.01 * _neighbour_level(sample.swing, across_rows)
    for gain in gains:
        is_bad |= gain <= UNLIT * open_beam
        if gain.min() < gain.max():  # without flats, all pixels have the same gain
            is_bad |= gain <= 0.05 * _neighbour_level(gain, across_rows)
    return is_bad | (sample.mean > 0.99 * GAP_VALUE)


def _neighbour_level(image: np.ndarray, across_rows: bool) -> np.ndarray:
    """The neighbours' level, unmoved by a dark line up to two pixels wide."""
    along = _median_of_five(image.T).T
    return np.maximum(along, _median_of_five(image)) if across_rows else along


def _median_of_five(image: np.ndarray) -> np.ndarray:
    """Running median down the first axis, 4 times as fast as `ndimage.median_filter`."""
    padded = np.pad(image, ((2, 2), (0, 0)), "reflect")
    lower, higher = np.minimum(padded[:-1], padded[1:]), np.maximum(padded[:-1], padded[1:])
    # The least and the greatest of the outer four cannot be the median.
    second, third = np.maximum(lower[:-3], lower[3:]), np.minimum(higher[:-3], higher[3:])
    return np.clip(image, np.minimum(second, third), np.maximum(second, third))
