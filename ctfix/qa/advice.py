"""What to tell the user when a measure exceeds its limit: the cause, and a step not yet taken."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ctfix.data import Outcome
from ctfix.geometry import CircularGeometry
from ctfix.settings.profile import Keys

_FEWEST_VIEWS_PER_COLUMN = 0.5  # below this, sharp edges cast streaks of their own


@dataclass(frozen=True, kw_only=True)
class RunDetails:
    """How a result was made, and what its measurement showed: all that the advice depends on."""

    keys: Keys
    outcomes: Sequence[Outcome]
    geometry: CircularGeometry | None  # None for a stack
    automatic: Collection[str] = ()  # the corrections that only ``--correct auto`` asked for
    binning: int = 1
    is_truncated: bool = False  # and not corrected for it
    is_air_unknown: bool = False  # whether air's line integral is unknown
    has_dense_spots: bool = False  # many times denser than the main material
    may_be_layers: bool = False  # the ripple around the axis, which the data cannot tell from rings

    def applied(self, correction: str) -> bool:
        return any(one.correction == correction and one.applied for one in self.outcomes)

    def declined(self, correction: str) -> bool:
        """Whether it was tried and not applied. ``--correct auto`` has tried only if it warns."""
        skipped = [one for one in self.outcomes if one.correction == correction and not one.applied]
        warns = any(finding.level != "info" for one in skipped for finding in one.findings)
        return bool(skipped) and (warns or correction not in self.automatic)


def _on_noise(run: RunDetails) -> str:
    steps = ["--bin 2"] * (run.binning == 1)
    steps += ["--set filter=hann"] * (run.geometry is not None and run.keys.filter != "hann")
    steps += ["--denoise"] * (not run.keys.denoise)
    also = f", or try {' or '.join(steps)}" if steps else ""
    return f"The slices are noisy. Expose for longer or take more views{also}."


def _on_cupping(run: RunDetails) -> str:
    opening = "The object is brighter at its rim"
    if run.is_truncated:
        return f"{opening}, because it is wider than the field of view."
    if run.applied("truncation"):
        step = "Scan it with a wider field of view"
        if not run.keys.sample_diameter_mm:
            step = "Give sample_diameter_mm"
        return f"{opening}, from what is left of truncation or from beam hardening. {step}."
    # In a round sample the two give the very same projections.
    causes = "or because its outer layers are denser: ctfix cannot tell which. If it is uniform,"
    if run.applied("metal"):
        left = "from beam hardening or scatter that is left"
        return f"{opening}, {left}, {causes} {_suggest_harder_beam(run).lower()}"
    step = "try --method linearise" if run.declined("metal") else "try 'ctfix metal'"
    if run.geometry:
        step += f" or --set beam_hardening={run.keys.beam_hardening + 0.1:g}"
    return f"{opening}, from beam hardening {causes} {step}."


def _on_streaks(run: RunDetails) -> str:
    opening, scan = "Dark streaks cross the slices", run.geometry
    if run.is_air_unknown:
        return "Some voxels read below air, whose level is unknown. Give flats or white_level."
    if run.applied("metal"):
        step = _suggest_harder_beam(run)
        return f"{opening}, and the metal correction did not remove them. {step}"
    if run.has_dense_spots and run.declined("metal"):
        return (
            f"{opening}, cast by their densest parts. No metal correction was applied. "
            f"Try --method nmar. {_suggest_harder_beam(run)}"
        )
    if run.has_dense_spots:
        return f"{opening}, cast by their densest parts. Try 'ctfix metal'."
    if scan and scan.views < _FEWEST_VIEWS_PER_COLUMN * scan.columns:
        return f"{opening}: {scan.views} views are few for {scan.columns} columns. Take more views."
    return f"{opening}. Look for beam hardening, a sample that moved or a wrong geometry."


def _suggest_harder_beam(run: RunDetails) -> str:
    rescan = "with a thicker tube filter or a higher voltage."
    if run.geometry is None:
        return f"Correct the projections instead of the slices, or scan again {rescan}"
    return f"Scan again {rescan}" if run.keys.kvp else f"Give kvp, or scan again {rescan}"


def _on_rings(run: RunDetails) -> str:
    opening, step = "Rings circle the axis", "take new flats"
    if run.geometry is None:
        opening = "Rings circle the middle"
        step = f"reconstruct again from the projections, or {step}"
    elif run.keys.rings is not True:
        step += ", or try --set rings=true"
    if not run.may_be_layers:
        return f"{opening}. {step.capitalize()}."
    return (
        f"{opening}, from the detector or as the sample's own layers: ctfix cannot tell which. "
        f"If it has no such layers, {step}."
    )


_ADVICE: dict[str, Callable[[RunDetails], str] | str] = {
    "noise": _on_noise,
    "blur": "Edges are blurred. Check the focus, the axis and how the sample was held.",
    "cupping": _on_cupping,
    "streaks": _on_streaks,
    "rings": _on_rings,
    "saturation": "The detector saturated, so thin parts read too low. Shorten the exposure.",
    "starvation": "Hardly any photons passed through part of the sample. Raise the voltage.",
    "drift": "The source's output changed during the scan. Check the tube and its warm-up.",
    "movement": "The sample moved during the scan. Fix it more firmly and scan it again.",
}


def advice(measure: str, run: RunDetails) -> str:
    text = _ADVICE[measure]
    return text if isinstance(text, str) else text(run)
