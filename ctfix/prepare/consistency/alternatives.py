"""Trying other directions, arcs and fans, to find the simplest change that explains the data."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from operator import attrgetter

import numpy as np

from ctfix.prepare.consistency.agreement import Agreement
from ctfix.prepare.consistency.comparison import compare, expected_excess
from ctfix.prepare.consistency.sinograms import EXACT, SmoothedSinograms

LAG_STEP_RAD, FAN_STEP, MOST_STEPS = math.radians(0.7), 0.02, 8
FEWEST_SAMPLES = 20  # independent differences, to show a direction
WIDEST_FAN = 1.0
FAR_OFF = 0.1  # of the signal left unexplained: the truth may not be near the stated geometry
GOOD_FIT, GOOD_FIT_OF_ENDS = 0.15, 0.02  # the largest misfit of a true alternative
LEAST_SHOWN = 0.15  # of the misfit that a wrong angle causes; refitting the axis hides the rest
DECISIVE = 0.05  # of the stated misfit: no alternative leaves so little by chance
_COST = attrgetter("cost")
FAR_STRETCHES = np.exp(np.arange(-29, 30) * math.log(2) / 28)  # from half the arc to twice


def best_explanation(data: SmoothedSinograms, stated: Agreement, may_stretch: bool) -> Agreement:
    """The simplest alternative that explains the data and that none beats; else ``stated``."""
    limit = FAR_OFF if stated.is_wide else GOOD_FIT_OF_ENDS
    is_far_off = stated.exceeds(limit) and stated.misfit > limit
    directions = [stated]
    if stated.hypothesis.fan:
        turned_back = replace(stated.hypothesis, fan=-stated.hypothesis.fan)
        directions += filter(None, [compare(data, turned_back, is_axis_lost=is_far_off)])
    likelier = min(directions, key=_COST)
    # Two ends alone have too few rays to fit a fan to.
    candidates = directions + ([_fit_fan(data, likelier)] if stated.is_wide else [])
    if may_stretch:
        # A wrong arc can favour the wrong direction, so the stated one always gets its own fit.
        starts = directions if is_far_off or likelier is not stated else [stated]
        candidates += [fit_arc(data, one) for one in starts]
        if min(candidates, key=_COST).exceeds(limit, data.cone_error < EXACT) and is_far_off:
            candidates += filter(None, (_search_far_arc(data, one) for one in directions))
        if stated.is_wide and (is_far_off or min(candidates, key=_COST).beats(stated)):
            candidates.append(fit_arc(data, _fit_fan(data, min(candidates, key=_COST))))
    if may_stretch and not stated.is_wide:  # the ends may not show a full turn typed as half
        doubled = replace(stated.hypothesis, stretch=2)
        candidates += filter(None, [compare(data, doubled, is_axis_lost=True)])
    winners = [one for one in candidates if explains(data, one, stated)]
    unbeaten = [one for one in winners if not any(other.beats(one) for other in winners)]
    return min(unbeaten, key=lambda one: (_count_changes(one, stated), one.cost), default=stated)


def explains(
    data: SmoothedSinograms, trial: Agreement, stated: Agreement, half_turns: int = 1
) -> bool:
    """Whether ``trial`` shows the true cause of the stated geometry's misfit.

    Its rays must then agree, and the misfit must be about as large as its change would make it. An
    alternative that only slips past some flaw, by pairing other rays, fails that.
    """
    if not (trial.beats(stated) and trial.is_clear):
        return False
    if _is_plainly_reversed(data, trial, stated):
        return _fits_well(data, trial, stated)
    expected = expected_excess(data, trial.hypothesis, stated.hypothesis, half_turns)
    is_as_expected = trial.weight @ (stated.excess - trial.excess - LEAST_SHOWN * expected) > 0
    is_as_expected |= trial.is_very_wide and not stated.is_wide
    by_cone = data.cone_error * stated.signal * (half_turns % 2)
    is_beyond_cone = _pair_alike(trial, stated) or trial.weight @ (stated.excess - by_cone) > 0
    return bool(is_as_expected and is_beyond_cone and _fits_well(data, trial, stated))


def _is_plainly_reversed(data: SmoothedSinograms, trial: Agreement, stated: Agreement) -> bool:
    """Whether the other direction, with no number fitted, removes nearly all of the misfit.

    In a short scan the refitted axis hides so much that the usual checks miss this. Only the bands
    in which a cone's opposite rays are the same count.
    """
    weight = trial.weight * (data.cone_error < EXACT)
    is_decisive = weight @ trial.excess < DECISIVE * (weight @ stated.excess)
    is_decisive &= trial.misfit < DECISIVE * stated.misfit
    return bool(_count_changes(trial, stated) < 1 and trial.is_wide and is_decisive)


def _pair_alike(trial: Agreement, stated: Agreement) -> bool:
    """Whether both compare mostly the same rays, so that the cone's error affects both alike."""
    corners = 2 * abs(trial.hypothesis.fan - stated.hypothesis.fan)
    is_near = trial.is_very_wide and stated.is_very_wide and abs(trial.hypothesis.stretch - 1) < 0.1
    return is_near or abs(trial.range_rad - stated.range_rad) + corners < stated.range_rad / 2


