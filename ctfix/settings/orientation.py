"""Reconciles the direction and flips that a user states with a scanner maker's convention.

``rotation`` and ``flip_columns`` only make sense as a pair: changing one blurs a fan or cone scan,
and changing both mirrors it. So if the user states one of them against the convention, the
convention's other keys are dropped too.
"""

from collections.abc import Mapping
from typing import Any

from ctfix.data import Finding
from ctfix.scan import Scan
from ctfix.settings.profile import Keys

_KEYS = ("rotation", "flip_columns", "flip_rows")
_DEFAULTS = {key: Keys.model_fields[key].default for key in _KEYS}


def reconcile_orientation(
    scan: Scan, stated: Mapping[str, Any], is_parallel: bool
) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """Return default values for the assumed keys that the user contradicts, and any finding.

    ``stated`` holds the keys from profiles and ``--set``. Stating the rotation and both flips
    confirms the handedness. In parallel beam no combination blurs, so nothing is contradicted.
    """
    stated = {key: stated[key] for key in _KEYS if key in stated}
    if not scan.convention or len(stated) == len(_KEYS):
        return {}, ()
    found = {**scan.hints, **scan.metadata}
    usual = {key: found.get(key) or default for key, default in _DEFAULTS.items()}
    differing = {key: value for key, value in stated.items() if value != usual[key]}
    is_contradicted = bool(differing.keys() - {"flip_rows"}) and not is_parallel
    unstated = {key: _DEFAULTS[key] for key in scan.convention if key not in stated}
    dropped = unstated if is_contradicted else {}
    used = usual | dropped | stated
    is_mirrored = _handedness(used) != _handedness(usual)
    if not is_mirrored and used["flip_rows"] == usual["flip_rows"]:
        return dropped, ()
    note = (
        f"With {_format(differing)}, the volume is {'mirrored' if is_mirrored else 'upside down'} "
        f"compared with the usual reading of {scan.format} scans. Remove that from the profile "
        "or --set. If a sample of known handedness shows that this volume is right, state all "
        f"three keys: {_format(used)}."
    )
    is_settled = "rotation" not in scan.hints
    return dropped, (Finding("warn" if is_settled and is_mirrored else "info", note),)


def _handedness(keys: Mapping[str, Any]) -> bool:
    """Which of two mirror images a sharp volume is. ``flip_columns`` only turns it by 180°."""
    return bool((keys["rotation"] == "clockwise") ^ keys["flip_rows"])


def _format(keys: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={str(value).lower()}" for key, value in keys.items())
