"""The column of the rotation axis: the mirror line that makes opposite rays agree."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from ctfix.prepare.conjugate_rays import ConjugatePairs, Orbit, conjugate_pairs
from ctfix.prepare.filters import blurred, correlated, shifted, widened

GOOD_MATCH, DOUBTFUL_MATCH = 0.8, 0.5
# Standard errors in columns: no use in looking further, and too much to go unreported.
PRECISE, IMPRECISE = 0.1, 0.4
# In binned columns: the edge filter's sigma, how far it feels an edge, and the coarsest look.
BLUR, REACH, FEWEST_COLUMNS = 1.5, 3, 24
MOST_PAIRS = 180
MAX_STEPS, SMALL_STEP = 5, 0.1
LEAST_ERROR = 0.02  # binned columns: shading pulls a coarse look unseen
SMALL_OVERLAP = 0.02  # of the edges' energy: so little can match by chance


@dataclass(frozen=True)
class CentreEstimate:
    column: float
    match: float = 0.0  # 1 when opposite rays agree exactly, 0 when they are unrelated
    error: float = math.inf  # one standard error
    rivals: tuple[float, ...] = ()  # other columns that do nearly as well

    @property
    def is_found(self) -> bool:
        return self.match > DOUBTFUL_MATCH and math.isfinite(self.error)

    @property
    def is_certain(self) -> bool:
        return self.doubt() < IMPRECISE and not self.rivals

    def doubt(self) -> float:
        """The error, enlarged where the match is poor: such a peak may be luck."""
        return self.error * max(GOOD_MATCH / self.match, 1) ** 4 if self.is_found else math.inf

    def admits(self, column: float) -> bool:
        """Whether the data leave room for the axis to be at ``column``."""
        distance = min(abs(column - each) for each in (self.column, *self.rivals))
        return distance < max((3 if self.match > GOOD_MATCH else 10) * self.doubt(), 1.5)


def find_centre_of_rotation(
    sinograms: np.ndarray, orbit: Orbit, fan_angles: np.ndarray
) -> CentreEstimate:
    """Noisy or smooth scans show the axis only on binned columns. The most precise look counts."""
    looks: list[CentreEstimate] = []
    while True:
        pairs = conjugate_pairs(sinograms, orbit, fan_angles, MOST_PAIRS)
        looks.append(_look(pairs, orbit.is_nearly_closed, binning=2 ** len(looks)))
        is_precise = looks[-1].match > GOOD_MATCH and looks[-1].error < PRECISE
        if is_precise or len(fan_angles) < 2 * FEWEST_COLUMNS:
            break
        sinograms, fan_angles = _halved(sinograms), _halved(fan_angles)
    best = min(looks, key=CentreEstimate.doubt)
    # Noise can make a sharp peak. A look that matches better then finds another.
    others = [
        look.column for look in looks if look.match > best.match and not look.admits(best.column)
    ]
    rivals = (*best.rivals, *(others if best.match < GOOD_MATCH else ()))
    return replace(best, rivals=rivals)


def _halved(values: np.ndarray) -> np.ndarray:
    return (values[..., :-1:2] + values[..., 1::2]) / 2


def best_lag(pairs: ConjugatePairs, is_full_turn: bool) -> int:
    """Twice the column that mirrors the pairs best."""
    lags = _lags(pairs.front.shape[-1], is_full_turn)
    return int(lags[_scores(*_agreement_by_lag(pairs))[lags].argmax()])


def _lags(width: int, is_full_turn: bool) -> np.ndarray:
    margin = 0.02 if is_full_turn else 0.15  # only a full turn suits an offset detector
    first = max(int(2 * margin * width), 2)
    return np.arange(first, 2 * width - 1 - first)


def _scores(agreement: np.ndarray, energy: np.ndarray) -> np.ndarray:
    return agreement / (energy + SMALL_OVERLAP * energy.max() + 1e-30)


def _look(pairs: ConjugatePairs, is_full_turn: bool, binning: int) -> CentreEstimate:
    """Search the columns at one binning. A lag is twice the axis's binned column."""
    width = pairs.front.shape[-1]
    agreement, energy = _agreement_by_lag(pairs)
    if not energy.max() > 1e-12 * np.mean(np.square(pairs.front)):
        return CentreEstimate((width * binning - 1) / 2)
    match = agreement / (energy + 1e-5 * energy.max())
    score, lags = _scores(agreement, energy), _lags(width, is_full_turn)
    peak = int(lags[score[lags].argmax()])
    lag, error = _refined(pairs, peak)
    if not lags[0] < lag < lags[-1]:
        lag, error = peak, math.inf
    quality = float(np.clip(widened(match, 1)[round(lag)], 0, 1))
    # A centred tube's wall nearly mirrors itself, and an offset detector sees only one wall.
    may_be_wall = abs(lag / width - 1) > 0.3 or (is_full_turn and _is_steady(pairs))
    if may_be_wall and _level_mismatch(pairs, lag) > 0.3:
        quality = 0
    # A regular pattern has rivals, but beside a near-perfect match a small lead is decisive.
    lead = min(0.1, 0.02 + 1 - quality)
    is_rival = (score == widened(score, 2 * REACH)) & (score > (1 - lead) * score[peak])
    rivals = lags[is_rival[lags] & (np.abs(lags - lag) > 2 * REACH)]
    column, *others = ((np.append(lag, rivals) + 1) * binning - 1) / 2
    error = math.hypot(error / 2, LEAST_ERROR) * binning
    return CentreEstimate(float(column), quality, error, tuple(map(float, others)))


