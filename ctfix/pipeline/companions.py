"""The files outside a scan that went into its result: its own profile, angles, flats and darks.

A report records their state, so that a batch can tell when one of them has changed.
"""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

from ctfix.errors import InputError
from ctfix.pipeline.snapshot import digest_of, snapshot
from ctfix.profile import Profile
from ctfix.readers.sidecar import own_profile, sidecar_path
from ctfix.scan import Scan, Stack


def companions_of(source: Path, part: Scan | Stack) -> dict[str, Any]:
    """For the report. Paths start at the scan's folder, so that an inbox can be moved."""
    files = part.companions if isinstance(part, Scan) else ()
    folder = source.absolute().parent
    return {
        "profile": _profile_digest(part.own_profile),
        "files": {_named_from(folder, path): _file_digest(path) for path in files},
    }


def changed_companion(source: Path, report: dict[str, Any]) -> str | None:
    """The name of one that is not as it was when the report was written."""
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
    for name, old in recorded["files"].items():
        # A calibration file that was cleared away leaves the result as good as it was.
        if _file_digest(source.parent / name) not in (old, None):
            return Path(name).name
    return None


def _named_from(folder: Path, path: Path) -> str:
    is_near = Path(os.path.normpath(path.absolute())).is_relative_to(folder)
    return os.path.relpath(path, folder) if is_near else str(path.absolute())


def _profile_digest(profile: Profile | None) -> str | None:
    """Of its values, so that a comment or a new place redoes nothing."""
    if profile is None or profile.path is None:
        return None
    folder = str(profile.path.parent)
    return digest_of({key: str(value).replace(folder, "") for key, value in profile.values.items()})


def _file_digest(path: Path) -> str | None:
    try:
        return snapshot(path).digest
    except OSError:
        return None
