"""Finding files by name, and turning a parser's failure into a message."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from ctfix.errors import CtfixError, InputError

TIFF = (".tif", ".tiff")
PICTURES = (*TIFF, ".png", ".bmp")
RAW = (".raw", ".bin")
HDF5 = (".h5", ".hdf5", ".hdf", ".nxs", ".nx")
# A group's length, the character set or the image type.
_FIRST_DICOM_TAG = re.compile(rb"[\x02\x08]\0\0\0(UL|\x04\0\0\0)|\x08\0[\x05\x08]\0")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Third-party parsers fail on a damaged file with any exception at all."""
    try:
        yield
    except (CtfixError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"{error.filename or path}: no permission to read it.") from error
    except Exception as error:
        reason = " ".join(str(error).split())[:160] or type(error).__name__
        raise InputError(
            f"{path}: cannot be read ({reason}).\n"
            "It may be damaged or still being written. Copy it again."
        ) from error


def refuse(path: Path, kind: str) -> InputError:
    return InputError(
        f"{path}: this is a {kind} scan. ctfix reconstructs single circular scans only."
    )


def check_alike(path: Path, own: tuple[int, int, str], first: tuple[int, int, str]) -> None:
    """Each is an image's rows, columns and type."""
    if own != first:
        found, wanted = ("{1} x {0} pixels of {2}".format(*each) for each in (own, first))
        raise InputError(
            f"{path}: is {found}, but the first image is {wanted}. "
            "Remove what does not belong to the series."
        )


def fold_case(name: str) -> str:
    """Names as Windows and macOS compare them."""
    return unicodedata.normalize("NFC", name).casefold()


def files_in(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    """The visible files whose names end in one of ``suffixes``; none if there is no such folder."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:  # which know their kind without a call to stat for each
        names = [entry.name for entry in entries if entry.name[0] != "." and entry.is_file()]
    return [folder / name for name in sorted(names) if fold_case(name).endswith(suffixes)]


def folders_in(folder: Path) -> list[Path]:
    """The visible subfolders; none where the folder cannot be listed."""
    return sorted(path for path in folder.glob("[!.]*/") if path.is_dir())


def child(folder: Path, *names: str) -> Path | None:
    """The first of ``names`` that is in the folder, in any letter case."""
    present = {fold_case(name): name for name in os.listdir(folder)}  # noqa: PTH208 (no Path each)
    return next((folder / present[name] for name in map(fold_case, names) if name in present), None)


def is_dicom(path: Path) -> bool:
    """By its suffix, by its marker, or by its first tag if it has no preamble."""
    suffix = path.suffix.lower()
    if suffix in (".dcm", *PICTURES, *RAW):
        return suffix == ".dcm"
    if not path.is_file():  # opening a pipe would wait for ever
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(_FIRST_DICOM_TAG.match(start))


def numbered(paths: Iterable[Path], prefix: str, tail: str = "") -> dict[int, Path]:
    """The files named ``prefix`` + digits + ``tail``, by their number."""
    pattern = re.compile(
        f"{re.escape(fold_case(prefix))}([0-9]{{1,18}}){re.escape(fold_case(tail))}"
    )
    found: dict[int, Path] = {}
    for path in paths:
        if match := pattern.fullmatch(fold_case(path.stem)):
            other = found.setdefault(int(match[1]), path)
            if other != path:
                raise InputError(f"{path}: has the same number as {other.name}. Remove one.")
    return dict(sorted(found.items()))


def absences(numbers: Sequence[int], is_there: Iterable[object]) -> dict[str, Any]:
    """The `Scan` fields for those of the views with these numbers that are not there."""
    absent = tuple(view for view, there in enumerate(is_there) if not there)
    gaps = as_ranges([numbers[view] for view in absent])
    missing = (f"{len(absent)} of {len(numbers)} projections (number {gaps})",) if absent else ()
    return {"absent_views": absent, "missing": missing}


def as_ranges(numbers: Sequence[int]) -> str:
    """``3, 7 to 9``, cut short when long."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0])]
    words = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(words[:8]) + (" and more" if len(words) > 8 else "")
