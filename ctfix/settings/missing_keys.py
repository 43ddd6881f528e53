"""The error that names all the keys that a scan lacks, and how to give and save them."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ctfix.errors import InputError
from ctfix.scan import Scan
from ctfix.settings.profile import Keys, UserSettings

LENGTHS = ("source_to_axis_mm", "source_to_detector_mm", "pixel_mm")
_MEANINGS = {
    "beam": "beam is cone, fan (each row is its own slice) or parallel.",
    "arc_deg": "arc_deg is the angle that the views cover, since the scan has no angles. "
    "For uneven ones, give angles_file=FILE instead.",
    "values": "values is counts, transmission or line_integrals; the data do not show which.",
}
_PLACEHOLDERS = {"beam": "BEAM", "arc_deg": "DEGREES", "values": "KIND"}


@dataclass(eq=False)
class MissingKeysError(InputError):
    """A scan cannot be reconstructed until the user gives ``keys``."""

    scan: Scan
    user: UserSettings
    keys: list[str]
    assumed: Mapping[str, Any]  # values from a shipped profile, for the user to confirm as well
    notes: list[str]  # what was found so far

    def __str__(self) -> str:
        wanted = {**self.assumed, **{key: _PLACEHOLDERS.get(key, "MM") for key in self.keys}}
        lines = [f"{self.scan.path}: its geometry lacks {', '.join(self.keys)}."]
        lines += dict.fromkeys(self.notes)
        lines += [_MEANINGS[key] for key in self.keys if key in _MEANINGS]
        if "source_to_axis_mm" in self.keys and "beam" in wanted:
            lines.append("With beam=parallel, leave out the distances; pixel_mm is then optional.")
        if self.assumed:
            lines.append(f"Check {' and '.join(self.assumed)}: only the profile says so.")
        profile = self.user.profile
        own = ["--profile", str(profile.path)] if profile and not profile.is_shipped else []
        settings = _as_options({**self.user.overrides, **wanted})
        create = ["ctfix", "profiles", "create", "my-scanner", str(self.scan.path), *own, *settings]
        lines.append(f"Add: {shlex.join(_as_options(wanted))}")
        lines.append("Or save them once, and then give --profile my-scanner:")
        return "\n".join([*lines, f"  {shlex.join(create)}"])


def missing_keys(keys: Keys) -> list[str]:
    """The keys that a reconstruction needs and that have no value."""
    needed = ["beam", "arc_deg", *(LENGTHS if keys.beam != "parallel" else ())]
    return [key for key in needed if getattr(keys, key) is None]


def _as_options(values: Mapping[str, Any]) -> list[str]:
    return [word for key, value in values.items() for word in ("--set", f"{key}={_format(value)}")]


def _format(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(_format, value))}]"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
