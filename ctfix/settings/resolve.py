"""Each key's value for one input, from ``--set``, its metadata, a profile or the default."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.geometry.angles import arc_deg, mean_step_deg, unwrapped_deg
from ctfix.scan import Scan, Stack
from ctfix.settings import profile_scope
from ctfix.settings.missing_keys import MissingKeysError, missing_keys
from ctfix.settings.orientation import reconcile_orientation
from ctfix.settings.profile import Keys, Profile, UserSettings, usable_profiles, validate_keys

_SHAPE = ("views", "rows", "columns")
# For these keys, which say how the scanner is set up, a profile overrules the metadata.
_INSTALLATION = ("rotation", "flip_columns", "flip_rows", "turn_frames_deg")
_PER_SCAN = ("start_deg", "axis_column", "axis_tilt_deg", "white_level", "dark_level")
_WIDEST_HALF_FAN = 1.0  # the tangent of 45 degrees
SourcedValues = dict[str, tuple[Any, str]]  # for each key, its value and where that came from


@dataclass(frozen=True)
class Settings:
    """The keys as resolved, and where each came from; a key not in ``sources`` is a default."""

    keys: Keys
    sources: Mapping[str, str]

    def updated(self, source: str, **values: Any) -> Self:
        """A copy with these keys set, all from one ``source``."""
        return self.including({key: (value, source) for key, value in values.items()})

    def including(self, found: SourcedValues) -> Self:
        """A copy with these keys set, each from its own source."""
        keys = self.keys.model_copy(update={key: value for key, (value, _) in found.items()})
        sources = {key: source for key, (_, source) in found.items()}
        return type(self)(keys, {**self.sources, **sources})

    def as_json(self) -> dict[str, Any]:
        """The report's ``"geometry"``, with the pitch as it is before the frames are turned."""
        keys = self.keys.model_copy(update=_transposed(self.keys, "pixel_mm"))
        return keys.model_dump(mode="json", exclude={"format_version", "description"})

    def reusable(self) -> dict[str, Any]:
        """The keys to save as a profile: those that hold for other scans or were set by hand."""
        stored = self.keys.model_copy(update=_transposed(self.keys, "pixel_mm", "rows", "columns"))
        return {
            key: getattr(stored, key)
            for key, source in self.sources.items()
            if (source == "--set" or source.startswith("profile") or key not in _PER_SCAN)
            and not (key in _INSTALLATION and source.startswith("assumed"))  # the data may overrule
        }

    def all_sources(self) -> dict[str, str]:
        return {key: self.sources.get(key, "default") for key in self.as_json()}


def resolve(found: Scan | Stack, user: UserSettings) -> tuple[Settings, list[Finding]]:
    """An input's settings, and findings about them. Refuses a lacking or impossible geometry."""
    user = replace(user, own=found.own_profile)
    if isinstance(found, Stack):
        return _merge(found, user)
    if found.angles_deg is not None and not np.isfinite(found.angles_deg).all():
        view = np.isfinite(found.angles_deg).argmin()
        raise InputError(f"{found.path}: the angle of view {view} is not a number.")
    settings, findings = _merge(found, user)
    if found.format in ("Data Exchange", "NeXus", "HDF5") and user.profile is None:
        settings, findings = _guess_geometry(found, user, settings, findings)
    shipped = profile_scope.values_from_shipped(settings.sources, user)
    if lacking := missing_keys(settings.keys):
        notes = [finding.text for finding in (*found.findings, *findings)]
        assumed = {key: value for key, value in shipped.items() if key in ("beam", "arc_deg")}
        raise MissingKeysError(found, user, lacking, assumed, notes)
    _check_possible(found, settings)
    findings += profile_scope.warn_of_shipped_values(user.profile, shipped) if user.profile else ()
    return settings, findings


def angles_rad(scan: Scan, settings: Settings) -> np.ndarray:
    """Each view's angle, growing as the sample turns clockwise."""
    keys, views = settings.keys, len(scan.frames)
    if scan.angles_deg is None or settings.sources["arc_deg"] == "--set":
        turned = np.arange(views) * (keys.arc_deg or 0) / views
    else:
        turned = unwrapped_deg(scan.angles_deg) - scan.angles_deg[0]
    return np.radians(keys.start_deg + turned) * (1 if keys.rotation == "clockwise" else -1)


