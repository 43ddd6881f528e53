"""A scan's *companions*: the files outside it with its own profile, angles, flats and darks.

A report records their state, so that a batch can tell when one of them has changed.
"""

import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from ctfix.errors import InputError
from ctfix.io.readers.files import FRAME_FILES, folded_stem
from ctfix.io.readers.flat_dark.beside import FolderListing, find_beside, path_words
from ctfix.io.readers.flat_dark.names import kind_in_name
from ctfix.io.readers.sidecar import own_profile, sidecar_path
from ctfix.pipeline.snapshot import digest_of, snapshot
from ctfix.scan import Scan, Stack
from ctfix.settings.profile import Profile

ListFolder = Callable[[Path], FolderListing]


def companions_of(source: Path, opened: Scan | Stack) -> dict[str, Any]:
    """Digest the companions' state. Paths start at the scan's folder, so that an inbox can move."""
    used, sought = (opened.companions, opened.sought) if isinstance(opened, Scan) else ((), {})
    files = (*used, *(path for paths in sought.values() for path in paths))
    folder = source.absolute().parent
    return {
        "profile": _profile_digest(opened.own_profile),
        "files": {_recorded_name(folder, path): _file_digest(path) for path in files},
        "sought": list(sought),
    }


def changed_companion(source: Path, report: dict[str, Any], list_folder: ListFolder) -> str | None:
    """The name of a companion that has arrived or changed since the report was written, if any."""
    recorded, sidecar = report["input"].get("companions"), sidecar_path(source)
    try:
        digest = _profile_digest(own_profile(source)[0])
    except InputError:  # the scan's own run will say what is wrong with it
        digest = "unusable"
    if recorded is None:
        # Releases before 0.4.0 read no such profile, and their results stand until it is edited.
        finished = datetime.fromisoformat(report["finished"]).timestamp()
        is_edited = sidecar and digest and snapshot(sidecar).changed >= finished + 1
        return sidecar.name if sidecar and is_edited else None
    if digest != recorded["profile"]:
        return sidecar.name if sidecar else "its profile"
    files = dict(recorded["files"])
    for kind in recorded.get("sought", ()):
        had_some = any(kind_in_name(folded_stem(Path(name))) == kind for name in files)
        for path in find_beside(source, kind, list_folder).own:
            if path.name not in files and not (had_some and _is_shared(path, source, list_folder)):
                return path.name
    for name, old in files.items():
        path = source.parent / name
        # A calibration file that was cleared away leaves the result as good as it was.
        if _file_digest(path) not in (old, None) and not _is_shared(path, source, list_folder):
            return path.name
    return None


def _is_shared(path: Path, source: Path, list_folder: ListFolder) -> bool:
    """Whether these are flats or darks for other scans too.

    A lab renews those for its next scans. New ones do not suit earlier scans, so none is redone.
    """
    if not (path.is_dir() or path.suffix.lower() in FRAME_FILES):  # an angles file
        return False
    words = path_words(source)
    if words and words <= path_words(path):
        return False
    folder = source.absolute().parent
    if Path(_recorded_name(folder, path)).is_absolute():  # outside the scan's folder
        return True
    return bool(list_folder(folder).scans.keys() - {source.absolute(), path.absolute()})


def _recorded_name(folder: Path, path: Path) -> str:
    is_near = Path(os.path.normpath(path.absolute())).is_relative_to(folder)
    return os.path.relpath(path, folder) if is_near else str(path.absolute())


def _profile_digest(profile: Profile | None) -> str | None:
    """A digest of the values alone, so that editing a comment or moving the file redoes nothing."""
    if profile is None or profile.path is None:
        return None
    folder = str(profile.path.parent)
    return digest_of({key: str(value).replace(folder, "") for key, value in profile.values.items()})


def _file_digest(path: Path) -> str | None:
    try:
        return snapshot(path).digest
    except OSError:
        return None
