"""The geometry check's decisions: from the rays' agreement to a revision, finding or refusal."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctfix.data import Finding
from ctfix.prepare.consistency import findings
from ctfix.prepare.consistency.agreement import Agreement
from ctfix.prepare.consistency.alternatives import best_explanation
from ctfix.prepare.consistency.closure import Closure, compare_ends, compare_turns
from ctfix.prepare.consistency.comparison import compare
from ctfix.prepare.consistency.continuity import continuity
from ctfix.prepare.consistency.horizontal_axis import better_turn_deg
from ctfix.prepare.consistency.sampled_scan import LONGEST_STEP_RAD, SampledScan, is_sequential
from ctfix.prepare.consistency.sinograms import EXACT, SmoothedSinograms, usual_step
from ctfix.scan import Scan
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import Settings

FEWEST_VIEWS, FEWEST_COLUMNS = 12, 24
# Misfits that a sound scan never reaches: in general, and where paired rays are exactly the same.
GROSS, GROSS_WHERE_EXACT = 0.25, 0.05
DRIFT_PIXELS = 1.5  # between two turns: more is reported
NEAR_STRETCH = 0.06  # an arc within this share of the stated one needs no further proof
LONGEST_REACH_RAD = math.radians(4.5)  # over which the two ends can be extrapolated to meet
# Below these, an error that cannot be corrected is noted without a warning.
SLIGHT_DEG, SLIGHT_FAN_RATIO = 1.5, 1.5


@dataclass(frozen=True)
class Revision:
    """Keys that the data correct (the arc, the direction), with the findings that say so."""

    findings: tuple[Finding, ...]
    keys: dict[str, Any]
    stretch: float = 1.0  # the true arc over the stated one

    def revised_angles(self, angles_rad: np.ndarray) -> np.ndarray:
        stretched = angles_rad[0] + (angles_rad - angles_rad[0]) * self.stretch
        return -stretched if "rotation" in self.keys else stretched


@dataclass(frozen=True)
class GeometryCheck:
    misfit: float | None = None  # see `Agreement.misfit`; None if no ray was measured twice
    findings: tuple[Finding, ...] = ()
    revision: Revision | None = None


def check_geometry(sampled: SampledScan, may_revise: bool) -> GeometryCheck:
    """Compare the rays of a bounded sample of the scan, once the settings hold the axis.

    If it ``may_revise``, clear data overrule a typed arc, or a direction that was only assumed.
    Raises `InputError` if the data contradict a direction that was stated.
    """
    scan, settings, keys = sampled.scan, sampled.settings, sampled.settings.keys
    is_assumed = settings.sources.get("rotation", "").startswith("assumed")
    notes: tuple[Finding, ...] = (findings.direction_assumed(settings),) if is_assumed else ()
    views, angles = sampled.chosen
    is_enough = len(views) >= FEWEST_VIEWS and sampled.projections.shape[2] >= FEWEST_COLUMNS
    if not is_enough or usual_step(angles) > LONGEST_STEP_RAD:
        return GeometryCheck(findings=notes)
    sequence = continuity(sampled.sinograms, angles)
    if not sequence.is_in_order:
        return GeometryCheck(findings=(findings.out_of_order(),))
    if sequence.jumps:  # no one arc fits such a scan, so none is fitted
        notes += (findings.views_jump(views[list(sequence.jumps)].tolist()),)
    if not (stated := sampled.compare_as_stated()):
        return GeometryCheck(findings=notes)
    wider = sampled.with_all_rows_if_needed(stated)
    if wider is not sampled and (whole := wider.compare_as_stated()):
        sampled, stated = wider, whole
    misfit = round(stated.misfit, 4)
    if stated.overall_misfit > GROSS_WHERE_EXACT:
        frames = sampled.projections.take(views)
        if turn := better_turn_deg(frames, angles, keys, stated, sampled.backend):
            return GeometryCheck(misfit, (findings.on_its_side(keys, turn),))

    may_stretch = may_revise and not sequence.jumps and is_sequential(sampled.angles_rad)
    best = best_explanation(sampled.smoothed, stated, may_stretch)
    is_reversed = _is_reversed(sampled.smoothed, stated, best)
    if is_reversed and not (is_assumed and may_revise):
        raise findings.wrong_direction(scan.path, settings, stated.misfit, best.misfit)
    turns = compare_turns(sampled.smoothed)
    stretch = _measure_stretch(sampled, best, turns) if may_stretch else 1.0

    revision = Revision((), {})
    if is_reversed:
        rotation = {"rotation": findings.other_rotation(keys)}
        revision = Revision((findings.direction_reversed(settings),), rotation)
    is_certain = _is_certain(stated, best, stretch)
    if stretch < 1 and _is_shortfall_unmeasurable(sampled, best, stretch):
        notes += (findings.ends_do_not_meet(keys, stated.misfit),)
    elif stretch != 1 and is_certain and _is_typed(scan, settings):
        revision = _revise_arc(revision, settings, stretch)
    elif not is_certain and (stated.is_wide or not best.is_very_wide):
        notes += (findings.unexplained(stated.misfit),) * stated.exceeds(GROSS_WHERE_EXACT)
    elif stretch != 1:
        arc_deg = keys.arc_deg or 0
        is_slight = abs(arc_deg * (stretch - 1)) < SLIGHT_DEG
        notes += (findings.arc_doubted(settings, round(arc_deg * stretch, 1), is_slight),)
    if revision.keys:
        return GeometryCheck(misfit, revision=revision)
    if sequence.jumps:
        return GeometryCheck(misfit, notes)
    problems, fans = [], (abs(stated.hypothesis.fan), abs(best.hypothesis.fan))
    if fans[0] != fans[1]:  # it is not corrected: the data do not show which length is wrong
        problems.append(findings.wrong_fan(keys, *fans, max(fans) < SLIGHT_FAN_RATIO * min(fans)))
    if stretch == 1:
        problems += _misfit_findings(sampled, best, turns)
    return GeometryCheck(misfit, (*problems, *notes))


def _is_shortfall_unmeasurable(sampled: SampledScan, best: Agreement, stretch: float) -> bool:
    """Whether the scan is so far short of half a turn that its ends cannot show by how much."""
    short_rad = math.pi - sampled.smoothed.span_rad * stretch - 2 * abs(best.hypothesis.fan)
    return short_rad > max(LONGEST_REACH_RAD, 2.2 * usual_step(sampled.chosen[1]))


def _is_certain(stated: Agreement, best: Agreement, stretch: float) -> bool:
    """Whether the fitted arc can be trusted. Far off, a symmetric sample may match by chance."""
    limit = stated.misfit / (10 if best.is_very_wide else 30)
    is_decisive = (best.is_very_wide or best.samples > 150) and best.misfit < limit
    is_refuted = stated.is_wide or stated.exceeds(GROSS_WHERE_EXACT)
    return abs(stretch - 1) < NEAR_STRETCH or (is_refuted and is_decisive)


def _is_typed(scan: Scan, settings: Settings) -> bool:
    """Whether the angles were spread evenly over an arc, as opposed to recorded one by one."""
    return scan.angles_deg is None or settings.sources.get("arc_deg") == "--set"


def _is_reversed(data: SmoothedSinograms, stated: Agreement, best: Agreement) -> bool:
    """Whether the other direction is clearly better. A nearly zero fan may get either sign."""
    if best.hypothesis.fan * stated.hypothesis.fan >= 0:
        return False
    forwards = compare(data, replace(best.hypothesis, fan=-best.hypothesis.fan))
    return forwards is None or best.beats(forwards)


def _measure_stretch(sampled: SampledScan, best: Agreement, turns: Closure | None) -> float:
    """The true arc over the stated: from conjugate rays, refined where the scan meets itself."""
    keys, stretch = sampled.settings.keys, best.hypothesis.stretch
    if turns and stretch == 1:
        closure: Closure | None = turns
    else:
        axis = (best.hypothesis.axis + 0.5) * sampled.smoothed.binning - 0.5
        mirror_axis = axis if keys.beam == "parallel" and not best.hypothesis.fan else None
        closure = compare_ends(sampled.read, sampled.angles_rad * stretch, mirror_axis)
    if closure is None:
        return stretch
    refined = stretch * closure.stretch
    is_repeat = (stretch != 1 or closure.is_closer) and _is_inclusive(keys, refined)
    if not (closure.shows_other_arc or is_repeat):
        return stretch
    # A sample that crept can make the ends meet at another angle; opposite rays then object.
    fit = compare(sampled.smoothed, replace(best.hypothesis, stretch=refined))
    return refined if fit and not best.beats(fit) else stretch


def _is_inclusive(keys: Keys, stretch: float) -> bool:
    """Whether the last view lies at the arc's very end: the commonest error in a typed arc."""
    arc_deg, steps = abs(keys.arc_deg or 0), (keys.views or 2) - 1
    return abs(arc_deg * (stretch - 1) - arc_deg / steps) < min(0.35 * arc_deg / steps, 0.5)


