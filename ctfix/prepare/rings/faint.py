"""Keeping faint features, which are no stronger than stripes and show only over many columns."""

import numpy as np

from ctfix.noise import robust_sigma_of_rows
from ctfix.prepare import filters
from ctfix.prepare.rings.stripes import WIDEST_STRIPE

CRACK_WIDTH, CRACK_MARGIN, CRACK_REACH = 2.5, 4, 24  # columns
# In standard deviations: how well stripes may resemble a crack on both sides of the axis, or one.
BOTH_SIDES, ONE_SIDE = 3, 4
# In typical stripes: a larger one is clipped to this, so that it cannot pass for a crack alone,
LARGEST_EVIDENCE = 2.5
# and one that exceeds its mirror image or the next rows by this much is a fault anywhere.
LARGEST_DOUBT = 4


def spare_faint_features(
    stripes: np.ndarray, wide: np.ndarray, layers: np.ndarray, axis: float, reach: int
) -> np.ndarray:
    """Choose the offsets to subtract, for all but the ``reach`` rows at each end.

    On the axis any stripe could be a pore, and elsewhere a run of them could be a crack. There,
    only a sure fault is removed: one that far exceeds its mirror image, or the rows next to it.
    ``layers`` is how high the sample's own ripple may be in the rows returned.
    """
    count = len(stripes) - 2 * reach
    inner, offsets = slice(reach, reach + count), np.nan_to_num(stripes)
    if not offsets[inner].any():
        return wide[inner]
    usual, strength = robust_sigma_of_rows(offsets), np.abs(offsets)
    evidence = np.clip(offsets + wide, -LARGEST_EVIDENCE * usual, LARGEST_EVIDENCE * usual)
    is_central = np.abs(np.arange(stripes.shape[1]) - axis) <= WIDEST_STRIPE
    is_doubtful = is_central | _resembles_crack(evidence[inner], axis)
    elsewhere = filters.max_opposite(strength[inner], axis)
    if reach:
        # Pixels err one by one, so a crack stands out better from many rows together.
        together = np.sum([evidence[row : row + count] for row in range(2 * reach + 1)], axis=0)
        is_doubtful |= _resembles_crack(together, axis)
        above, below = (np.abs(stripes[reach + row :][:count]) for row in (-1, 1))
        elsewhere = np.fmin(elsewhere, np.maximum(above, below))
    is_fault = strength[inner] > LARGEST_DOUBT * usual[inner] + elsewhere
    return offsets[inner] * ((is_fault | ~is_doubtful) & (strength[inner] > layers)) + wide[inner]


def _resembles_crack(offsets: np.ndarray, axis: float) -> np.ndarray:
    """Mask of where a filter matched to a circular crack's projection responds above chance."""
    depth = np.arange(-4 * CRACK_REACH, 4 * CRACK_REACH + 1)
    crack = np.sqrt(np.maximum(depth + CRACK_WIDTH, 0)) - np.sqrt(np.maximum(depth, 0))
    shape = filters.high_pass(crack, sigma=CRACK_REACH / 2.5)[np.abs(depth) <= CRACK_REACH]
    is_left = np.arange(offsets.shape[1]) < axis
    left, right = (filters.correlate(offsets, weights) for weights in (shape, shape[::-1]))
    score = np.where(is_left, left, right)
    opposite, chance = filters.mirrored(score, axis), robust_sigma_of_rows(score)
    is_paired = (score * opposite > 0) & (np.abs(score + opposite) > BOTH_SIDES * 2**0.5 * chance)
    return filters.running_max(is_paired | (np.abs(score) > ONE_SIDE * chance), CRACK_MARGIN)
