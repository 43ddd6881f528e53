"""Flats and darks in files or folders beside a scan that has none of its own."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ctfix.readers.files import HDF5, PICTURES, RAW, files_in, folded
from ctfix.readers.references import Kind, kind_of, name_words, views_folder

_SUFFIXES = (*HDF5, *PICTURES, *RAW)


@dataclass(frozen=True)
class Siblings:
    """Files and folders of one kind of reference, known by their names alone."""

    own: list[Path]  # named after this scan, or after none
    unclaimed: list[Path]  # named after something that is not here


def siblings_of(source: Path, kind: Kind) -> Siblings:
    """``rod_flat.h5`` belongs to ``rod.h5`` and to ``rod_2.h5``, and ``flat.h5`` to any scan.

    The closest names win. Numbers pair ``flat_2`` with ``scan_2`` where there are several scans,
    and otherwise only count the flats.
    """
    source = Path(os.path.normpath(source.absolute()))
    stems = _stems(source.parent)
    stems.pop(source, None)
    named = {path: name_words(stem) for path, stem in stems.items() if kind_of(stem) == kind}
    if not named:
        return Siblings([], [])
    words = name_words(folded(source.name if source.is_dir() else source.stem))
    others = [name_words(stem) for stem in stems.values() if not kind_of(stem)]
    is_numbered = any(_letters(each) == _letters(words) for each in others if each != words)
    if not is_numbered:
        named = {path: _letters(each) | each & words for path, each in named.items()}
        if len({frozenset(_letters(each)) for each in named.values()}) < len(named):
            named = {path: _letters(each) for path, each in named.items()}
    if views_folder(source.parent) not in (None, source):  # they are that folder's
        return Siblings([], list(named))
    related = {path: len(each) for path, each in named.items() if each <= words}
    own = [path for path, shared in related.items() if shared == max(related.values())]
    unclaimed = [
        path
        for path, each in named.items()
        if path not in related and not any(each <= other for other in others)
    ]
    return Siblings(own, unclaimed)


def images_in(path: Path) -> list[Path]:
    """The file itself, or a folder's images."""
    return (files_in(path, PICTURES) or files_in(path, RAW)) if path.is_dir() else [path]


def _stems(folder: Path) -> dict[Path, str]:
    """Each folder and each file of frames, with its name in lower case and without a suffix."""
    try:
        with os.scandir(folder) as entries:
            found = [(entry.name, entry.is_dir()) for entry in entries if entry.name[0] != "."]
    except OSError:
        return {}
    return {
        folder / name: folded(name) if is_folder else folded(name).rpartition(".")[0]
        for name, is_folder in sorted(found)
        if is_folder or folded(name).endswith(_SUFFIXES)
    }


def _letters(words: set[str]) -> set[str]:
    return {word for word in words if not re.fullmatch("[0-9]+", word)}
