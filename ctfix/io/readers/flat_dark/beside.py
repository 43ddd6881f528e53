"""Flats and darks in files or folders beside a scan that has none of its own."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ctfix.io.readers.files import HDF5, PICTURES, RAW, files_in, fold_case
from ctfix.io.readers.flat_dark.names import Kind, identifying_words, kind_in_name, views_folder

_SUFFIXES = (*HDF5, *PICTURES, *RAW)
_LONGEST_COUNTER = 4  # digits; a longer number is a date or a run's


@dataclass(frozen=True)
class Siblings:
    """Files and folders of one kind of reference, known by their names alone."""

    own: list[Path]  # named after this scan, or after none
    unclaimed: list[Path]  # named after something that is not here


@dataclass(frozen=True)
class FolderListing:
    """The names of the folders, and of the files of frames, in one folder."""

    references: dict[Path, str]  # those named like flats or darks, in lower case without a suffix
    scans: dict[Path, set[str]]  # the others, as `identifying_words`

    @classmethod
    def of(cls, folder: Path) -> "FolderListing":
        try:
            with os.scandir(folder) as entries:
                found = [(each.name, each.is_dir()) for each in entries if each.name[0] != "."]
        except OSError:
            found = []
        stems = {
            folder / name: fold_case(name) if is_folder else fold_case(name).rpartition(".")[0]
            for name, is_folder in sorted(found)
            if is_folder or fold_case(name).endswith(_SUFFIXES)
        }
        references = {path: stem for path, stem in stems.items() if kind_in_name(stem)}
        scans = {
            path: identifying_words(stem) for path, stem in stems.items() if path not in references
        }
        return cls(references, scans)

    @cached_property
    def numbered(self) -> set[frozenset[str]]:
        """The words that several scans share, which only numbers tell apart."""
        counts = Counter(map(_letters, set(map(frozenset, self.scans.values()))))
        return {letters for letters, count in counts.items() if count > 1}


def find_beside(
    source: Path, kind: Kind, list_folder: Callable[[Path], FolderListing] = FolderListing.of
) -> Siblings:
    """``rod_flat.h5`` belongs to ``rod.h5`` and to ``rod_2.h5``, and ``flat.h5`` to any scan.

    The closest names win. A last number pairs ``flat_2`` with ``scan_2`` where there are several
    scans, and otherwise only counts the flats. Others, as in ``flat_80kV``, must be the scan's.
    """
    source = Path(os.path.normpath(source.absolute()))
    shelf = list_folder(source.parent)
    stems = {
        path: stem
        for path, stem in shelf.references.items()
        if path != source and kind_in_name(stem) == kind
    }
    if not stems or views_folder(source.parent) not in (None, source):  # they are that folder's
        return Siblings([], list(stems))
    words = path_words(source)
    dates = {word for word in words if word.isdigit() and len(word) > _LONGEST_COUNTER}
    is_paired = _letters(words) in shelf.numbered or any(
        dates & identifying_words(stem) for stem in stems.values()
    )
    named = {
        path: identifying_words(stem, is_counted=not is_paired) for path, stem in stems.items()
    }
    related = {path: len(each) for path, each in named.items() if each <= words}
    closest = max(related.values(), default=0)
    own = [path for path, shared in related.items() if shared == closest]
    unclaimed = [
        path
        for path, each in named.items()
        if not own and not any(each <= other for other in shelf.scans.values())
    ]
    return Siblings(own, unclaimed)


def path_words(source: Path) -> set[str]:
    """The `identifying_words` of a file or a folder."""
    return identifying_words(fold_case(source.name if source.is_dir() else source.stem))


def images_in(path: Path) -> list[Path]:
    """The file itself, or a folder's images."""
    return (files_in(path, PICTURES) or files_in(path, RAW)) if path.is_dir() else [path]


def _letters(words: Iterable[str]) -> frozenset[str]:
    return frozenset(word for word in words if not word.isdigit())
