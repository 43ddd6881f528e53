"""The scan's own profile: ``NAME.yaml`` beside ``NAME.h5``, or beside any other input."""

import difflib
import os
import re
from dataclasses import replace
from pathlib import Path

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.settings.profile import SUFFIXES, Keys, Profile, load_profile
from ctfix.settings.text_files import read_start

_TOP_KEY = re.compile(r"^[\"']?(\w[\w .-]*)[\"']?\s*:", re.MULTILINE)


def sidecar_path(source: Path) -> Path | None:
    """The YAML file of the input's name, if there is one."""
    path = Path(os.path.abspath(source))  # noqa: PTH100 (resolve would follow links)
    name = path.name if path.is_dir() else path.stem
    suffixes = (*SUFFIXES, *map(str.upper, SUFFIXES))
    return next(filter(os.path.isfile, (path.parent / f"{name}{each}" for each in suffixes)), None)


def own_profile(source: Path) -> tuple[Profile | None, tuple[Finding, ...]]:
    """Load the profile beside the input; a YAML file there that is no profile gives a finding.

    Acquisition software writes YAML files of the scan's name too, which must not stop ctfix.
    Only a file that is plainly meant as a profile is refused for a mistake in it.
    """
    if (path := sidecar_path(source)) is None:
        return None, ()
    try:
        profile = load_profile(path)
    except InputError as error:
        names = _top_level_keys(path)
        near = [difflib.get_close_matches(name, Keys.model_fields, 1, 0.8) for name in names]
        ours = [key for keys in near for key in keys]
        # Any program may write `views` or `filter`; `pixel_mm` and its like are ctfix's spelling.
        is_meant = any("_" in key for key in ours) and len(ours) > len(names) / 2
        if len(ours) == len(names) and any("_" in key for key in set(ours) & set(names)):
            raise
        reason = str(error).removeprefix(str(path)).strip(":, ").split(" The keys are")[0]
        note = f"{path.name} beside the scan was not used, since it is no profile: {reason}"
        return None, (Finding("warn" if is_meant else "info", note),)
    places = (Path(profile.values[key]) for key in profile.values.keys() & {"flats", "darks"})
    if any(place.name.isdigit() and not place.exists() for place in places):  # as in `flats: 20`
        note = f"{path.name} beside the scan was not used, since it counts flats and is no profile."
        return None, (Finding("info", note),)
    return profile, ()


def drop_overruled_keys(own: Profile, named: Profile) -> tuple[Profile | None, tuple[Finding, ...]]:
    """Remove from the input's own profile the keys that a ``--profile`` file gives otherwise."""
    lost = [key for key, value in own.values.items() if named.values.get(key, value) != value]
    if not lost:
        return own, ()
    kept = {key: value for key, value in own.values.items() if key not in lost}
    note = f"{', '.join(lost)} came from profile {named.name}, not from the one beside the input."
    return replace(own, values=kept) if kept else None, (Finding("info", note),)


def _top_level_keys(path: Path) -> list[str]:
    try:
        return [name.strip().lower() for name in _TOP_KEY.findall(read_start(path))]
    except OSError:
        return []
