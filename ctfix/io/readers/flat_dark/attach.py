"""Completes a scan of any format with what lies outside it: angles, flats, darks and a turn."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.angle_lists import read_angles
from ctfix.io.readers.files import HDF5, fold_case
from ctfix.io.readers.flat_dark.beside import find_beside, images_in
from ctfix.io.readers.flat_dark.content import could_calibrate, lack_pattern
from ctfix.io.readers.flat_dark.load import frames_at, named_frames
from ctfix.io.readers.flat_dark.names import (
    KINDS,
    MAX_FLAT_DARK_FRAMES,
    Kind,
    is_from_after,
    kind_in_name,
)
from ctfix.io.readers.turning import turned_scan
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys, UserSettings, split_dataset_path

Found = dict[Path, Frames]

SAME_ANGLE_DEG = 0.01
# A vendor's folder is whole in itself; these formats' flats may lie beside them.
_LOOSE_FORMATS = ("Data Exchange", "NeXus", "HDF5", "TIFF projections", "raw projections")


def complete_scan(scan: Scan, choices: UserSettings) -> Scan:
    """Apply ``angles_file``, ``flats``, ``darks`` and ``turn_frames_deg``, in that order."""
    choices = replace(choices, own=scan.own_profile)
    scan = _with_references(_with_angles(scan, choices), choices)
    return turned_scan(scan, choices.keys.turn_frames_deg)


def _with_angles(scan: Scan, choices: UserSettings) -> Scan:
    """A scan's own angles yield to a list that was named for it, but not to a general profile's."""
    path, views = choices.keys.angles_file, len(scan.frames)
    is_for_this_scan = "angles_file" in replace(choices, profile=None).values
    if path is None or ("arc_deg" in choices.overrides and "angles_file" not in choices.overrides):
        return scan
    if scan.angles_deg is None or is_for_this_scan:
        scan = replace(scan, angles_deg=read_angles(path, views), angles_file=path)
        return replace(scan, companions=(*scan.companions, path))
    try:
        apart = (read_angles(path, views) - scan.angles_deg + 180) % 360 - 180
    except InputError:  # the list is for other scans
        return _noted(scan, "info", f"The scan's own angles were used, not those in {path.name}.")
    if np.abs(apart).max() <= SAME_ANGLE_DEG:
        return scan
    return _noted(
        scan,
        "warn",
        f"The scan's own angles were used, which differ from the profile's in {path.name}. "
        f"To use those, add --set angles_file={path}",
    )


def _with_references(scan: Scan, choices: UserSettings) -> Scan:
    """Those that a key names come first, then the scan's own, then those that lie beside it."""
    if choices.profile and not choices.describes(choices.profile, scan.frames.shape):
        choices = replace(choices, profile=None)
    keys = choices.keys
    if keys.values not in (None, "counts"):
        if scan.flats or keys.flats:
            note = f"The flats were not used, since the key values says {keys.values}."
            scan = _noted(scan, "info", note)
        return scan
    if keys.dark_level and scan.darks and not scan.darks[:1].any():  # only a placeholder
        scan = replace(scan, darks=None)
    places: list[Path] = []
    for kind in KINDS:
        if text := getattr(keys, kind):
            scan, found = _named(scan, kind, text, keys)
        elif _lacks(scan, kind, keys) and scan.format in _LOOSE_FORMATS:
            scan, found = _beside(scan, kind, keys)
        else:
            continue
        scan, places = _with(scan, kind, found), [*places, *found]
    for kind in (kind for kind in KINDS if _lacks(scan, kind, keys)):
        scan = _with_those_stored_along(scan, kind, places, keys)
    for kind in KINDS:
        if not getattr(scan, kind) and (unused := scan.unused_references.get(kind)):
            note = f"{unused} may hold {kind}, but was not used. If it does, name it with the key"
            scan = _noted(scan, "warn", f"{note} {kind}.")
    return scan


def _lacks(scan: Scan, kind: Kind, keys: Keys) -> bool:
    has_level = kind == "darks" and (keys.dark_level is not None or "dark_level" in scan.metadata)
    return not (getattr(scan, kind) or has_level)


def _named(scan: Scan, kind: Kind, text: str, keys: Keys) -> tuple[Scan, Found]:
    if getattr(scan, kind):
        scan = _noted(scan, "info", f"The {kind} in {text} replaced the scan's own.")
    return scan, {split_dataset_path(text)[0]: named_frames(scan, kind, keys)}


