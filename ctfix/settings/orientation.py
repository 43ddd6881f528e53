"""Reconciles the direction and flips that a user states with a scanner maker's convention.

``rotation`` and ``flip_columns`` only make sense as a pair: changing one blurs a fan or cone scan,
and changing both mirrors it. A user's half of a pair must not be joined to the other half of a
convention that it contradicts.
"""

from collections.abc import Mapping
from typing import Any

from ctfix.data import Finding
from ctfix.scan import Scan
from ctfix.settings.profile import Keys

KEYS = ("rotation", "flip_columns", "flip_rows")
_DEFAULTS = {key: Keys.model_fields[key].default for key in KEYS}


def reconcile_orientation(
    scan: Scan, stated: Mapping[str, Any], is_parallel: bool
) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """Defaults for the convention's keys that must go, and a finding if the volume is mirrored.

    Parameters
    ----------
    stated
        The keys from the profile and ``--set``. Stating all of `KEYS` confirms the hand.
    is_parallel
        In parallel beam no combination blurs, so the convention always fills in the rest.
    """
    stated = {key: stated[key] for key in KEYS if key in stated}
    if not scan.convention or len(stated) == len(KEYS):
        return {}, ()
    found = {**scan.hints, **scan.metadata}
    usual = {key: found.get(key) or default for key, default in _DEFAULTS.items()}
    differing = {key: value for key, value in stated.items() if value != usual[key]}
    is_contradicted = bool(differing.keys() - {"flip_rows"}) and not is_parallel
    unstated = {key: _DEFAULTS[key] for key in scan.convention if key not in stated}
    dropped = unstated if is_contradicted else {}
    used = usual | dropped | stated
    is_mirrored = _hand(used) != _hand(usual)
    if not is_mirrored and used["flip_rows"] == usual["flip_rows"]:
        return dropped, ()
    note = (
        f"With {_listed(differing)}, the volume is {'mirrored' if is_mirrored else 'upside down'} "
        f"compared with the usual reading of {scan.format} scans. Remove that from the profile "
        "or --set. If a sample of known handedness shows that this volume is right, state all "
        f"three keys: {_listed(used)}."
    )
    is_settled = "rotation" not in scan.hints
    return dropped, (Finding("warn" if is_settled and is_mirrored else "info", note),)


def _hand(keys: Mapping[str, Any]) -> bool:
    """Of a sharp volume. Mirrored columns alone only turn it half a turn about the axis."""
    return bool((keys["rotation"] == "clockwise") ^ keys["flip_rows"])


def _listed(keys: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={str(value).lower()}" for key, value in keys.items())
