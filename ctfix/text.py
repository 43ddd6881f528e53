"""Small text files written by people and by scanners."""

import json
from pathlib import Path

from ctfix.errors import InputError

MAX_TEXT_BYTES = 32 << 20


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: over {max_bytes >> 10} KiB, too large for a settings file.")
    return read_start(path, max_bytes)


def read_start(path: Path, size: int = 64 << 10) -> str:
    """Keys and numbers are ASCII, so an undecodable byte elsewhere does no harm."""
    with path.open("rb") as file:
        data = file.read(size)
    return data.decode(json.detect_encoding(data), "replace")
