"""Which of a profile's values hold for one input, and what to say of those from a shipped one."""

from collections.abc import Mapping
from typing import Any

from ctfix.data import Finding
from ctfix.scan import Scan, Stack
from ctfix.settings.missing_keys import LENGTHS, missing_keys
from ctfix.settings.profile import Keys, Profile, UserSettings

# What a profile that states `columns` keeps back from data of another width.
_ONE_MACHINE = (
    *LENGTHS,
    *("detector", "axis_column", "axis_tilt_deg", "centre_row"),
    *("size", "voxel_mm", "kvp", "flats", "darks"),
)


def applicable_values(
    profile: Profile, found: Scan | Stack, choices: UserSettings, known: Mapping[str, Any]
) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """The profile's values that hold for an input of which ``known`` is known already."""
    values, stated = dict(profile.values), profile.values.get("columns")
    if isinstance(found, Stack):
        width = found.volume.data.shape[2]
        fits = stated is None or width == values.get("size", stated)
    else:
        width, fits = found.frames.shape[2], choices.describes(profile, found.frames.shape)
        if profile.is_shipped:  # a reference scanner only fills in what the scan leaves open
            is_described = set(missing_keys(Keys(**known))) <= {"arc_deg"}
            open_keys = ({"arc_deg"} if is_described else values.keys()) - known.keys()
            values = {key: value for key, value in values.items() if key in open_keys}
            fits |= is_described
    if fits:
        return values, ()
    withheld = {*_ONE_MACHINE, "views", "rows", "columns"} | (known.keys() & {"beam"})
    withheld |= {"description"} if profile.is_shipped else set()
    lent = {key: value for key, value in values.items() if key not in withheld}
    if isinstance(found, Stack):
        return lent, ()
    note = (
        f"Profile {profile.name} describes a detector of {stated} columns and this one has "
        f"{width}, so its distances, pitch and grid were not used."
    )
    return lent, (Finding("info", note),)


def values_from_shipped(sources: Mapping[str, str], choices: UserSettings) -> dict[str, Any]:
    """The keys whose values only a shipped profile gives."""
    profile, own = choices.profile, choices.own.values if choices.own else {}
    if profile is None or not profile.is_shipped:
        return {}
    return {
        key: value
        for key, value in profile.values.items()
        if sources.get(key) == f"profile {profile.name}" and key not in own
    }


def warn_of_shipped_values(profile: Profile, borrowed: Mapping[str, Any]) -> tuple[Finding, ...]:
    """A shipped profile describes a reference scanner, which is seldom the user's."""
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
