"""Finding the centre of rotation: the column about which opposite views mirror each other.

The column gradients of conjugate rays are cross-correlated, and the peak is refined by Newton's
method. A *lag* is twice the column that the views are mirrored about.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from ctfix.margins import bin_columns
from ctfix.prepare.conjugate_rays import ConjugatePairs, Orbit, conjugate_pairs
from ctfix.prepare.filters import correlate, gaussian, running_max, shift_columns

GOOD_MATCH, DOUBTFUL_MATCH = 0.8, 0.5  # see `CentreEstimate.match`
# Standard errors in columns: below the first the search ends, above the second it warns.
PRECISE, IMPRECISE = 0.1, 0.4
# In binned columns: the gradient filter's sigma and reach, and the coarsest search.
BLUR, REACH, FEWEST_COLUMNS = 1.5, 3, 24
MOST_PAIRS = 180
MAX_STEPS, SMALL_STEP = 5, 0.1
LEAST_ERROR = 0.02  # binned columns: shading biases a coarse estimate by about this
SMALL_OVERLAP = 0.02  # of the edges' energy: so little can match by chance


@dataclass(frozen=True)
class CentreEstimate:
    """A centre of rotation as a detector column, and how well the data determine it."""

    column: float
    match: float = 0.0  # 1 when opposite rays agree exactly, 0 when they are unrelated
    error: float = math.inf  # one standard error
    other_columns: tuple[float, ...] = ()  # other columns that do nearly as well

    @property
    def is_found(self) -> bool:
        return self.match > DOUBTFUL_MATCH and math.isfinite(self.error)

    @property
    def is_certain(self) -> bool:
        return self.uncertainty() < IMPRECISE and not self.other_columns

    def uncertainty(self) -> float:
        """The standard error, enlarged where the match is poor, since such a peak may be chance."""
        return self.error * max(GOOD_MATCH / self.match, 1) ** 4 if self.is_found else math.inf

    def admits(self, column: float) -> bool:
        """Whether the data leave room for the axis to be at ``column``."""
        distance = min(abs(column - each) for each in (self.column, *self.other_columns))
        return distance < max((3 if self.match > GOOD_MATCH else 10) * self.uncertainty(), 1.5)


def find_centre_of_rotation(
    sinograms: np.ndarray, orbit: Orbit, fan_angles: np.ndarray
) -> CentreEstimate:
    """Search sinograms ``[view, band, column]`` at rising binnings; keep the most precise result.

    Noisy or smooth scans show the axis only once their columns are binned.
    """
    estimates: list[CentreEstimate] = []
    while True:
        pairs = conjugate_pairs(sinograms, orbit, fan_angles, MOST_PAIRS)
        estimates.append(_search(pairs, orbit.is_nearly_closed, binning=2 ** len(estimates)))
        is_precise = estimates[-1].match > GOOD_MATCH and estimates[-1].error < PRECISE
        if is_precise or len(fan_angles) < 2 * FEWEST_COLUMNS:
            break
        sinograms, fan_angles = bin_columns(sinograms, 2), bin_columns(fan_angles, 2)
    best = min(estimates, key=CentreEstimate.uncertainty)
    # Noise can make a sharp peak. A binning that matches better then finds another.
    better = [each for each in estimates if each.match > best.match]
    others = [each.column for each in better if not each.admits(best.column)]
    other_columns = (*best.other_columns, *(others if best.match < GOOD_MATCH else ()))
    return replace(best, other_columns=other_columns)


def best_lag(pairs: ConjugatePairs, is_full_turn: bool) -> int:
    """The whole lag at which the pairs match best."""
    lags = _lags(pairs.front.shape[-1], is_full_turn)
    return int(lags[_scores(*_cross_correlate(pairs))[lags].argmax()])


def _lags(width: int, is_full_turn: bool) -> np.ndarray:
    margin = 0.02 if is_full_turn else 0.15  # only a full turn suits an offset detector
    first = max(int(2 * margin * width), 2)
    return np.arange(first, 2 * width - 1 - first)


def _scores(correlation: np.ndarray, energy: np.ndarray) -> np.ndarray:
    return correlation / (energy + SMALL_OVERLAP * energy.max() + 1e-30)


def _search(pairs: ConjugatePairs, is_full_turn: bool, binning: int) -> CentreEstimate:
    """Find the centre in pairs of that ``binning``. The result is in unbinned columns."""
    width = pairs.front.shape[-1]
    correlation, energy = _cross_correlate(pairs)
    if not energy.max() > 1e-12 * np.mean(np.square(pairs.front)):
        return CentreEstimate((width * binning - 1) / 2)
    match = correlation / (energy + 1e-5 * energy.max())
    score, lags = _scores(correlation, energy), _lags(width, is_full_turn)
    peak = int(lags[score[lags].argmax()])
    lag, error = _refine_lag(pairs, peak)
    if not lags[0] < lag < lags[-1]:
        lag, error = peak, math.inf
    quality = float(np.clip(running_max(match, 1)[round(lag)], 0, 1))
    # A centred tube's wall nearly mirrors itself, and an offset detector sees only one wall.
    may_be_wall = abs(lag / width - 1) > 0.3 or (is_full_turn and _is_stationary(pairs))
    if may_be_wall and _level_mismatch(pairs, lag) > 0.3:
        quality = 0
    # A regular pattern has other peaks, but beside a near-perfect match a small lead is decisive.
    lead = min(0.1, 0.02 + 1 - quality)
    is_other_peak = (score == running_max(score, 2 * REACH)) & (score > (1 - lead) * score[peak])
    other_columns = lags[is_other_peak[lags] & (np.abs(lags - lag) > 2 * REACH)]
    column, *others = ((np.append(lag, other_columns) + 1) * binning - 1) / 2
    error = math.hypot(error / 2, LEAST_ERROR) * binning
    return CentreEstimate(float(column), quality, error, tuple(map(float, others)))


def _cross_correlate(pairs: ConjugatePairs) -> tuple[np.ndarray, np.ndarray]:
    """Per lag, the correlation of the pairs' gradients, and their energy, which bounds it.

    Gradients are compared because they ignore shading and flux.
    """
    width = pairs.front.shape[-1]
    length = fft.next_fast_len(2 * width, real=True)
    front_seen, back_seen = _inner_weights(pairs.front_seen), _inner_weights(pairs.back_seen)
    front = gaussian(pairs.front, BLUR, order=1) * front_seen
    back = gaussian(pairs.back, BLUR, order=1) * back_seen

    def convolved(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        product = fft.rfft(one, length) * fft.rfft(other, length)
        return fft.irfft(product.sum(axis=(0, 1), dtype=np.complex128), length)[: 2 * width - 1]

    energy = convolved(np.sum(front**2, axis=1, keepdims=True), back_seen)
    energy += convolved(front_seen, np.sum(back**2, axis=1, keepdims=True))
    return -2 * convolved(front, back), energy


def _inner_weights(is_seen: np.ndarray) -> np.ndarray:
    """The mask as weights, without the outer columns, where the gradient filter overhangs."""
    weights = is_seen.astype(np.float32)
    weights[..., :REACH] = weights[..., -REACH:] = 0
    return weights


def _refine_lag(pairs: ConjugatePairs, lag: float) -> tuple[float, float]:
    """Minimise the gradients' mismatch by Newton's method; return the lag and its standard error.

    For a smooth sample, the correlation's peak alone is biased towards the widest overlap.
    """
    for _ in range(MAX_STEPS):
        front, back, is_seen = _overlap(pairs, lag)
        curvatures = [gaussian(side, BLUR, order=2) for side in (front, back)]
        weights = _inner_weights(is_seen)
        hessian = float(np.sum(curvatures[0] * curvatures[1] * weights))  # unbiased by noise
        if hessian <= 0:
            return lag, math.inf
        leverage = gaussian((curvatures[0] + curvatures[1]) * weights, BLUR, order=1)
        leverage /= 2 * hessian
        gap = front - back
        # A stripe pulls every pair the same way, and neighbouring columns share noise.
        terms = np.sum(leverage * (gap - gap.mean(axis=-1, keepdims=True)), axis=(0, 1))
        step, error = float(terms.sum()), np.linalg.norm(correlate(terms, np.ones(5))) / 5**0.5
        lag += min(max(step, -REACH), REACH)
        if abs(step) < SMALL_STEP or not 2 * REACH < lag < 2 * (pairs.front.shape[-1] - REACH):
            break
    return lag, math.hypot(error, step if abs(step) > SMALL_STEP else 0)


def _overlap(pairs: ConjugatePairs, lag: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fronts and the mirrored backs where both are on the detector, and if both were seen."""
    width, whole = pairs.front.shape[-1], round(lag)
    both = np.s_[..., max(whole - width + 1, 0) : min(whole + 1, width)]
    is_seen = pairs.front_seen[both] & pairs.back_seen[both][..., ::-1]
    return pairs.front[both], shift_columns(pairs.back, lag - whole)[both][..., ::-1], is_seen


def _is_stationary(pairs: ConjugatePairs) -> bool:
    """Whether the shadow's edges stay where they are as the sample turns."""
    gradients = gaussian(pairs.front, BLUR, order=1)
    return bool(np.square(gradients.mean(axis=0)).mean() > 0.8 * np.square(gradients).mean())


def _level_mismatch(pairs: ConjugatePairs, lag: float) -> float:
    """How much the line integrals of mirrored pairs differ, as a share of their spread."""
    front, back, is_seen = _overlap(pairs, lag)
    gap = ((front - back) * is_seen).sum(axis=0).mean(axis=0)
    counts = np.maximum(is_seen.sum(axis=(0, 1)), 1)
    return float(np.std(gap / counts) / (pairs.front.std() + 1e-30))
