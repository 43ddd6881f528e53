"""Matching flats and darks in the files and folders beside a scan to that scan, by name alone."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ctfix.io.readers.files import FRAME_FILES, fold_case
from ctfix.io.readers.flat_dark import names
from ctfix.io.readers.flat_dark.names import Kind, identifying_words, kind_in_name

_LONGEST_COUNTER = 4  # digits; a longer number is a date or a run number


class Candidates(NamedTuple):
    own: list[Path]  # named after this scan, or after none
    unclaimed: list[Path]  # named after a scan that is not in the folder


@dataclass(frozen=True)
class FolderListing:
    """The subfolders and the files of frames in one folder, sorted by what their names say."""

    flat_dark: dict[Path, str]  # those named like flats or darks, with their lower-case stems
    scans: dict[Path, set[str]]  # the others, with their `identifying_words`

    @classmethod
    def of(cls, folder: Path) -> "FolderListing":
        found = []
        with suppress(OSError), os.scandir(folder) as entries:
            found = [(each.name, each.is_dir()) for each in entries if each.name[0] != "."]
        stems = {
            folder / name: fold_case(name) if is_folder else fold_case(name).rpartition(".")[0]
            for name, is_folder in sorted(found)
            if is_folder or fold_case(name).endswith(FRAME_FILES)
        }
        flat_dark = {path: stem for path, stem in stems.items() if kind_in_name(stem)}
        scans = stems.keys() - flat_dark.keys()
        return cls(flat_dark, {path: identifying_words(stems[path]) for path in scans})

    @cached_property
    def numbered_series(self) -> set[frozenset[str]]:
        """The sets of words that several scans share, so that only numbers tell those apart."""
        counts = Counter(map(_without_numbers, set(map(frozenset, self.scans.values()))))
        return {letters for letters, count in counts.items() if count > 1}


def find_beside(
    source: Path, kind: Kind, list_folder: Callable[[Path], FolderListing] = FolderListing.of
) -> Candidates:
    """Find the flats or the darks that belong to the scan ``source``. The closest names win.

    ``rod_flat.h5`` belongs to ``rod.h5`` and ``rod_2.h5``, and ``flat.h5`` to any scan. A last
    number pairs ``flat_2`` with ``scan_2`` where there are several scans, and otherwise only counts
    the flats. Other numbers, as in ``flat_80kV``, must be in the scan's name too.
    """
    source = Path(os.path.abspath(source))  # noqa: PTH100 (resolve would follow links)
    listing = list_folder(source.parent)
    stems = {path: stem for path, stem in listing.flat_dark.items() if kind_in_name(stem) == kind}
    stems.pop(source, None)
    if not stems or names.find_views_folder(source.parent) not in (None, source):  # as beside proj/
        return Candidates([], list(stems))
    words = path_words(source)
    dates = {word for word in words if word.isdigit() and len(word) > _LONGEST_COUNTER}
    shares_date = any(dates & identifying_words(stem) for stem in stems.values())
    is_counted = not (shares_date or _without_numbers(words) in listing.numbered_series)
    named = {path: identifying_words(stem, is_counted) for path, stem in stems.items()}
    related = {path: len(each) for path, each in named.items() if each <= words}
    closest = max(related.values(), default=0)
    own = [path for path, shared in related.items() if shared == closest]
    if own:
        return Candidates(own, [])
    others = listing.scans.values()
    return Candidates([], [path for path in named if not any(named[path] <= o for o in others)])


def path_words(source: Path) -> set[str]:
    """The `identifying_words` of a file or a folder."""
    return identifying_words(fold_case(source.name if source.is_dir() else source.stem))


def _without_numbers(words: Iterable[str]) -> frozenset[str]:
    return frozenset(word for word in words if not word.isdigit())
