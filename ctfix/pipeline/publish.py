"""Makes a result appear whole or not at all, and replaces only what ctfix wrote.

A result is built in a hidden work folder on the output's file system and moved into place by
renaming. Whatever a killed run leaves in that folder, the next run finishes or clears. It holds
``lock``, ``scratch`` and the ``new`` result. An earlier result moves into ``retiring``, which
becomes ``retired`` once it is all there, and ``trash`` once the user's own files are out of it.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from ctfix.errors import CtfixError, InputError
from ctfix.pipeline.destination import check_destination, real_folder
from ctfix.pipeline.results import entries_written, files_written, read_report
from ctfix.stopping import finish_regardless

WORK_SUFFIX = ".ctfix-work"


@dataclass(frozen=True)
class StagingArea:
    """Where a run writes: ``result`` becomes the output, and ``scratch`` is deleted."""

    result: Path
    scratch: Path


@contextmanager
def staged(
    output: Path, names: list[str], *, overwrite: bool, durable: bool
) -> Iterator[StagingArea]:
    """Publish at ``output`` the entries ``names`` that the block writes, unless it raises.

    If ``durable``, the files are on the disk before they appear, so that a power cut cannot leave
    a finished-looking result of empty files.
    """
    output = real_folder(output)
    clear_leftovers(output)
    inside, beside = _work_folders(output)
    work = inside if output.exists() else beside
    with _locked(work, output):
        check_destination(output, names, overwrite)
        stage = StagingArea(work / "new", work / "scratch")
        stage.result.mkdir()
        stage.scratch.mkdir()
        yield stage
        if durable:
            for path in filter(Path.is_file, stage.result.rglob("*")):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        if output.exists():
            written = entries_written(stage.result) + files_written(stage.result)
            check_destination(output, written, overwrite)
            finish_regardless()
            (work / "retiring").mkdir()  # if this run is killed now, the next one completes it
            _exchange(work, output)
        else:
            finish_regardless()
            stage.result.rename(output)


def clear_leftovers(output: Path, patience_s: float = 0) -> None:
    """Finish or clear what a killed run left; a run that is still at work is an error."""
    for work in _work_folders(output):
        if os.path.isdir(work):  # noqa: PTH112 (Path raises in a folder that is closed to us)
            with _locked(work, output, patience_s):
                pass


def output_of(work: Path) -> Path:
    """The result that a work folder belongs to."""
    return work.parent / work.name.removesuffix(WORK_SUFFIX).removeprefix(".")


def _work_folders(output: Path) -> tuple[Path, Path]:
    """The work folder inside an existing output, which may be a mount point, and that beside it."""
    return output / WORK_SUFFIX, output.parent / f".{output.name}{WORK_SUFFIX}"


@contextmanager
def _locked(work: Path, output: Path, patience_s: float = 0) -> Iterator[None]:
    """Lock and empty the work folder. Afterwards remove it, and any parents made for it."""
    made = [work, *(folder for folder in work.parents if not os.path.lexists(folder))]
    lock = None
    try:
        with (lock := _acquire(work, output, patience_s)):
            try:
                _finish_or_clear(work, output)
                yield
            finally:
                _finish_or_clear(work, output)
    finally:
        with suppress(OSError):
            if lock:  # else the file is another run's, and keeps the folder from being removed
                (work / "lock").unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()


def _acquire(work: Path, output: Path, patience_s: float) -> AcquireReturnProxy:
    try:
        work.mkdir(parents=True, exist_ok=True)
        return FileLock(work / "lock", timeout=patience_s).acquire()
    except Timeout:
        raise CtfixError(f"another ctfix is writing {output}. Wait, or give another -o.") from None
    except OSError as error:
        raise InputError(
            f"cannot write {output}: {error.strerror}. Make it writable, or give another -o."
        ) from None


def _finish_or_clear(work: Path, output: Path) -> None:
    """Complete a replacement that has begun, and delete the rest. Safe to repeat at any point."""
    with suppress(CtfixError):  # the earlier result is back in place
        _exchange(work, output)
    retired = work / "retired"
    if retired.exists():
        kept = _name_to_keep(read_report(retired), read_report(output))
        if not kept and not _restore_user_files(retired, output):
            kept = "earlier_files"
        retired.rename(_unused_name(output / kept) if kept else work / "trash")
    for name in ("new", "scratch", "trash"):
        shutil.rmtree(work / name, ignore_errors=True)


def _exchange(work: Path, output: Path) -> None:
    """Move the earlier result out and the new one in, or undo that if anything will not move.

    The report leaves first and arrives last, so no mixture of two results ever has one.
    """
    new, retiring, retired = work / "new", work / "retiring", work / "retired"
    try:
        if retiring.exists():
            _move(entries_written(retiring) or entries_written(output), output, retiring)
            retiring.rename(retired)
        if retired.exists():
            _move(reversed(entries_written(new)), new, output)
    except OSError as error:
        if retired.exists():
            _move([n for n in entries_written(new) if not (new / n).exists()], output, new)
            retired.rename(retiring)
        _move(reversed(entries_written(retiring)), retiring, output)
        retiring.rmdir()
        raise CtfixError(
            f"cannot replace the result in {output}: {error.filename}: {error.strerror}. "
            "The earlier result is as it was. Give another -o."
        ) from error


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    """Move the named entries that exist, in order."""
    for name in names:
        if os.path.lexists(source / name):
            (source / name).rename(target / name)


def _name_to_keep(old: dict[str, Any] | None, new: dict[str, Any] | None) -> str | None:
    """The folder name under which a batch keeps the earlier result; None to delete it.

    It is kept if other data have taken its scan's name, since that scan may be gone.
    """
    if not (old and new and new.get("batch")):
        return None
    try:
        has_same_files = old["batch"] and old["batch"]["files"] == new["batch"]["files"]
        is_copy = old["measures"] == new["measures"]
        return None if has_same_files or is_copy else f"earlier_{old['input']['modified'][:10]}"
    except (KeyError, TypeError):  # a damaged report cannot show that its data were the same
        return "earlier_result"


def _unused_name(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}_{number}") for number in count(2))
    return next(one for one in chain([path], numbered) if not os.path.lexists(one))


def _restore_user_files(retired: Path, output: Path) -> bool:
    """Put back what the user kept among the earlier slices. Returns whether all of it went back."""
    ours = set(files_written(retired))
    folders = {name.rpartition("/")[0] for name in ours}
    folders |= {parent.as_posix() for name in folders for parent in Path(name).parents}

    def put_back(prefix: str) -> None:
        for path in sorted((retired / prefix).iterdir()):
            if (name := prefix + path.name) in folders and not path.is_symlink():
                put_back(f"{name}/")
            elif name not in ours:
                if os.path.lexists(output / name):
                    raise FileExistsError(output / name)
                (output / prefix).mkdir(parents=True, exist_ok=True)
                path.rename(output / name)

    try:
        put_back("")
    except OSError:
        return False
    return True
