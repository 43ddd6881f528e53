"""Small text files written by people and by scanners."""

import json
import re
from pathlib import Path

from ctfix.errors import InputError

MAX_TEXT_BYTES = 32 << 20


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: over {max_bytes >> 10} KiB, too large for a settings file.")
    return read_start(path, max_bytes)


def read_yaml_text(path: Path, max_bytes: int) -> str:
    """A YAML file's text with plain spaces for the tabs and no-break spaces that YAML rejects.

    Editors indent with tabs, and text copied from a web page or a word processor has the others.
    """
    text = re.sub("[\u200b\ufeff]", "", read_text(path, max_bytes))
    return re.sub("[\u00a0\u2000-\u200a\u202f\u3000]", " ", text).expandtabs(2)


def read_start(path: Path, size: int = 64 << 10) -> str:
    """Keys and numbers are ASCII, so an undecodable byte elsewhere does no harm."""
    with path.open("rb") as file:
        data = file.read(size)
    return data.decode(json.detect_encoding(data), "replace")
