"""Which of a profile's values apply to one input, and warnings about those of shipped profiles."""

from collections.abc import Mapping
from typing import Any

from ctfix.data import Finding
from ctfix.scan import Scan, Stack
from ctfix.settings.missing_keys import LENGTHS, missing_keys
from ctfix.settings.profile import Keys, Profile, UserSettings

# A profile that states `columns` does not apply these to data of another width.
_DETECTOR_KEYS = ("views", "rows", "columns", "detector", "axis_column", "axis_tilt_deg")
_SCANNER_KEYS = (*LENGTHS, "centre_row", "size", "voxel_mm", "kvp", "flats", "darks")


def applicable_values(
    profile: Profile, found: Scan | Stack, user: UserSettings, known: Mapping[str, Any]
) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """The profile's values that apply to an input, given the keys already ``known`` for it."""
    values, stated = dict(profile.values), profile.values.get("columns")
    if isinstance(found, Stack):
        width = found.volume.data.shape[2]
        fits = stated is None or width == values.get("size", stated)
    else:
        width, fits = found.frames.shape[2], user.describes(profile, found.frames.shape)
        if profile.is_shipped:  # a reference scanner only fills in what the scan leaves open
            is_described = set(missing_keys(Keys(**known))) <= {"arc_deg"}
            open_keys = ({"arc_deg"} if is_described else values.keys()) - known.keys()
            values = {key: value for key, value in values.items() if key in open_keys}
            fits |= is_described
    if fits:
        return values, ()
    withheld = {*_DETECTOR_KEYS, *_SCANNER_KEYS} | (known.keys() & {"beam"})
    withheld |= {"description"} if profile.is_shipped else set()
    kept = {key: value for key, value in values.items() if key not in withheld}
    if isinstance(found, Stack):
        return kept, ()
    note = (
        f"Profile {profile.name} describes a detector of {stated} columns and this one has "
        f"{width}, so its distances, pitch and grid were not used."
    )
    return kept, (Finding("info", note),)


def values_from_shipped(sources: Mapping[str, str], user: UserSettings) -> dict[str, Any]:
    """The values that come from a shipped profile alone; ``sources`` gives each key's origin."""
    profile, own = user.profile, user.own.values if user.own else {}
    if profile is None or not profile.is_shipped:
        return {}
    used = {key for key, source in sources.items() if source == f"profile {profile.name}"}
    return {key: value for key, value in profile.values.items() if key in used and key not in own}


def warn_of_shipped_values(profile: Profile, borrowed: Mapping[str, Any]) -> tuple[Finding, ...]:
    """Report lengths and arcs from a shipped profile, whose scanner is seldom the user's."""
    findings = []
    if scale := ", ".join(f"{key}={borrowed[key]:g}" for key in LENGTHS if key in borrowed):
        note = (
            f"The scale comes from the shipped reference profile {profile.name}, not from the "
            f"scan: {scale}. Unless those are your scanner's, sizes and values are wrong. "
            "Give yours with --set, and save them with ctfix profiles create."
        )
        findings.append(Finding("warn", note))
    if arc := borrowed.get("arc_deg"):
        note = f"The scan has no angles; profile {profile.name} gave it an arc of {arc:g} degrees."
        findings.append(Finding("info", note))
    return tuple(findings)
