"""Finding files by their names, and turning a parser's failure into a message."""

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
IMAGES = (*PICTURES, *RAW)
FRAME_FILES = (*HDF5, *IMAGES)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any exception into an `InputError`: parsers raise all kinds on a damaged file."""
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


def unsupported_scan(path: Path, kind: str) -> InputError:
    limit = "ctfix reconstructs single circular scans only."
    return InputError(f"{path}: this is a {kind} scan. {limit}")


def check_alike(path: Path, own: tuple[int, int, str], first: tuple[int, int, str]) -> None:
    """Refuse an image whose ``(rows, columns, type)`` differ from the first of its series."""
    if own != first:
        found, wanted = ("{1} x {0} pixels of {2}".format(*each) for each in (own, first))
        raise InputError(
            f"{path}: is {found}, but the first image is {wanted}. "
            "Remove what does not belong to the series."
        )


def fold_case(name: str) -> str:
    """A name in the form in which Windows and macOS compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def folded_stem(path: Path) -> str:
    return fold_case(path.stem)


def files_in(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    """The visible files whose names end in one of ``suffixes``; none if there is no such folder."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:  # unlike iterdir, this needs no stat call per file
        names = [entry.name for entry in entries if entry.name[0] != "." and entry.is_file()]
    return [folder / name for name in sorted(names) if fold_case(name).endswith(suffixes)]


def folders_in(folder: Path) -> list[Path]:
    """The visible subfolders; none where the folder cannot be listed."""
    return sorted(path for path in folder.glob("[!.]*/") if path.is_dir())


def images_in(path: Path) -> list[Path]:
    """A folder's TIFF, PNG and BMP files, or else its raw files; or the file ``path`` itself."""
    return (files_in(path, PICTURES) or files_in(path, RAW)) if path.is_dir() else [path]


def is_hdf5_file(path: Path) -> bool:
    return path.suffix.lower() in HDF5 and path.is_file()


def find_child(folder: Path, *names: str) -> Path | None:
    """The first of ``names`` that is in the folder, in any letter case."""
    present = {fold_case(name): name for name in os.listdir(folder)}  # noqa: PTH208 (is faster)
    return next((folder / present[name] for name in map(fold_case, names) if name in present), None)


def numbered_files(paths: Iterable[Path], prefix: str, tail: str = "") -> dict[int, Path]:
    """The files named ``prefix`` + digits + ``tail``, by their number."""
    pattern = re.compile("([0-9]{1,18})".join(re.escape(fold_case(end)) for end in (prefix, tail)))
    found: dict[int, Path] = {}
    for path in paths:
        if match := pattern.fullmatch(folded_stem(path)):
            other = found.setdefault(int(match[1]), path)
            if other != path:
                raise InputError(f"{path}: has the same number as {other.name}. Remove one.")
    return dict(sorted(found.items()))


def find_series(folder: Path, *prefixes: str, suffixes: tuple[str, ...] = TIFF) -> dict[int, Path]:
    """A folder's `numbered_files` with the first of ``prefixes`` that has any."""
    files = files_in(folder, suffixes)
    return next(filter(None, (numbered_files(files, prefix) for prefix in prefixes)), {})


def missing_views(numbers: Sequence[int], is_there: Iterable[object]) -> dict[str, Any]:
    """`Scan.absent_views` and `Scan.missing`, given each view's number and whether it exists."""
    absent = tuple(view for view, there in enumerate(is_there) if not there)
    gaps = as_ranges([numbers[view] for view in absent])
    missing = (f"{len(absent)} of {len(numbers)} projections (number {gaps})",) if absent else ()
    return {"absent_views": absent, "missing": missing}


def as_ranges(numbers: Sequence[int]) -> str:
    """Format rising numbers as ``3, 7 to 9``, cut short when long."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0])]
    words = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(words[:8]) + (" and more" if len(words) > 8 else "")
