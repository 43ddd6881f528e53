"""Tells whether an input's files have changed, from their names, sizes and times."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ctfix.errors import CtfixError
from ctfix.pipeline.results import read_report

# What file managers and storage servers put among a lab's files.
CLUTTER = frozenset(
    ("thumbs.db", "desktop.ini", "lost+found", "$recycle.bin", "system volume information")
) | {"@eadir", "#recycle"}


@dataclass(frozen=True)
class Snapshot:
    digest: str  # of the files' names, sizes and times, so no content is read
    changed: float  # the latest change, in seconds since the epoch


def snapshot(source: Path, linked: Iterable[str] = ()) -> Snapshot:
    """The state of a scan's file or folder, and of the files beside it that it links to."""
    others = (source.parent / name for name in sorted(linked))
    found = []
    for path in (source, *filter(Path.exists, others)):
        found += [(path.name, path.stat()), *(_statuses_below(path, "") if path.is_dir() else ())]
    files = [(name, *_state(status)) for name, status in found if not stat.S_ISDIR(status.st_mode)]
    # A scanner whose clock runs ahead dates files in the future. Their ctime is by our own clock.
    now = time.time()
    changed = max(one.st_ctime if one.st_mtime > now else one.st_mtime for _, one in found)
    return Snapshot(digest_of(sorted(files)), changed)


class InputChangedError(CtfixError):
    """An input changed while it was being read."""


def watch_files(files: Callable[[], Iterable[Path]]) -> AbstractContextManager[None]:
    """Raise after the block if the files that ``files`` lists have changed since this call.

    They are listed again then, so a new one counts too. A change also replaces the block's own
    error, of which it is the likely cause.
    """
    before = _states(files())

    def confirm() -> None:
        after = _states(files())
        if gone := [path for path in before if path not in after]:
            raise CtfixError(
                f"{gone[0]} vanished while it was being read, so nothing was written. "
                "Is its disk or share still mounted?"
            )
        if changed := [path for path in after if before.get(path) != after[path]]:
            raise InputChangedError(
                f"{changed[0]} changed while it was being read, so nothing was written. "
                "Run this again once the scanner or the copy has finished."
            )

    @contextmanager
    def watch() -> Iterator[None]:
        try:
            yield
        except Exception:
            confirm()
            raise
        confirm()

    return watch()


def _states(files: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    states = {}
    for path in files:
        with suppress(OSError):  # one that has vanished differs by its absence
            states[path] = _state(path.stat())
    return states


def _state(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def _statuses_below(folder: Path, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_clutter(entry.name) or (is_folder and read_report(Path(entry))):
                continue
            yield prefix + entry.name, entry.stat(follow_symlinks=entry.is_file())
            if is_folder:
                yield from _statuses_below(Path(entry), f"{prefix}{entry.name}/")


def digest_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