def _agreement_by_lag(pairs: ConjugatePairs) -> tuple[np.ndarray, np.ndarray]:
    """Of the slopes, which ignore shading; and the most that it could be, their energy."""
    width = pairs.front.shape[-1]
    length = fft.next_fast_len(2 * width, real=True)
    front_seen, back_seen = _inner(pairs.front_seen), _inner(pairs.back_seen)
    front = blurred(pairs.front, BLUR, order=1) * front_seen
    back = blurred(pairs.back, BLUR, order=1) * back_seen

    def convolved(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        product = fft.rfft(one, length) * fft.rfft(other, length)
        return fft.irfft(product.sum(axis=(0, 1), dtype=np.complex128), length)[: 2 * width - 1]

    energy = convolved(np.sum(front**2, axis=1, keepdims=True), back_seen)
    energy += convolved(front_seen, np.sum(back**2, axis=1, keepdims=True))
    return -2 * convolved(front, back), energy


def _inner(is_seen: np.ndarray) -> np.ndarray:
    """As weights, without the columns where a filter would feel the edge."""
    weights = is_seen.astype(np.float32)
    weights[..., :REACH] = weights[..., -REACH:] = 0
    return weights


def _refined(pairs: ConjugatePairs, lag: float) -> tuple[float, float]:
    """Newton's method on the slopes' mismatch, and the standard error of its result.

    The peak itself is drawn towards the lag of the widest overlap if the sample is smooth.
    """
    for _ in range(MAX_STEPS):
        front, back, is_seen = _overlap(pairs, lag)
        bends, weights = [blurred(side, BLUR, order=2) for side in (front, back)], _inner(is_seen)
        stiffness = float(np.sum(bends[0] * bends[1] * weights))  # noise has no part in it
        if stiffness <= 0:
            return lag, math.inf
        leverage = blurred((bends[0] + bends[1]) * weights, BLUR, order=1) / (2 * stiffness)
        gap = front - back
        # A stripe pulls every pair the same way, and neighbouring columns share noise.
        pulls = np.sum(leverage * (gap - gap.mean(axis=-1, keepdims=True)), axis=(0, 1))
        step, error = float(pulls.sum()), np.linalg.norm(correlated(pulls, np.ones(5))) / 5**0.5
        lag += min(max(step, -REACH), REACH)
        if abs(step) < SMALL_STEP or not 2 * REACH < lag < 2 * (pairs.front.shape[-1] - REACH):
            break
    return lag, math.hypot(error, step if abs(step) > SMALL_STEP else 0)


def _overlap(pairs: ConjugatePairs, lag: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fronts and the mirrored backs where both are on the detector, and if both were seen."""
    width, whole = pairs.front.shape[-1], round(lag)
    both = np.s_[..., max(whole - width + 1, 0) : min(whole + 1, width)]
    is_seen = pairs.front_seen[both] & pairs.back_seen[both][..., ::-1]
    return pairs.front[both], shifted(pairs.back, lag - whole)[both][..., ::-1], is_seen


def _is_steady(pairs: ConjugatePairs) -> bool:
    """Whether the shadow's edges stay where they are as the sample turns."""
    slopes = blurred(pairs.front, BLUR, order=1)
    return bool(np.square(slopes.mean(axis=0)).mean() > 0.8 * np.square(slopes).mean())


def _level_mismatch(pairs: ConjugatePairs, lag: float) -> float:
    """How far the values themselves differ, as a share of their spread."""
    front, back, is_seen = _overlap(pairs, lag)
    gap = ((front - back) * is_seen).sum(axis=0).mean(axis=0)
    return float(
        np.std(gap / np.maximum(is_seen.sum(axis=(0, 1)), 1)) / (pairs.front.std() + 1e-30)
    )
