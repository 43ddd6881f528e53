"""Scanner makers' folders, each known by the name of its metadata file."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from pathlib import Path

from ctfix.io.readers.files import files_in, fold_case
from ctfix.io.readers.vendors import bruker, diondo, nikon, rx, tescan, waygate, yxlon, zeiss
from ctfix.scan import Scan, Stack
from ctfix.settings.text_files import read_start

# Given the folder's metadata files, or the one that was named, it yields each section of the scan.
Reader = Callable[[list[Path]], Iterator[Scan | Stack]]

# The reader, the metadata file's name, and text near its start if that name is a common one.
_VENDORS: dict[str, tuple[Reader, str, str]] = {
    "Nikon": (nikon.read, r".*\.xtek(helix)?ct", ""),
    "Waygate": (waygate.read, r".*\.pca", ""),
    "TESCAN": (tescan.read, r"(data|acquisition) settings xre.*\.txt", ""),
    "RX Solutions": (rx.read, r"unireconstruction\.xml", ""),
    "YXLON": (yxlon.read, r"scanparameter\.xml", ""),
    "Bruker": (bruker.read, r".*\.log", "camera pixel size"),
    "Diondo": (diondo.read, r".*\.xml", "<geometrie"),
    "Zeiss": (zeiss.read, r".*\.txrm", ""),
}
NAMES = tuple(_VENDORS)


def read(path: Path) -> list[Scan | Stack]:
    """Read the sections of the vendor's scan at ``path``; none if it is not a vendor's."""
    reader, files = _recognise(files_in(path) if path.is_dir() else [path])
    return list(reader(files)) if reader else []


def claims(folder: Path, names: Iterable[str]) -> bool:
    """Whether the folder as a whole is one vendor's scan. Each Zeiss file is a scan of its own."""
    try:
        return _recognise([folder / name for name in names])[0] not in (None, zeiss.read)
    except OSError:
        return False


def _recognise(files: list[Path]) -> tuple[Reader | None, list[Path]]:
    """The reader and the metadata files of the first vendor that has any among ``files``."""
    names = [fold_case(file.name) for file in files]
    for reader, pattern, text in _VENDORS.values():
        named = compress(files, map(re.compile(pattern).fullmatch, names))
        if found := [file for file in named if not text or text in fold_case(read_start(file))]:
            return reader, found
    return None, []
