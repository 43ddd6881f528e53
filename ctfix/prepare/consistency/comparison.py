"""Pairing the rays that a geometry says were measured twice, and taking their differences."""

import math
from dataclasses import replace

import numpy as np

from ctfix.prepare.centre_of_rotation import REACH, best_lag
from ctfix.prepare.conjugate_rays import ConjugatePairs
from ctfix.prepare.consistency.agreement import (
    IMPERFECTION,
    VERY_WIDE_RAD,
    WIDE_RAD,
    Agreement,
    Hypothesis,
)
from ctfix.prepare.consistency.sinograms import GRADIENT_BLUR, SmoothedSinograms
from ctfix.prepare.filters import gaussian, running_max, shift_columns

MOST_SHIFTS, SEPARATION_VIEWS = 4, 32
SHARED_COLUMNS, SHARED_STEPS = 4, 2.5  # smoothing makes this many neighbours share their noise
ALIASING = 30  # a sharp edge that does not turn is sampled differently on the two sides
BEND_NOISE = 0.7  # the variance of `SmoothedSinograms.bend` over that of a smoothed ray


def compare(
    data: SmoothedSinograms,
    hypothesis: Hypothesis,
    half_turns: int = 1,
    is_axis_lost: bool = False,
) -> Agreement | None:
    """Measure how well rays ``half_turns`` apart agree; None if the scan holds none.

    An odd number pairs conjugate rays, mirrored about the axis. An even one pairs repeated views.
    The axis is refitted, from afar if it ``is_axis_lost``, so that its error is not mistaken for
    another. For repeated views, its offset from the middle is half of their shift sideways.
    """
    is_mirrored, width = half_turns % 2 == 1, data.values.shape[1]
    fan = hypothesis.fan_angles_rad(width) * is_mirrored
    if not (paired := _paired_angles(data, fan, half_turns * math.pi, hypothesis.stretch)):
        return None
    angles, beyond = paired
    front, front_noise, front_seen = _interpolate_rays(data, angles[0], beyond)
    back, back_noise, back_seen = _interpolate_rays(data, angles[1], beyond)
    range_rad = float(np.ptp(angles[0, :, 0])) * hypothesis.stretch
    if is_mirrored and is_axis_lost:
        pairs = ConjugatePairs(front, back, front_seen, back_seen)
        hypothesis = replace(hypothesis, axis=best_lag(pairs, range_rad > 0.7 * math.pi) / 2)
    way = -1 if is_mirrored else 1
    front, back = (gaussian(side, GRADIENT_BLUR, order=1) for side in (front, back[..., ::way]))
    front_seen, back_seen = _erode_mask(front_seen), _erode_mask(back_seen)[..., ::way]

    # Slide the two sides over each other until they match best.
    shift = width - 1 - 2 * hypothesis.axis
    for _ in range(MOST_SHIFTS):
        whole = round(shift)
        in_front, in_back = (np.s_[..., max(by, 0) : width + min(by, 0)] for by in (-whole, whole))
        is_seen = front_seen[in_front] & back_seen[in_back]
        if is_seen.any(axis=0).sum() < 2 * REACH:
            return None
        sides = front[in_front], shift_columns(back, shift - whole)[in_back]
        gaps, step = _remove_shift(*sides, is_seen, is_very_wide=range_rad > VERY_WIDE_RAD)
        shift += step
        if abs(step) < 0.2:
            break

    def mean(values: np.ndarray) -> np.ndarray:
        return np.sum(values * is_seen, axis=(0, 2)) / is_seen.sum()

    def of_both(per_column: np.ndarray) -> np.ndarray:
        return per_column.T[in_front] + per_column.T[:, ::way][in_back]

    # Estimate how much of the remaining difference a sound scan would show too.
    variances = front_noise[in_front] + back_noise[..., ::way][in_back]
    noise = mean(variances)
    # Where a few starved rays hold most of the noise, they are all that counts.
    evenness = np.mean((np.square(noise) + 1e-30) / (mean(np.square(variances)) + 1e-30))
    signal = np.maximum(mean(of_both(data.signal_variance)), 0)
    imperfection = IMPERFECTION * signal + data.aliasing_floor
    step_rad = 2 * data.spacing_rad
    bends = np.square(data.bend).sum(axis=0)
    usual_noise = mean(of_both(data.usual_noise))
    curving = np.clip(mean(of_both(bends)) / 2 - BEND_NOISE * usual_noise, 0, None)
    extrapolation = curving * (1 + beyond / step_rad) ** 4 / 4 * min(1, 3 / len(front))
    stripes = mean(np.square(of_both(data.stripes))) + ALIASING * data.aliasing_floor
    independent = min(1 + range_rad / (SHARED_STEPS * step_rad), len(front))
    samples = is_seen.sum() / len(front) * independent / SHARED_COLUMNS * min(2 * evenness, 1)
    return Agreement(
        replace(hypothesis, axis=(width - 1 - shift) / 2),
        measured=mean(np.square(gaps)),
        noise=noise,
        floor=usual_noise + imperfection,
        imperfection=imperfection,
        signal=signal,
        stripes=stripes * (is_mirrored and range_rad <= VERY_WIDE_RAD),
        artifacts=_flicker_variance(data, fan) + extrapolation * (range_rad <= WIDE_RAD),
        samples=float(samples),
        range_rad=range_rad,
    )


