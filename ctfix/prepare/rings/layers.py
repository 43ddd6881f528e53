"""A sample's layers around the axis, as in a wound cell or a cable, which resemble stripes.

One layer may be no stronger than its neighbours, so no column stands out. The evidence is pooled
over many columns instead.
"""

import numpy as np

from ctfix.prepare.filters import correlate, high_pass, median_of_nine, mirrored

POOLED = 5  # nine runs of so many columns are taken together
CHANCE_CORRELATION = 0.3  # of one sector's noise with the next one's
CHANCE_TRAVEL = 0.2  # the share of its changes that a shift may seem to explain
CHANCE_SYMMETRY = 2  # stripes' power in the sum of the two sides, over that in their difference
# The highest steady peak that layers leave, over the root mean square of each sign of them.
PEAK_PER_DRIFT, PEAK_PER_SYMMETRY = 4, 4


def layer_amplitude(profiles: np.ndarray, axis: float) -> np.ndarray:
    """The offset from its neighbours that layers may give each pixel, ``[row, column]``."""
    axis = min(max(axis, 1), profiles.shape[2] - 2)
    ripple = high_pass(profiles, sigma=3)  # a median would distort layers, and their symmetry
    drifting, symmetric = _drifting_ripple(ripple, axis), _symmetric_ripple(ripple.mean(0), axis)
    return np.maximum(PEAK_PER_DRIFT * drifting, PEAK_PER_SYMMETRY * symmetric)


def _drifting_ripple(ripple: np.ndarray, axis: float) -> np.ndarray:
    """The RMS of the ripple that travels gradually across the columns, as stripes and noise do not.

    A spiral's layers, or round ones just off the axis, move by less than their spacing in half a
    turn. They neither average out nor have a mirror image. A spiral that is also off the axis
    can stand still on one side, and then moves the more on the other.
    """
    steps = np.diff(ripple, axis=0)
    gradual = ripple.var(0) - np.square(steps).mean(0) / (2 * (1 - CHANCE_CORRELATION))
    size = np.sqrt(np.maximum(_pooled(gradual), 0))
    size *= _travelling_share(steps, ripple[1:] + ripple[:-1]) > CHANCE_TRAVEL
    return np.fmax(size, mirrored(size, round(2 * axis) / 2))


def _travelling_share(steps: np.ndarray, ripple: np.ndarray) -> np.ndarray:
    """The share of the steps' power that a shift explains. Stripes only grow or fade in place."""
    slopes, window = correlate(ripple, np.array([-1, 0, 1])), np.ones(9 * POOLED)
    both, step, slope = (correlate(x, window) for x in (steps * slopes, steps**2, slopes**2))
    return np.mean(both**2 / (step * slope + 1e-30), axis=0)


def _symmetric_ripple(steady: np.ndarray, axis: float) -> np.ndarray:
    """The RMS of the ripple that the two sides of the axis share, as stripes do only by chance."""
    opposite = mirrored(steady, axis)
    even, odd = ((steady + sign * opposite) ** 2 / 4 for sign in (1, -1))
    is_alone = np.isnan(opposite[0])
    # With nothing opposite, the stripes are taken to be as strong as where they can be compared.
    odd[:, is_alone] = odd[:, ~is_alone].mean(axis=1, keepdims=True)
    even[:, is_alone] = steady[:, is_alone] ** 2 - odd[:, is_alone]
    return np.sqrt(np.maximum(_pooled(even) - CHANCE_SYMMETRY * np.abs(_pooled(odd)), 0))


def _pooled(power: np.ndarray) -> np.ndarray:
    """A running median of local means of the power, which one edge or stripe does not move."""
    return median_of_nine(correlate(power, np.full(POOLED, 1 / POOLED)), stride=POOLED)
