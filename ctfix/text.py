"""Small text files written by people and by scanners."""

import json
from pathlib import Path

from ctfix.errors import InputError

MAX_TEXT_BYTES = 32 << 20


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Keys and numbers are ASCII, so an undecodable byte elsewhere does no harm."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: over {max_bytes >> 10} KiB, too large for a settings file.")
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), "replace")
