"""Finding files by name, and turning a parser's failure into a message."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from ctfix.errors import CtfixError, InputError

TIFF = (".tif", ".tiff")
PICTURES = (*TIFF, ".png", ".bmp")
RAW = (".raw", ".bin")
HDF5 = (".h5", ".hdf5", ".hdf", ".nxs", ".nx")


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


def folded(name: str) -> str:
    """Names as Windows and macOS compare them."""
    return unicodedata.normalize("NFC", name).casefold()


def files_in(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    """The visible files whose names end in one of ``suffixes``; none if there is no such folder."""
    return sorted(
        path
        for path in (folder.iterdir() if folder.is_dir() else ())
        if folded(path.name).endswith(suffixes) and not path.name.startswith(".") and path.is_file()
    )


def folders_in(folder: Path) -> list[Path]:
    """The visible subfolders; none where the folder cannot be listed."""
    return sorted(path for path in folder.glob("[!.]*/") if path.is_dir())


def child(folder: Path, *names: str) -> Path | None:
    """The first of ``names`` that is in the folder, in any letter case."""
    present = {folded(path.name): path for path in folder.iterdir()}
    return next((present[folded(name)] for name in names if folded(name) in present), None)


def numbered(paths: Iterable[Path], prefix: str, tail: str = "") -> dict[int, Path]:
    """The files named ``prefix`` + digits + ``tail``, by their number."""
    pattern = re.compile(f"{re.escape(folded(prefix))}([0-9]{{1,18}}){re.escape(folded(tail))}")
    found: dict[int, Path] = {}
    for path in paths:
        if match := pattern.fullmatch(folded(path.stem)):
            other = found.setdefault(int(match[1]), path)
            if other != path:
                raise InputError(f"{path}: has the same number as {other.name}. Remove one.")
    return dict(sorted(found.items()))


def as_ranges(numbers: Sequence[int]) -> str:
    """``3, 7 to 9``, cut short when long."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0])]
    words = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(words[:8]) + (" and more" if len(words) > 8 else "")