def _merge(found: Scan | Stack, user: UserSettings) -> tuple[Settings, list[Finding]]:
    """Merge, each over the last: hints, the profile, the scan's own one, metadata, ``--set``."""
    metadata = validate_keys(found.metadata, found.path)
    hints = validate_keys(found.hints, found.path) if isinstance(found, Scan) else {}
    settings = Settings(Keys(), {}).updated(f"assumed for {found.format}", **hints)
    known = {**hints, **metadata, **(user.own.values if user.own else {})}
    findings: list[Finding] = []
    for profile in filter(None, (user.profile, user.own)):
        applicable, notes = profile_scope.applicable_values(profile, found, user, known)
        findings += notes
        if profile is user.own:
            findings.append(_own_profile_finding(profile, applicable, settings))
        settings = settings.updated(f"profile {profile.name}", **applicable)
        overruled = applicable.keys() & _INSTALLATION
        metadata = {key: value for key, value in metadata.items() if key not in overruled}
    settings = settings.updated("metadata", **metadata)
    if isinstance(found, Scan):
        settings = settings.updated("data", **_keys_from_data(found))
    elif found.volume.spacing_mm:
        settings = settings.updated("metadata", voxel_mm=found.volume.spacing_mm[2])
    settings = settings.updated("--set", **user.overrides)
    if isinstance(found, Stack):
        return settings, findings
    # Whatever of a maker's convention the user's own keys rule out goes back to its default.
    defaults, notes = reconcile_orientation(found, user.values, settings.keys.beam == "parallel")
    sources = {key: source for key, source in settings.sources.items() if key not in defaults}
    settings = Settings(settings.keys.model_copy(update=defaults), sources)
    return _adapt_to_frames(found, settings), [*findings, *notes]


def _own_profile_finding(own: Profile, applicable: Mapping[str, Any], below: Settings) -> Finding:
    """Say that the profile beside the input was used, and which keys it overruled."""
    asked = {key for key, source in below.sources.items() if source.startswith("profile")}
    overruled = [
        key for key in applicable if key in asked and getattr(below.keys, key) != applicable[key]
    ]
    note = f"The profile {own.path.name if own.path else own.name} beside the input was used"
    if overruled:
        note += f"; its {', '.join(overruled)} took the place of {below.sources[overruled[0]]}'s"
    return Finding("info", f"{note}.")


def _adapt_to_frames(scan: Scan, settings: Settings) -> Settings:
    """Make the keys describe the frames as read: turned, and with their listed angles."""
    if scan.angles_file and scan.angles_deg is not None:
        settings = settings.updated(scan.angles_file.name, arc_deg=arc_deg(scan.angles_deg))
    keys = settings.keys
    sides = [key for key in _SHAPE[1:] if settings.sources[key] == "--set"]
    turned = _transposed(keys, "pixel_mm") | {"angles_file": scan.angles_file}
    if keys.turn_frames_deg % 180:  # the frames' size may be given as stored
        stored = dict(zip(("columns", "rows"), scan.frames.shape[1:], strict=True))
        if all(getattr(keys, key) == stored[key] for key in sides):
            turned |= {"rows": stored["columns"], "columns": stored["rows"]}
    return replace(settings, keys=keys.model_copy(update=turned))


def _transposed(keys: Keys, *names: str) -> dict[str, Any]:
    """The values of those keys with rows and columns swapped, if the frames get a quarter turn."""
    pitch = keys.pixel_mm[::-1] if isinstance(keys.pixel_mm, tuple) else keys.pixel_mm
    swapped = {"pixel_mm": pitch, "rows": keys.columns, "columns": keys.rows}
    return {name: swapped[name] for name in names if keys.turn_frames_deg % 180}


