"""Measuring the arc where a scan meets itself: in repeated turns, or at its two ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ctfix.geometry.scan import binned_position
from ctfix.prepare.consistency.agreement import Agreement, Hypothesis
from ctfix.prepare.consistency.alternatives import explains, fit_arc
from ctfix.prepare.consistency.comparison import compare
from ctfix.prepare.consistency.sinograms import SmoothedSinograms

END_VIEWS, END_RAD, END_COLUMNS = 24, math.radians(12), 640
LONG_OVERLAP_RAD = math.radians(10)


@dataclass(frozen=True)
class Closure:
    """How views a whole number of turns apart agree, as stated and at the arc that fits best."""

    stated: Agreement
    fitted: Agreement
    stretch: float  # the true arc over the stated one
    shows_other_arc: bool

    @property
    def is_closer(self) -> bool:
        """Whether the fitted arc is better if extrapolating the ends is trusted to be exact."""
        return self.fitted.beats(replace(self.stated, artifacts=np.zeros(1)))


def compare_turns(data: SmoothedSinograms) -> Closure | None:
    """Compare the first views with the last turn's, which are the same rays in any beam."""
    half_turns = 2 * math.floor((data.span_rad - LONG_OVERLAP_RAD) / math.tau)
    steady = Hypothesis((data.values.shape[1] - 1) / 2, 0)
    if half_turns < 2 or not (stated := compare(data, steady, half_turns)):
        return None
    fitted = fit_arc(data, stated, half_turns)
    shows_other_arc = explains(data, fitted, stated, half_turns)
    return Closure(stated, fitted, fitted.hypothesis.stretch, shows_other_arc)


def compare_ends(
    read: Callable[[np.ndarray], np.ndarray], angles_rad: np.ndarray, mirror_axis: float | None
) -> Closure | None:
    """Compare a scan's two ends, finely enough to show a single repeated view.

    ``read`` gives the sinograms ``[view, band, column]`` of some views. ``mirror_axis`` is the
    centre of rotation in parallel beam, where the ends of half a turn meet too; otherwise None.
    """
    angles, views = np.unique(angles_rad, return_index=True)
    span, step = angles[-1] - angles[0], float(np.median(np.diff(angles)))
    half_turns = round(span / math.pi)
    is_mirrored = half_turns % 2 == 1
    ends = np.arange(END_VIEWS) * max(1, round(END_RAD / END_VIEWS / step))
    is_near = abs(span - half_turns * math.pi) < LONG_OVERLAP_RAD + step
    if not is_near or 2 * ends[-1] >= len(views) - 1 or (is_mirrored and mirror_axis is None):
        return None
    chosen = np.concatenate([ends, len(views) - 1 - ends[::-1]])
    # The middle of the scan is cut out, but for a gap that keeps the two ends apart.
    cut = max(angles[chosen[END_VIEWS]] - angles[ends[-1]] - 8 * ends[1] * step, 0)
    shortened = angles[chosen] - angles[0] - cut * (np.arange(len(chosen)) >= END_VIEWS)
    data = SmoothedSinograms.of(read(views[chosen]), shortened, END_COLUMNS)
    apart, width = half_turns * math.pi, data.values.shape[1]
    start = Hypothesis((width - 1) / 2, 0, stretch=apart / (apart - cut))
    if is_mirrored and mirror_axis is not None:
        start = replace(start, axis=binned_position(mirror_axis, data.binning))
    if not (stated := compare(data, start, half_turns)):
        return None
    fitted = fit_arc(data, stated, half_turns)
    stretch = apart / (apart / fitted.hypothesis.stretch + cut)
    return Closure(stated, fitted, stretch, explains(data, fitted, stated, half_turns))