def _beside(scan: Scan, kind: Kind, keys: Keys) -> tuple[Scan, Found]:
    """Those that are named after the scan or after none, and look like what they are named."""
    if not _present(scan):
        return scan, {}
    siblings = find_beside(scan.path, kind)
    found, unused = {}, []
    for path in siblings.own or siblings.unclaimed:
        try:
            frames = _references_at(path, kind, scan, keys)
        except InputError as error:
            if siblings.own:
                unused.append(f"{path.name} ({str(error).split(': ', 1)[-1].split('. ')[0]})")
            continue
        if frames and siblings.own:
            found[path] = frames
        elif frames:
            unused.append(path.name)
        elif siblings.own:
            scan = _noted(scan, "info", f"{path.name} does not look like this scan's {kind}.")
    scan = replace(scan, sought={**scan.sought, kind: tuple(siblings.own)})
    if not found:
        doubts: dict[str, str] = {kind: unused[0]} if unused else {}
        return replace(scan, unused_references={**doubts, **scan.unused_references}), {}
    names = ", ".join(path.name for path in list(found)[:3]) + " and more" * (len(found) > 3)
    if kind == "flats" and lack_pattern(_present(scan), Frames.joined(list(found.values()))):
        note = (
            f"The flats in {names} were not used: the views lack their pattern, so they are "
            "corrected already or from another detector. The key flats would insist on them."
        )
        return _noted(scan, "info", note), {}
    return _noted(scan, "info", f"The {kind} were read from {names}, beside the scan."), found


def _present(scan: Scan) -> Frames:
    """The views that are on disk."""
    return scan.frames.take(np.setdiff1d(np.arange(len(scan.frames)), scan.absent_views))


def _references_at(path: Path, kind: Kind, scan: Scan, keys: Keys) -> Frames | None:
    """None for what is only named like them, such as the scan of a reference part."""
    if not _holds_references(path):
        return None
    frames = frames_at(path, None, kind, scan, keys)
    is_fit = len(frames) < len(scan.frames) and could_calibrate(frames, _present(scan), kind)
    return frames if is_fit else None


def _with_those_stored_along(scan: Scan, kind: Kind, places: list[Path], keys: Keys) -> Scan:
    """With the darks in the file or folder that the flats came from, or the other way round."""
    for path in places:
        with suppress(InputError):  # they do not fit the scan
            if path != scan.path and _marks_frames_as(path, kind):
                scan = _with(scan, kind, {path: frames_at(path, None, kind, scan, keys)})
                return _noted(scan, "info", f"The {kind} were read from {path.name} too.")
    return scan


def _marks_frames_as(path: Path, kind: Kind) -> bool:
    if path.suffix.lower() in HDF5 and path.is_file():
        from ctfix.io.readers.hdf5.flat_dark import marks_frames_as

        return marks_frames_as(path, kind)
    return path.is_dir() and any(
        kind_in_name(fold_case(file.stem)) == kind for file in images_in(path)
    )


def _holds_references(path: Path) -> bool:
    """Whether what is named like a flat or a dark is one, and no scan of a flat or dark thing."""
    if path.suffix.lower() in HDF5 and not path.is_dir():
        from ctfix.io.readers.hdf5.flat_dark import holds_only_references

        return holds_only_references(path)
    return 0 < len(images_in(path)) <= MAX_FLAT_DARK_FRAMES


def _with(scan: Scan, kind: Kind, found: Found) -> Scan:
    if not found:
        return scan
    scan = replace(scan, companions=(*scan.companions, *filter(Path.exists, found)))
    if kind == "darks":
        return replace(scan, darks=Frames.joined(list(found.values())))
    by_view: dict[float, list[Frames]] = {}
    for path, frames in found.items():
        view = len(scan.frames) - 1 if is_from_after(fold_case(path.stem)) else 0
        by_view.setdefault(view, []).append(frames)
    flats = {view: Frames.joined(some) for view, some in by_view.items()}
    return replace(scan, flats=flats, flat_exposure=_flat_exposure(scan, next(iter(found))))


def _flat_exposure(scan: Scan, path: Path) -> float:
    """Of the flats at ``path`` over the views', where both files state their exposure times."""
    if not all(each.suffix.lower() in HDF5 and each.is_file() for each in (scan.path, path)):
        return scan.flat_exposure if not (scan.flats or path.exists()) else 1.0
    from ctfix.io.readers.hdf5.acquisition import flat_exposure_between

    return flat_exposure_between(path, scan.path)


def _noted(scan: Scan, level: Literal["info", "warn"], text: str) -> Scan:
    return replace(scan, findings=(*scan.findings, Finding(level, text)))