def _fits_well(data: SmoothedSinograms, trial: Agreement, stated: Agreement) -> bool:
    """Whether the trial's rays agree. The fewer it was fitted to, the better they must."""
    if trial.hypothesis.fan * stated.hypothesis.fan < 0 and trial.samples < FEWEST_SAMPLES:
        return False
    if _count_changes(trial, stated) < 1:
        is_exact = data.cone_error < EXACT
        return trial.misfit < 2 * GOOD_FIT and not trial.exceeds(2 * GOOD_FIT, is_exact)
    if abs(trial.hypothesis.stretch - 1) > 0.1 and not trial.is_very_wide:
        return trial.misfit < DECISIVE * stated.misfit
    return trial.misfit < GOOD_FIT and (trial.is_wide or not trial.exceeds(GOOD_FIT_OF_ENDS))


def _count_changes(trial: Agreement, stated: Agreement) -> float:
    """How many parameters differ. A reversed direction counts half, having no number to fit."""
    fan, stated_fan = trial.hypothesis.fan, stated.hypothesis.fan
    fan_change = 0 if fan == stated_fan else 0.5 if fan == -stated_fan else 1
    return (trial.hypothesis.stretch != 1) + fan_change


def fit_arc(data: SmoothedSinograms, start: Agreement, half_turns: int = 1) -> Agreement:
    """The nearest stretch of the angles at which the rays agree best."""
    step = min(LAG_STEP_RAD, 2 * data.spacing_rad) / (half_turns * math.pi)
    return _fit_parameter(data, start, "stretch", step * start.hypothesis.stretch**2, half_turns)


def _fit_fan(data: SmoothedSinograms, start: Agreement) -> Agreement:
    return _fit_parameter(data, start, "fan", max(FAN_STEP, abs(start.hypothesis.fan) / 4), 1)


def _search_far_arc(data: SmoothedSinograms, start: Agreement) -> Agreement | None:
    """Search for an arc far from the stated one.

    A few views can match by a symmetry of the sample, so a wide overlap is preferred. Gears and
    squares fit several arcs, so the nearest is taken.
    """
    quick = replace(data, most_pairs=12)
    tried = (replace(start.hypothesis, stretch=float(stretch)) for stretch in FAR_STRETCHES)
    trials = [one for each in tried if (one := compare(quick, each, is_axis_lost=True))]
    trials.sort(key=lambda one: one.overall_misfit)
    for is_wide in (True, False) if start.is_wide else (True,):
        best = [one.hypothesis for one in trials if one.is_wide == is_wide][:3]
        fitted = [fit_arc(data, one) for each in best if (one := compare(data, each))]
        good = [one for one in fitted if one.misfit < FAR_OFF and not one.exceeds(GOOD_FIT)]
        if good := [one for one in good if not any(other.beats(one) for other in good)]:
            return min(good, key=lambda one: abs(math.log(one.hypothesis.stretch)))
    return None


def _fit_parameter(
    data: SmoothedSinograms, start: Agreement, name: str, step: float, half_turns: int
) -> Agreement:
    """Minimise the cost over one number of the hypothesis, refitting the axis on the way."""
    origin, trials = getattr(start.hypothesis, name), [start]

    def weighed(agreement: Agreement) -> float:
        """The excess under the start's weights: a parabola, in which noise favours no trial."""
        return float(start.weight @ (agreement.measured - agreement.noise))

    @cache
    def cost(steps: float) -> float:
        if not steps:
            return weighed(start)
        tried = replace(min(trials, key=weighed).hypothesis, **{name: origin + steps * step})
        is_possible = tried.stretch > 0.4 and abs(tried.fan) <= WIDEST_FAN
        if not (is_possible and (agreement := compare(data, tried, half_turns))):
            return math.inf
        trials.append(agreement)
        return weighed(agreement)

    _minimise(cost)
    return min(trials, key=weighed)


def _minimise(cost: Callable[[float], float]) -> None:
    """Walk downhill from 0 in growing steps, then close in by parabolic interpolation.

    Importing `scipy.optimize` for this would add 0.1 s to every command.
    """
    left, middle, right = (-1.0, 0.0, 1.0)
    for _ in range(MOST_STEPS):
        if cost(middle) <= min(cost(left), cost(right)):
            break
        if cost(left) < cost(right):
            left, middle, right = left - 1.5 * (middle - left), left, middle
        else:
            left, middle, right = middle, right, right + 1.5 * (right - middle)
    else:
        return
    for _ in range(MOST_STEPS):
        rise_left, rise_right = (min(cost(end) - cost(middle), 1e30) for end in (left, right))
        down, up = (middle - left) * rise_right, (right - middle) * rise_left
        move = ((right - middle) * up - (middle - left) * down) / (2 * (up + down) + 1e-30)
        if abs(move) < 0.05 and right - left < 3:
            return
        if abs(move) < 0.2 and right - left >= 3:  # a long bracket is no parabola
            move = 0.4 * max(left - middle, right - middle, key=abs)
        points = sorted([left, middle, middle + move, right])
        lowest = 1 + (cost(points[2]) < cost(points[1]))
        left, middle, right = points[lowest - 1 : lowest + 2]
