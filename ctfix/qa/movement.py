"""Whether the sample moved, from one sinogram."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ctfix.geometry import Geometry
from ctfix.qa.statistics import robust_sigma

RUN = 5  # views that must agree on each side of a jump, so that one bad frame is none


def movement(sinogram: np.ndarray, geometry: Geometry) -> float | None:
    """The largest jump of the sample's shadow, in columns.

    The shadow's centre of mass glides from view to view. A full turn also ends where it began, so
    there a slow creep shows as a jump from the last view to the first.
    """
    turned = np.abs(geometry.angles_rad - geometry.angles_rad[0])
    turned, views = np.unique(turned, return_index=True)
    if len(views) < 8 * RUN:
        return None
    if geometry.is_full_turn:
        first_turn = turned < math.tau - np.median(np.diff(turned)) / 2
        turned = np.append(turned[first_turn], turned[: 2 * RUN] + math.tau)
        views = np.append(views[first_turn], views[: 2 * RUN])

    # Without its floor, the shadow stays put when the source dims.
    shadow = sinogram - np.percentile(sinogram, 10, axis=1, keepdims=True)
    shadow = np.maximum(shadow, 0)
    mass = shadow.sum(1, dtype=np.float64)
    if not mass.min() > 0:
        return None
    centre = ((shadow * np.arange(shadow.shape[1])).sum(1) / mass)[views]

    moves, steps = np.diff(centre), np.diff(turned)
    surprises = moves - ndimage.median_filter(moves / steps, 2 * RUN - 1, mode="nearest") * steps
    places = np.median(sliding_window_view(np.cumsum(np.append(0, surprises)), RUN), axis=1)
    jumps = places[RUN:] - places[:-RUN]
    return max(float(np.abs(jumps).max()) - 4 * robust_sigma(jumps), 0)
