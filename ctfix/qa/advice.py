"""What to tell the user when a measure exceeds its limit: the cause, and a step not yet taken."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ctfix.data import Outcome
from ctfix.geometry import CircularGeometry
from ctfix.settings.profile import Keys

_FEWEST_VIEWS_PER_COLUMN = 0.5  # below this, sharp edges cast streaks of their own


@dataclass(frozen=True, kw_only=True)
class RunDetails:
    """How a result was made."""

    keys: Keys
    outcomes: Sequence[Outcome]
    geometry: CircularGeometry | None  # None for a stack
    automatic: Collection[str] = ()  # the corrections that only ``--correct auto`` asked for
    binning: int = 1
    is_truncated: bool = False  # and not corrected for it
    is_air_unknown: bool = False  # what it reads in the projections
    has_dense_spots: bool = False  # many times denser than the main material
    may_be_layers: bool = False  # the ripple around the axis, which the data cannot tell from rings

    def applied(self, correction: str) -> bool:
        return any(one.correction == correction and one.applied for one in self.outcomes)

    def declined(self, correction: str) -> bool:
        """Whether asking for it would change nothing. ``--correct auto`` may only have looked."""
        own = (one for one in self.outcomes if one.correction == correction and not one.applied)
        return any(correction not in self.automatic or _warns(one) for one in own)


def _warns(outcome: Outcome) -> bool:
    return any(finding.level != "info" for finding in outcome.findings)


def _noise(case: RunDetails) -> str:
    steps = ["--bin 2"] * (case.binning == 1)
    steps += ["--set filter=hann"] * (case.geometry is not None and case.keys.filter != "hann")
    steps += ["--denoise"] * (not case.keys.denoise)
    also = f", or try {' or '.join(steps)}" if steps else ""
    return f"The slices are noisy. Expose for longer or take more views{also}."


def _cupping(case: RunDetails) -> str:
    opening = "The object is brighter at its rim"
    if case.is_truncated:
        return f"{opening}, because it is wider than the field of view."
    if case.applied("truncation"):
        step = "Scan it with a wider field of view"
        if not case.keys.sample_diameter_mm:
            step = "Give sample_diameter_mm"
        return f"{opening}, from what is left of truncation or from beam hardening. {step}."
    # In a round sample the two give the very same rays.
    causes = "or because its outer layers are denser: ctfix cannot tell which. If it is uniform,"
    if case.applied("metal"):
        left = "from beam hardening or scatter that is left"
        return f"{opening}, {left}, {causes} {_harder_beam(case).lower()}"
    step = "try --method linearise" if case.declined("metal") else "try 'ctfix metal'"
    if case.geometry:
        step += f" or --set beam_hardening={case.keys.beam_hardening + 0.1:g}"
    return f"{opening}, from beam hardening {causes} {step}."


def _streaks(case: RunDetails) -> str:
    opening, scan = "Dark streaks cross the slices", case.geometry
    if case.is_air_unknown:
        return "Some voxels read below air, whose level is unknown. Give flats or white_level."
    if case.applied("metal"):
        return f"{opening}, and the metal correction did not remove them. {_harder_beam(case)}"
    if case.has_dense_spots and case.declined("metal"):
        return (
            f"{opening}, cast by their densest parts. No metal correction was applied. "
            f"Try --method nmar. {_harder_beam(case)}"
        )
    if case.has_dense_spots:
        return f"{opening}, cast by their densest parts. Try 'ctfix metal'."
    if scan and scan.views < _FEWEST_VIEWS_PER_COLUMN * scan.columns:
        return f"{opening}: {scan.views} views are few for {scan.columns} columns. Take more views."
    return f"{opening}. Look for beam hardening, a sample that moved or a wrong geometry."


def _harder_beam(case: RunDetails) -> str:
    rescan = "with a thicker tube filter or a higher voltage."
    if case.geometry is None:
        return f"Correct the projections instead of the slices, or scan again {rescan}"
    return f"Scan again {rescan}" if case.keys.kvp else f"Give kvp, or scan again {rescan}"


def _rings(case: RunDetails) -> str:
    opening, step = "Rings circle the axis", "take new flats"
    if case.geometry is None:
        opening, step = (
            "Rings circle the middle",
            f"reconstruct again from the projections, or {step}",
        )
    elif case.keys.rings is not True:
        step += ", or try --set rings=true"
    if not case.may_be_layers:
        return f"{opening}. {step.capitalize()}."
    return (
        f"{opening}, from the detector or as the sample's own layers: ctfix cannot tell which. "
        f"If it has no such layers, {step}."
    )


_ADVICE: dict[str, Callable[[RunDetails], str] | str] = {
    "noise": _noise,
    "blur": "Edges are blurred. Check the focus, the axis and how the sample was held.",
    "cupping": _cupping,
    "streaks": _streaks,
    "rings": _rings,
    "saturation": "The detector saturated, so thin parts read too low. Shorten the exposure.",
    "starvation": "Hardly any photons passed through part of the sample. Raise the voltage.",
    "drift": "The source's output changed during the scan. Check the tube and its warm-up.",
    "movement": "The sample moved during the scan. Fix it more firmly and scan it again.",
}


def advice(measure: str, case: RunDetails) -> str:
    text = _ADVICE[measure]
    return text if isinstance(text, str) else text(case)
