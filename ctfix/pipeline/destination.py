"""Refuses an output folder that a result cannot be moved into whole, before any work is done."""

import os
import stat
from pathlib import Path

from ctfix.errors import InputError
from ctfix.pipeline.results import REPORT, entries_written, files_written

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def real_folder(output: Path) -> Path:
    """``output`` with its links resolved. It need not exist, but each link must lead somewhere."""
    try:
        for path in (output, *output.parents):
            if path.is_symlink() and not path.exists():
                raise InputError(
                    f"{path} is a link to {path.readlink()}, which leads nowhere. "
                    "Mount or create that folder, or give another -o."
                )
            if path.exists() and not path.is_dir():
                raise InputError(f"{path} is a file. Give a folder with -o.")
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}. Give another -o.") from None
    return output.resolve()


def check_destination(output: Path, wanted: list[str], overwrite: bool) -> None:
    """Raise unless the names ``wanted`` are free or ctfix's, and an earlier result can be moved."""
    entries = entries_written(output)
    if entries and not overwrite:
        raise InputError(f"{output} holds a result. Add --overwrite, or give another -o.")
    ours = {*files_written(output), *entries}
    for name in wanted:
        if name not in ours and os.path.lexists(output / name):
            doubt = "is damaged, unreadable or " if name == REPORT else "was "
            raise InputError(
                f"{output / name} {doubt}not written by ctfix, which will not replace it. "
                "Move it, or give another -o."
            )
    for path in (output / name for name in entries):
        if os.path.lexists(path) and (problem := _obstacle(path, output, ours)):
            raise InputError(f"{problem}, or give another -o. The earlier result is as it was.")


def _obstacle(path: Path, output: Path, ours: set[str]) -> str | None:
    """Say why a file or folder of a result cannot be replaced, and the remedy; None if it can.

    Renaming a link would leave the old slices behind it, and put the new ones on a disk that the
    user had moved them away from.
    """
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        return f"{path} is a link to {path.readlink()}, and ctfix replaces no link. Remove the link"
    if status.st_dev != output.stat().st_dev and stat.S_ISDIR(status.st_mode):
        return f"{path} is on another file system. Unmount it"
    may_change = path.is_file() or os.access(path, os.R_OK | os.W_OK | os.X_OK)
    if not (may_change and status.st_mode & _WRITABLE):
        return f"{path} is write-protected. Make it writable"
    if not path.is_dir():
        return None
    # The user's own files and links among the slices are only moved along.
    prefix = f"{path.relative_to(output).as_posix()}/"
    ours = {name for name in ours if name.startswith(prefix)}
    below = {name.removeprefix(prefix).partition("/")[0] for name in ours}
    with os.scandir(path) as entries:
        for entry in entries:
            is_ours = entry.name in below
            if is_ours and entry.is_file() and entry.stat().st_mode & _WRITABLE:
                continue
            matters = is_ours or entry.is_dir(follow_symlinks=False)
            if matters and (problem := _obstacle(Path(entry), output, ours)):
                return problem
    return None
