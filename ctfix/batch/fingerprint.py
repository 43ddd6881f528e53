"""Digests that tell whether a scan's files or its settings differ from those of its result."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from ctfix.batch.discover import is_clutter
from ctfix.pipeline.job import CorrectionName, Options
from ctfix.pipeline.publish import read_report
from ctfix.profile import read_choices
from ctfix.resources import shipped

# These change how a result is made, not what it is; profile and settings count by their values.
_NOT_COMPARED = ("engine", "memory", "profile", "settings")


@dataclass(frozen=True)
class Snapshot:
    digest: str  # of the files' names, sizes and times, so no content is read
    changed: float  # the latest change, in seconds since the epoch


def snapshot(source: Path, linked: Iterable[str] = ()) -> Snapshot:
    """The state of a scan's file or folder, and of the files beside it that it links to."""
    others = (source.parent / name for name in sorted(linked))
    found = [item for path in (source, *filter(Path.exists, others)) for item in _statuses(path)]
    files = [
        (name, status.st_size, status.st_mtime_ns)
        for name, status in found
        if not stat.S_ISDIR(status.st_mode)
    ]
    # A scanner whose clock runs ahead stamps files in the future; the file system's time is ours.
    now = time.time()
    changed = max(one.st_ctime if one.st_mtime > now else one.st_mtime for _, one in found)
    return Snapshot(_digest(sorted(files)), changed)


def settings_digest(corrections: tuple[CorrectionName, ...], options: Options) -> str:
    """Only what the user chose counts, so that new defaults, profiles and weights redo nothing."""
    choices = read_choices(options.profile, options.settings)
    chosen = {
        field.name: getattr(options, field.name)
        for field in fields(options)
        if field.name not in _NOT_COMPARED and getattr(options, field.name) != field.default
    }
    if profile := choices.profile:
        is_shipped = profile.path and profile.path.parent == shipped("profiles")
        chosen["profile"] = profile.name if is_shipped else dict(profile.values)
    models = (options.weights, choices.keys.truncation_weights, choices.keys.metal_weights)
    weights = [snapshot(path).digest for path in models if path and path.exists()]
    return _digest([corrections, chosen, dict(choices.overrides), weights])


def _statuses(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    yield path.name, (status := path.stat())
    if stat.S_ISDIR(status.st_mode):
        yield from _statuses_below(path, "")


def _statuses_below(folder: Path, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_clutter(entry.name) or (is_folder and read_report(Path(entry))):
                continue
            yield prefix + entry.name, entry.stat(follow_symlinks=entry.is_file())
            if is_folder:
                yield from _statuses_below(Path(entry), f"{prefix}{entry.name}/")


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
