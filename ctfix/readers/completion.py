"""Completes a scan of any format with what the keys name: angles, flats, darks and a turn."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ctfix.data import Finding
from ctfix.profile import Choices
from ctfix.readers.angle_lists import read_angles
from ctfix.readers.named import named_frames
from ctfix.readers.turning import turned_scan
from ctfix.scan import Scan

SAME_ANGLE_DEG = 0.01


def completed(scan: Scan, choices: Choices) -> Scan:
    """Apply ``angles_file``, ``flats``, ``darks`` and ``turn_frames_deg``, in that order."""
    choices = replace(choices, own=scan.own_profile)
    scan = _with_references(_with_angles(scan, choices), choices)
    return turned_scan(scan, choices.keys.turn_frames_deg)


def _with_angles(scan: Scan, choices: Choices) -> Scan:
    """A scan's own angles yield to a list that was named for it, but not to a general profile's."""
    path, views = choices.keys.angles_file, len(scan.frames)
    is_for_this_scan = "angles_file" in replace(choices, profile=None).values
    if path is None or ("arc_deg" in choices.overrides and "angles_file" not in choices.overrides):
        return scan
    if scan.angles_deg is None or is_for_this_scan:
        return replace(scan, angles_deg=read_angles(path, views), angles_file=path)
    if choices.profile and choices.profile.values.get("views", views) != views:
        return scan
    apart = (read_angles(path, views) - scan.angles_deg + 180) % 360 - 180
    if np.abs(apart).max() <= SAME_ANGLE_DEG:
        return scan
    return _noted(
        scan,
        "warn",
        f"The scan's own angles were used, which differ from the profile's in {path.name}. "
        f"To use those, add --set angles_file={path}",
    )


def _with_references(scan: Scan, choices: Choices) -> Scan:
    """Flats and darks that a key names take the place of any that were found."""
    if choices.profile and not choices.describes(choices.profile, scan.frames.shape):
        choices = replace(choices, profile=None)
    keys = choices.keys
    if keys.flats:
        if scan.flats:
            scan = _noted(scan, "info", f"The flats in {keys.flats} replaced the scan's own.")
        flats = named_frames(scan, "flats", keys)
        scan = replace(scan, flats={0: flats}, flat_exposure=1.0)
    if keys.darks:
        scan = replace(scan, darks=named_frames(scan, "darks", keys))
    return scan


def _noted(scan: Scan, level: Literal["info", "warn"], text: str) -> Scan:
    return replace(scan, findings=(*scan.findings, Finding(level, text)))