def _revise_arc(revision: Revision, settings: Settings, stretch: float) -> Revision:
    stated_deg, views = settings.keys.arc_deg or 0, settings.keys.views or 2
    is_inclusive = _is_inclusive(settings.keys, stretch)
    stretch = views / (views - 1) if is_inclusive else float(stretch)
    arc_deg = round(stated_deg * stretch, 4 if is_inclusive else 2)
    finding = findings.last_view_repeated if is_inclusive else findings.arc_measured
    keys = {**revision.keys, "arc_deg": arc_deg}
    return Revision((*revision.findings, finding(settings, arc_deg)), keys, arc_deg / stated_deg)


def _misfit_findings(sampled: SampledScan, best: Agreement, turns: Closure | None) -> list[Finding]:
    """Report a misfit that no other direction, arc or fan removes."""
    data = sampled.smoothed
    if turns:
        repeats = turns.fitted if turns.shows_other_arc else turns.stated
        shift = (data.values.shape[1] - 1 - 2 * repeats.hypothesis.axis) * data.binning
        is_shifted = abs(shift) > max(DRIFT_PIXELS, data.binning / 2) and repeats.is_clear
        if repeats.exceeds(GROSS_WHERE_EXACT) or is_shifted:
            return [findings.turns_disagree(repeats.overall_misfit, shift)]
    is_exact = data.cone_error < EXACT
    gross = GROSS if best.is_wide or data.cone_error.any() else GROSS_WHERE_EXACT
    if not (best.is_clear and best.misfit > gross and best.exceeds(gross, is_exact)):
        return []
    if data.span_rad < math.pi + math.radians(10):
        return [findings.ends_do_not_meet(sampled.settings.keys, best.misfit)]
    return [findings.unexplained(best.misfit)]
