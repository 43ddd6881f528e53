"""Makes a result appear whole or not at all, and replaces only what ctfix wrote.

A result is built in a hidden work folder on the output's file system and moved into place by
renaming. Whatever a killed run leaves in that folder, the next run finishes or clears.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ctfix.errors import CtfixError, InputError

REPORT = "report.json"
WORK_SUFFIX = ".ctfix-work"


@dataclass(frozen=True)
class Stage:
    """Where a run writes: ``result`` becomes the output, and ``scratch`` is deleted."""

    result: Path
    scratch: Path


@contextmanager
def staged(output: Path, names: list[str], *, overwrite: bool, durable: bool) -> Iterator[Stage]:
    """Publish at ``output`` the entries ``names`` that the block writes, unless it raises.

    If ``durable``, the files are on the disk before they appear, so that a power cut cannot leave
    a finished-looking result of empty files.
    """
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give a folder with -o.")
    output = output.resolve()
    clear_leftovers(output)
    inside, beside = _work_folders(output)
    work = inside if output.exists() else beside
    with _holding(work, output):
        if not overwrite and read_report(output):
            raise InputError(f"{output} holds a result. Add --overwrite, or give another -o.")
        _refuse_foreign(output, names)
        stage = Stage(work / "new", work / "scratch")
        stage.result.mkdir()
        stage.scratch.mkdir()
        yield stage
        if durable:
            _flush(stage.result)
        if output.exists():
            _refuse_foreign(output, entries_written(stage.result) + _files_written(stage.result))
            (work / "retiring").mkdir()  # from here on, `_settle` completes the replacement
        else:
            stage.result.rename(output)


def clear_leftovers(output: Path, patience_s: float = 0) -> None:
    """Finish or clear what a killed run left; a run that is still at work is an error."""
    for work in _work_folders(output):
        if work.exists():
            with _holding(work, output, patience_s):
                pass


def read_report(folder: Path) -> dict[str, Any] | None:
    """The report of the result in ``folder``, or None if ctfix has finished none there."""
    try:
        report = json.loads((folder / REPORT).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    return report if isinstance(report, dict) and report.get("written_by") == "ctfix" else None


def entries_written(folder: Path) -> list[str]:
    """The files and folders directly in ``folder`` that a new result there would replace."""
    report = read_report(folder)
    return entries_in(report) if report else []


def entries_in(report: dict[str, Any]) -> list[str]:
    """The names directly under a result that are ctfix's, the report itself first."""
    output = report["output"]
    paths = (REPORT, *output["files"], *(series["folder"] for series in output["series"]))
    names = dict.fromkeys(path.partition("/")[0] for path in paths)
    return [name for name in names if name not in ("", ".", "..")]


def output_of(work: Path) -> Path:
    """The result that a work folder belongs to."""
    return work.parent / work.name.removesuffix(WORK_SUFFIX).removeprefix(".")


def slice_name(index: int, suffix: str) -> str:
    return f"slice_{index:05d}{suffix}"


def _work_folders(output: Path) -> tuple[Path, Path]:
    """Inside an output that exists, which may be a mount point; else beside it."""
    return output / WORK_SUFFIX, output.parent / f".{output.name}{WORK_SUFFIX}"


@contextmanager
def _holding(work: Path, output: Path, patience_s: float = 0) -> Iterator[None]:
    """Have the work folder to ourselves, empty, and leave no trace of it."""
    made = [folder for folder in (work, *work.parents) if not folder.exists() or folder == work]
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work / "lock", timeout=patience_s).acquire()
    except Timeout:
        raise CtfixError(f"another ctfix is writing {output}. Wait, or give another -o.") from None
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}. Give another -o.") from None
    try:
        with lock:
            _settle(work, output)
            try:
                yield
            finally:
                _settle(work, output)
    finally:
        with suppress(OSError):
            (work / "lock").unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()


def _settle(work: Path, output: Path) -> None:
    """Complete a replacement that has begun, and delete the rest. Safe to repeat at any point.

    The report leaves first and arrives last, so no mixture of two results ever has one.
    """
    new, retiring, retired = work / "new", work / "retiring", work / "retired"
    if retiring.exists():
        for name in entries_written(retiring) or entries_written(output):
            if os.path.lexists(output / name):
                (output / name).rename(retiring / name)
        retiring.rename(retired)
    if retired.exists():
        for name in reversed(entries_written(new)):
            if (new / name).exists():
                (new / name).rename(output / name)
        if kept := _name_to_keep(read_report(retired), read_report(output)):
            retired.rename(next(path for path in _numbered(output / kept) if not path.exists()))
        else:
            _return_foreign(retired, output)
            retired.rename(work / "trash")
    for name in ("new", "scratch", "trash"):
        shutil.rmtree(work / name, ignore_errors=True)


def _name_to_keep(old: dict[str, Any] | None, new: dict[str, Any] | None) -> str | None:
    """A batch keeps a result if other data have taken its scan's name: that scan may be gone."""
    if not (old and new and new.get("batch")):
        return None
    has_same_files = old["batch"] and old["batch"]["files"] == new["batch"]["files"]
    is_copy = old["measures"] == new["measures"]
    return None if has_same_files or is_copy else f"earlier_{old['input']['modified'][:10]}"


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.name}_{number}") for number in count(2))


def _files_written(folder: Path) -> list[str]:
    """The files that the report in ``folder`` says are ctfix's."""
    report = read_report(folder)
    if not report:
        return []
    slices = (
        f"{series['folder']}/{slice_name(index, series['suffix'])}"
        for series in report["output"]["series"]
        for index in range(series["slices"])
    )
    return [REPORT, *report["output"]["files"], *slices]


def _refuse_foreign(output: Path, wanted: list[str]) -> None:
    """Stop if something that ctfix did not write has a name that it needs."""
    ours = {*_files_written(output), *entries_written(output)}
    for name in wanted:
        if name not in ours and os.path.lexists(output / name):
            raise InputError(
                f"{output / name} was not written by ctfix, which will not replace it. "
                "Move it, or give another -o."
            )


def _return_foreign(retired: Path, output: Path) -> None:
    """Put back what the user kept among the slices of the earlier result."""
    ours = set(_files_written(retired))
    for path in sorted(retired.rglob("*")):
        name = path.relative_to(retired).as_posix()
        if name not in ours and (path.is_symlink() or not path.is_dir()):
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            path.rename(output / name)


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
