"""The one message that names all the keys that a scan lacks, and how to give and save them."""

import shlex
from collections.abc import Iterable, Mapping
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


class MissingKeysError(InputError):
    """A scan cannot be reconstructed until the user gives ``keys``.

    ``assumed`` holds what a shipped profile lent, which the user should confirm along with them.
    """

    def __init__(
        self,
        scan: Scan,
        choices: UserSettings,
        keys: Iterable[str],
        assumed: Mapping[str, Any],
        notes: Iterable[str],
    ) -> None:
        self.keys, self.notes = list(keys), list(dict.fromkeys(notes))
        self.scan, self.choices, self.assumed = scan, choices, assumed
        super().__init__(self._message())

    def with_key(self, key: str) -> "MissingKeysError":
        keys = [*self.keys, key]
        return MissingKeysError(self.scan, self.choices, keys, self.assumed, self.notes)

    def _message(self) -> str:
        wanted = {**self.assumed, **{key: _PLACEHOLDERS.get(key, "MM") for key in self.keys}}
        lines = [f"{self.scan.path}: its geometry lacks {', '.join(self.keys)}.", *self.notes]
        lines += [_MEANINGS[key] for key in self.keys if key in _MEANINGS]
        if "source_to_axis_mm" in self.keys and "beam" in wanted:
            lines.append("With beam=parallel, leave out the distances; pixel_mm is then optional.")
        if self.assumed:
            lines.append(f"Check {' and '.join(self.assumed)}: only the profile says so.")
        profile = self.choices.profile
        own = ["--profile", str(profile.path)] if profile and not profile.is_shipped else []
        settings = _as_options({**self.choices.overrides, **wanted})
        create = ["ctfix", "profiles", "create", "my-scanner", str(self.scan.path), *own, *settings]
        return "\n".join(
            [
                *lines,
                f"Add: {shlex.join(_as_options(wanted))}",
                "Or save them once, and then give --profile my-scanner:",
                f"  {shlex.join(create)}",
            ]
        )


def missing_keys(keys: Keys) -> list[str]:
    """The keys without which nothing can be reconstructed."""
    needed = ["beam", "arc_deg", *(LENGTHS if keys.beam != "parallel" else ())]
    return [key for key in needed if getattr(keys, key) is None]


def _as_options(values: Mapping[str, Any]) -> list[str]:
    return [word for key, value in values.items() for word in ("--set", f"{key}={_text(value)}")]


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(_text, value))}]"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
