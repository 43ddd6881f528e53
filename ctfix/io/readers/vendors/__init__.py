"""Scanner makers' folders, each known by the name of its metadata file."""

import re
from collections.abc import Iterable
from importlib import import_module
from itertools import compress
from pathlib import Path

from ctfix.io.readers.files import files_in, fold_case
from ctfix.scan import Scan, Stack
from ctfix.settings.text_files import read_start

# Module, the metadata file's name, and text near its start if that name is a common one.
# Each module has `read(files)`, given the folder's metadata files or the one that was named.
_VENDORS = {
    "Nikon": ("nikon", r".*\.xtek(helix)?ct", ""),
    "Waygate": ("waygate", r".*\.pca", ""),
    "TESCAN": ("tescan", r"(data|acquisition) settings xre.*\.txt", ""),
    "RX Solutions": ("rx", r"unireconstruction\.xml", ""),
    "YXLON": ("yxlon", r"scanparameter\.xml", ""),
    "Bruker": ("bruker", r".*\.log", "camera pixel size"),
    "Diondo": ("diondo", r".*\.xml", "<geometrie"),
    "Zeiss": ("zeiss", r".*\.txrm", ""),
}
NAMES = tuple(_VENDORS)


def read(path: Path) -> tuple[Scan | Stack, ...]:
    """The parts of the vendor's scan at ``path``; none if it is not a vendor's."""
    module, files = _recognise(files_in(path) if path.is_dir() else [path])
    return import_module(f"{__name__}.{module}").read(files) if files else ()


def claims(folder: Path, names: Iterable[str]) -> bool:
    """Whether the folder as a whole is one scan. Each Zeiss file is a scan of its own."""
    try:
        return _recognise([folder / name for name in names])[0] not in ("", "zeiss")
    except OSError:
        return False


def _recognise(files: list[Path]) -> tuple[str, list[Path]]:
    names = [fold_case(file.name) for file in files]
    for module, pattern, text in _VENDORS.values():
        named = compress(files, map(re.compile(pattern).fullmatch, names))
        if found := [file for file in named if not text or text in fold_case(read_start(file))]:
            return module, found
    return "", []
