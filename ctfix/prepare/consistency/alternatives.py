"""Trying other directions, arcs and fans, to find the simplest change that explains the data."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ctfix.prepare.consistency.agreement import Agreement
from ctfix.prepare.consistency.comparison import compare, separation
from ctfix.prepare.consistency.sinograms import EXACT, SmoothedSinograms

LAG_STEP_RAD, FAN_STEP, MOST_STEPS = math.radians(0.7), 0.02, 8
FEWEST_SAMPLES = 20  # that can show a direction
WIDEST_FAN = 1.0
FAR_OFF = 0.1  # of the signal left unexplained: the truth may not be near the stated geometry
FITTING, SEAM_FITTING = 0.15, 0.02  # the most that a true rival leaves
LEAST_SHOWN = 0.15  # of the misfit that a wrong angle causes; refitting the axis hides the rest
STRIKING = 0.05  # of the stated misfit: no rival leaves so little by chance
FAR_STRETCHES = np.exp(np.arange(-29, 30) * math.log(2) / 28)  # from half the arc to twice


def best_explanation(sample: SmoothedSinograms, stated: Agreement, may_stretch: bool) -> Agreement:
    """The rival with the fewest changes that no other beats; ``stated`` unless one beats it."""
    far_off = FAR_OFF if stated.is_wide else SEAM_FITTING
    is_lost = stated.exceeds(far_off) and stated.misfit > far_off
    directions = [stated]
    if stated.hypothesis.fan:
        turned_back = replace(stated.hypothesis, fan=-stated.hypothesis.fan)
        directions += filter(None, [compare(sample, turned_back, is_axis_lost=is_lost)])
    likelier = min(directions, key=_cost)
    # One seam has too few rays to fit a fan to.
    rivals = directions + ([_fit_fan(sample, likelier)] if stated.is_wide else [])
    if may_stretch:
        # A wrong arc can favour the wrong direction, so the stated one always gets its own fit.
        starts = directions if is_lost or likelier is not stated else [stated]
        rivals += [fit_arc(sample, one) for one in starts]
        if min(rivals, key=_cost).exceeds(far_off, sample.inexact < EXACT) and is_lost:
            rivals += filter(None, (_far_arc(sample, one) for one in directions))
        if stated.is_wide and (is_lost or min(rivals, key=_cost).beats(stated)):
            rivals.append(fit_arc(sample, _fit_fan(sample, min(rivals, key=_cost))))
    if may_stretch and not stated.is_wide:  # one seam may not show a full turn typed as half
        doubled = replace(stated.hypothesis, stretch=2)
        rivals += filter(None, [compare(sample, doubled, is_axis_lost=True)])
    winners = [one for one in rivals if explains(sample, one, stated)]
    unbeaten = [one for one in winners if not any(other.beats(one) for other in winners)]
    return min(unbeaten, key=lambda one: (_changes(one, stated), one.cost), default=stated)


def explains(
    sample: SmoothedSinograms, rival: Agreement, stated: Agreement, half_turns: int = 1
) -> bool:
    """Whether the rival is the true cause of the stated geometry's misfit.

    Its rays must then agree, and the misfit must be about as large as its change would make it. A
    rival that only slips past some flaw, by pairing other rays, fails that.
    """
    if not (rival.beats(stated) and rival.is_clear):
        return False
    if _is_plainly_reversed(sample, rival, stated):
        return _fits(sample, rival, stated)
    expected = separation(sample, rival.hypothesis, stated.hypothesis, half_turns)
    is_as_expected = rival.trust @ (stated.excess - rival.excess - LEAST_SHOWN * expected) > 0
    is_as_expected |= rival.has_many and not stated.is_wide
    by_cone = sample.inexact * stated.signal * (half_turns % 2)
    is_beyond_cone = _pair_alike(rival, stated) or rival.trust @ (stated.excess - by_cone) > 0
    return bool(is_as_expected and is_beyond_cone and _fits(sample, rival, stated))


def _is_plainly_reversed(sample: SmoothedSinograms, rival: Agreement, stated: Agreement) -> bool:
    """Whether the other direction, with no number fitted, removes nearly all of the misfit.

    In a short scan the refitted axis hides so much that the usual checks miss this. Only the bands
    in which a cone's opposite rays are the same count.
    """
    trust = rival.trust * (sample.inexact < EXACT)
    is_striking = trust @ rival.excess < STRIKING * (trust @ stated.excess)
    is_striking &= rival.misfit < STRIKING * stated.misfit
    return bool(_changes(rival, stated) < 1 and rival.is_wide and is_striking)


def _pair_alike(rival: Agreement, stated: Agreement) -> bool:
    """Whether both compare mostly the same rays, so that a cone is as unkind to both."""
    corners = 2 * abs(rival.hypothesis.fan - stated.hypothesis.fan)
    return abs(rival.range_rad - stated.range_rad) + corners < stated.range_rad / 2 or (
        rival.has_many and stated.has_many and abs(rival.hypothesis.stretch - 1) < 0.1
    )


def _fits(sample: SmoothedSinograms, rival: Agreement, stated: Agreement) -> bool:
    """The fewer rays a number was fitted to, the better they must agree."""
    if rival.hypothesis.fan * stated.hypothesis.fan < 0 and rival.samples < FEWEST_SAMPLES:
        return False
    if _changes(rival, stated) < 1:
        return rival.misfit < 2 * FITTING and not rival.exceeds(2 * FITTING, sample.inexact < EXACT)
    if abs(rival.hypothesis.stretch - 1) > 0.1 and not rival.has_many:
        return rival.misfit < STRIKING * stated.misfit
    return rival.misfit < FITTING and (rival.is_wide or not rival.exceeds(SEAM_FITTING))


def _cost(agreement: Agreement | None) -> float:
    return agreement.cost if agreement else math.inf


def _changes(rival: Agreement, stated: Agreement) -> float:
    """A reversed direction is the least of changes, since it has no number to fit."""
    fan, stated_fan = rival.hypothesis.fan, stated.hypothesis.fan
    return (rival.hypothesis.stretch != 1) + (fan != stated_fan) * (
        0.5 if fan == -stated_fan else 1
    )


def fit_arc(sample: SmoothedSinograms, start: Agreement, half_turns: int = 1) -> Agreement:
    """The nearest stretch of the angles at which the rays agree best."""
    step = min(LAG_STEP_RAD, 2 * sample.spacing_rad) / (half_turns * math.pi)
    return _descend(sample, start, "stretch", step * start.hypothesis.stretch**2, half_turns)


def _fit_fan(sample: SmoothedSinograms, start: Agreement) -> Agreement:
    return _descend(sample, start, "fan", max(FAN_STEP, abs(start.hypothesis.fan) / 4), 1)


def _far_arc(sample: SmoothedSinograms, start: Agreement) -> Agreement | None:
    """An arc far from the stated one.

    A few views can match by a symmetry of the sample, so a wide overlap is preferred. Gears and
    squares fit several arcs, so the nearest is taken.
    """
    quick = replace(sample, most_pairs=12)
    tried = (replace(start.hypothesis, stretch=float(stretch)) for stretch in FAR_STRETCHES)
    found = [one for each in tried if (one := compare(quick, each, is_axis_lost=True))]
    found.sort(key=lambda one: one.overall_misfit)
    for is_wide in (True, False) if start.is_wide else (True,):
        best = [one.hypothesis for one in found if one.is_wide == is_wide][:3]
        fitted = [fit_arc(sample, one) for each in best if (one := compare(sample, each))]
        good = [one for one in fitted if one.misfit < FAR_OFF and not one.exceeds(FITTING)]
        if good := [one for one in good if not any(other.beats(one) for other in good)]:
            return min(good, key=lambda one: abs(math.log(one.hypothesis.stretch)))
    return None


def _descend(
    sample: SmoothedSinograms, start: Agreement, name: str, step: float, half_turns: int
) -> Agreement:
    """Minimise the cost over one number of the hypothesis, refitting the axis on the way."""
    origin, found = getattr(start.hypothesis, name), [start]

    def weighed(agreement: Agreement) -> float:
        """With the start's weights it is a parabola, and noise favours no hypothesis."""
        return float(start.trust @ (agreement.found - agreement.noise))

    @cache
    def cost(steps: float) -> float:
        if not steps:
            return weighed(start)
        tried = replace(min(found, key=weighed).hypothesis, **{name: origin + steps * step})
        is_possible = tried.stretch > 0.4 and abs(tried.fan) <= WIDEST_FAN
        if not (is_possible and (agreement := compare(sample, tried, half_turns))):
            return math.inf
        found.append(agreement)
        return weighed(agreement)

    _minimise(cost)
    return min(found, key=weighed)


def _minimise(cost: Callable[[float], float]) -> None:
    """Walk downhill from 0 in growing steps, then close in on the minimum.

    SciPy's optimisers take longer to import than this whole check takes to run.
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