def _keys_from_data(scan: Scan) -> dict[str, Any]:
    extent: dict[str, Any] = dict(zip(_SHAPE, scan.frames.shape, strict=True))
    if scan.angles_deg is not None:
        extent |= {"arc_deg": arc_deg(scan.angles_deg), "start_deg": float(scan.angles_deg[0])}
    return extent


def _guess_geometry(
    scan: Scan, user: UserSettings, settings: Settings, findings: list[Finding]
) -> tuple[Settings, list[Finding]]:
    """For a file without distances: parallel beam if half a turn, else the profile of its size."""
    keys = settings.keys
    if not missing_keys(keys) or keys.source_to_axis_mm or keys.source_to_detector_mm:
        return settings, findings
    views, _, columns = scan.frames.shape
    if keys.beam is None and keys.arc_deg is not None:
        step = abs(keys.arc_deg) / views
        if scan.angles_deg is not None and settings.sources["arc_deg"] != "--set":
            step = mean_step_deg(scan.angles_deg)
        if abs(keys.arc_deg) <= 180 + 1.5 * step:
            return settings.updated("no distances, and half a turn", beam="parallel"), findings
    fitting = [
        profile
        for profile in usable_profiles()
        if (profile.values.get("columns"), profile.values.get("views")) == (columns, views)
    ]
    if len(fitting) != 1 or keys.beam == "parallel":
        return settings, findings
    note = (
        f"The file gives no distances. Profile {fitting[0].name} was used because it also has "
        f"{columns} columns and {views} views; if that is not your scanner, the scale is wrong."
    )
    settings, findings = _merge(scan, replace(user, profile=fitting[0]))
    return settings, [*findings, Finding("warn", note)]


def impossibility(keys: Keys) -> tuple[str, str] | None:
    """A key whose value no scanner can have, given the others, and why."""
    columns, rows = keys.columns or 0, keys.rows or 0
    if keys.arc_deg is not None and abs(keys.arc_deg) < 10:
        return "arc_deg", "a scan needs half a turn, and angles are read as degrees"
    if columns and keys.axis_column != "auto" and not 0 <= keys.axis_column <= columns - 1:
        return "axis_column", f"the detector's columns are 0 to {columns - 1}"
    if rows and abs((keys.centre_row or 0) - rows / 2) > 2 * max(rows, columns):
        return "centre_row", f"that is far from the detector's {rows} rows"
    if keys.beam == "parallel" and keys.detector == "curved":
        return "detector", "a parallel beam has no source to curve about"
    if keys.beam == "parallel" or not keys.source_to_detector_mm:
        return None
    if (keys.source_to_axis_mm or 0) > keys.source_to_detector_mm:
        return "source_to_axis_mm", f"source_to_detector_mm is only {keys.source_to_detector_mm}"
    axis = columns / 2 if keys.axis_column == "auto" else keys.axis_column
    reach_mm = max(axis, columns - axis) * keys.pitch_mm[1]
    if keys.pixel_mm and reach_mm > _WIDEST_HALF_FAN * keys.source_to_detector_mm:
        return "pixel_mm", "that makes the fan over 90 degrees wide; the unit is mm"
    return None


def _check_possible(scan: Scan, settings: Settings) -> None:
    """Raise `InputError` if the keys contradict the data's shape or each other."""
    keys, (views, _, columns) = settings.keys, scan.frames.shape
    if views < 2 or columns < 4:
        raise InputError(f"{scan.path}: {views} views of {columns} columns are too few for a scan.")
    if keys.voxel_mm and not keys.pixel_mm:
        raise InputError(
            f"{scan.path}: voxel_mm is set, but the scan has no scale to apply it to.\n"
            "Give the detector's pitch with --set pixel_mm=MM; the voxel then follows."
        )
    sizes = zip(_SHAPE, scan.frames.shape, strict=True)
    wrong = [(key, f"the data have {size}") for key, size in sizes if getattr(keys, key) != size]
    if problem := next(iter(wrong), impossibility(keys)):
        key, reason = problem
        raise InputError(
            f"{scan.path}: {key} is {getattr(keys, key)} (from {settings.sources[key]}), but "
            f"{reason}.\nCorrect it there, or with --set {key}=VALUE."
        )
