"""Finds the scans in an inbox and the results in an output folder, by the names of their files."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ctfix.io.readers import scan_entries, vendors
from ctfix.io.readers.files import RAW, TIFF
from ctfix.pipeline.publish import WORK_SUFFIX, output_of
from ctfix.pipeline.results import REPORT, entries_in, entries_written, read_report
from ctfix.pipeline.snapshot import is_clutter

# More TIFFs than this in one folder are a series; fewer, beside other scans, are one scan each.
MAX_LOOSE_TIFFS = 8
READ_TIMEOUT_S = 30
Answer = TypeVar("Answer")


class Results(NamedTuple):
    reports: dict[Path, dict[str, Any]]  # by result folder
    interrupted: list[Path]  # results that have a work folder


def find_scans(inbox: Path, output: Path) -> tuple[list[Path], dict[Path, str]]:
    """Return the scans, and what is wrong with any folder. Links are followed, results skipped."""
    found, problems, waiting, seen = [], {}, [(inbox, False)], set()
    while waiting:
        folder, is_in_scan = waiting.pop()
        try:
            real = folder.resolve(strict=True)
            if real in seen or real.is_relative_to(output):
                continue
            seen.add(real)
            files, folders = _list_files_and_folders(folder)
            if REPORT in files:  # someone may have written a result beside the scans
                ours = entries_written(folder)
                files, folders = ([n for n in names if n not in ours] for names in (files, folders))
            if is_in_scan:  # bare images there are its flats and darks
                files = [name for name in files if not name.lower().endswith((*TIFF, *RAW))]
            scans = _scans_among(folder, files, has_folders=bool(folders), is_inbox=folder == inbox)
        except (OSError, RuntimeError) as error:  # RuntimeError: a loop of links
            problems[folder] = f"cannot be read: {getattr(error, 'strerror', error)}."
            continue
        if scans == [inbox]:
            problems[inbox] = "holds a scan's own files. Move them into a folder of their own."
        else:
            found += scans
        is_scan = scans == [folder] and folder != inbox
        has_dicomdir = "dicomdir" in map(str.lower, files)
        # The subfolders of a vendor's scan, or beside a DICOMDIR, belong to that scan.
        if folders and not (is_scan and (vendors.claims(folder, files) or has_dicomdir)):
            below = sorted(folders, reverse=True)
            waiting += ((folder / name, is_scan or is_in_scan) for name in below)
    return found, problems


def find_results(output: Path) -> Results:
    """Search the output folder. Links are followed, or results behind them would be made again."""
    found, trees = Results({}, []), [output.resolve()]
    for top, folders, files in os.walk(output, followlinks=True):
        folder, own = Path(top), []
        if folder != output and folder.is_symlink():
            real = folder.resolve()
            if any(real.is_relative_to(tree) or tree.is_relative_to(real) for tree in trees):
                folders.clear()
                continue
            trees.append(real)
        if REPORT in files and (report := read_report(folder)):
            found.reports[folder], own = report, entries_in(report)
        work = [name for name in folders if name.endswith(WORK_SUFFIX)]
        found.interrupted.extend(output_of(folder / name) for name in work)
        folders[:] = [name for name in folders if name not in own and not name.startswith(".")]
    return found


def read_in_subprocess(read: Callable[..., Answer], calls: Iterable[tuple]) -> dict[tuple, Answer]:
    """Call ``read`` with each tuple of arguments, and return the answers of those that succeed.

    It runs in another process, since a corrupt file can crash or hang the HDF5 library.
    """
    # Not forked, as is the default before Python 3.14: a hung child could keep the batch's lock.
    context = multiprocessing.get_context("spawn")
    answers, waiting = {}, list(calls)
    while waiting:
        with context.Pool(1) as pool:
            try:
                while waiting:
                    reading = pool.apply_async(read, arguments := waiting.pop())
                    answers[arguments] = reading.get(READ_TIMEOUT_S)
            except Exception:  # that scan's own run will say what is wrong with it
                continue
    return answers


def _list_files_and_folders(folder: Path) -> tuple[list[str], list[str]]:
    """List the files and the folders. A broken link counts as a folder: it may be a lost share."""
    entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
    files = [one.name for one in entries if one.is_file()]
    others = (one for one in entries if not one.is_file())
    return files, [one.name for one in others if one.is_dir() or one.is_symlink()]


def _scans_among(folder: Path, files: list[str], has_folders: bool, is_inbox: bool) -> list[Path]:
    """The scans that a folder's files make up. A stray TIFF does not make the folder one scan."""
    tiffs = sorted(name for name in files if name.lower().endswith(TIFF))
    if (has_folders or is_inbox) and 0 < len(tiffs) <= MAX_LOOSE_TIFFS:
        others = scan_entries(folder, set(files).difference(tiffs))
        if not others or (is_inbox and others != [folder]):
            return [*others, *(folder / name for name in tiffs)]
    return scan_entries(folder, files)