def _flicker_variance(data: SmoothedSinograms, fan_angles: np.ndarray) -> np.ndarray:
    """What flicker adds: rebinning a fan takes each column from another view, making a pattern."""
    steps_per_column = np.ptp(fan_angles) / len(fan_angles) / (2 * data.spacing_rad) + 1e-6
    sigma = math.hypot(math.sqrt(0.5) / steps_per_column, GRADIENT_BLUR)
    return data.flicker / (steps_per_column * sigma**3 * math.sqrt(math.pi))


def expected_excess(
    data: SmoothedSinograms, one: Hypothesis, other: Hypothesis, half_turns: int
) -> np.ndarray:
    """Per band, the excess that either hypothesis should show if the other were true."""
    width = data.values.shape[1]
    lags = [
        (half_turns * math.pi - 2 * each.fan_angles_rad(width) * (half_turns % 2)) / each.stretch
        for each in (one, other)
    ]
    starts = np.linspace(0, data.span_rad, SEPARATION_VIEWS)[:, None] + np.zeros(width)
    first, noise, is_seen = _interpolate_rays(data, starts - (lags[0] - lags[1]) / 2, 0)
    second, _, is_also_seen = _interpolate_rays(data, starts + (lags[0] - lags[1]) / 2, 0)
    is_paired = np.abs(np.arange(width) - one.axis) <= min(one.axis, width - 1 - one.axis)
    is_seen = _erode_mask(is_seen & is_also_seen & is_paired)
    squares = np.square(gaussian(first - second, GRADIENT_BLUR, order=1)) - 2 * noise
    return np.maximum(np.sum(squares * is_seen, axis=(0, 2)), 0) / max(is_seen.sum(), 1)


def _paired_angles(
    data: SmoothedSinograms, fan: np.ndarray, apart: float, stretch: float
) -> tuple[np.ndarray, float] | None:
    """Stated angles ``[side, pair, column]`` of parallel rays, and how far to extrapolate.

    The ends of a scan are carried on only as far as is needed for them to meet.
    """
    fan, apart, reach = fan / stretch, apart / stretch, float(np.abs(fan).max()) / stretch
    beyond = max(apart - data.span_rad - reach + data.spacing_rad, 0) / 2
    if beyond >= -data.first_rad:
        return None
    low, high = -beyond, data.span_rad + beyond - apart
    if high - low < math.pi / 2:  # beyond these directions, only some columns have a pair
        low, high = low - reach, high + reach
    count = int(np.clip((high - low) / (2 * data.spacing_rad), 1, data.most_pairs))
    front = low + (np.arange(count)[:, None] + 0.5) * (high - low) / count + fan
    return np.stack([front, front + apart]), beyond


def _interpolate_rays(
    data: SmoothedSinograms, angles: np.ndarray, beyond: float
) -> tuple[np.ndarray, ...]:
    """At those angles: the values, noise and whether measured, each ``[pair, band, column]``."""
    places, width, bands = data.values.shape
    place = np.clip((angles - data.first_rad) / data.spacing_rad, 0, places - 1.001)
    before = place.astype(int)
    share, index = (place - before).astype(np.float32)[..., None], before * width + np.arange(width)

    def interpolated(table: np.ndarray) -> np.ndarray:
        first, second = (table.reshape(-1, bands).take(index + by, axis=0) for by in (0, width))
        return np.ascontiguousarray((first + share * (second - first)).swapaxes(1, 2))

    is_seen = data.is_measured[before]
    is_seen &= (angles >= -beyond) & (angles <= data.span_rad + beyond)
    return interpolated(data.values), interpolated(data.noise), is_seen[:, None]


def _erode_mask(is_seen: np.ndarray) -> np.ndarray:
    """Drop the columns at which the gradient filter would reach an unmeasured ray."""
    is_inner = ~running_max(~is_seen, REACH)
    is_inner[..., :REACH] = is_inner[..., -REACH:] = False
    return is_inner


def _remove_shift(
    front: np.ndarray, back: np.ndarray, is_seen: np.ndarray, is_very_wide: bool
) -> tuple[np.ndarray, float]:
    """The differences that remain after a small shift and tilt, and that shift in columns.

    If their range ``is_very_wide``, what all pairs share is the detector's pattern, and is removed.
    """
    mask = is_seen.astype(np.float32)
    gaps = (front - back) * mask
    bends = np.gradient(front + back, axis=2) * (mask / 2)
    moments, hessian = (np.einsum("pbc,pbc->b", bends, each) for each in (gaps, bends))
    weight = 1 / (np.einsum("pbc,pbc->b", gaps, gaps) + IMPERFECTION * hessian + 1e-30)
    terms = np.vander(np.linspace(-1, 1, len(weight)), min(len(weight), 2), increasing=True)
    normal = terms.T * (weight * hessian) @ terms
    steps = (terms @ np.linalg.pinv(normal, 1e-3) @ (terms.T @ (weight * moments))).clip(-1.5, 1.5)
    gaps -= bends * steps.astype(np.float32)[:, None]
    if is_very_wide:
        gaps -= gaps.sum(axis=0) / np.maximum(mask.sum(axis=0), 1) * mask
    return gaps, float(steps @ (weight * hessian) / (weight @ hessian + 1e-30))
