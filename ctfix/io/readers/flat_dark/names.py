"""Flats and darks among images without metadata, known by the names of files and folders."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ctfix.errors import InputError
from ctfix.io.readers.files import HDF5, PICTURES, RAW, TIFF, files_in, fold_case, folders_in

Kind = Literal["flats", "darks"]

KINDS: tuple[Kind, ...] = ("flats", "darks")
MOST_LOOSE_FILES = 9
MAX_FLAT_DARK_FRAMES = 100  # with more, what is named `ref` or `white` may be a sample
_FLAT = (
    "flat|white|bright|gain|ref|reference|(?:open|empty)[_ -]?beam|blank|flood|background|bkg|bg|"
    "air|ob|ff|io|i0(?![0-9])"
)
_DARK = "dark|offset|dc|df|di"
_WORD = "(?:(?<![a-z])|(?=flat|dark))"  # these two also end words, as in `rodFlat`
_AFTER, _BEFORE = "after|post|end", "before|pre|start"
_ENDING = f"(?:[_ -]?(?:field|image|frame|current))?s?(?:[_ -]?(?:{_BEFORE}|{_AFTER}))?"
_IS_FLAT, _IS_DARK, _IS_AFTER = (
    re.compile(f"{_WORD}(?:{words}){_ENDING}(?![a-z])").search
    for words in (_FLAT, _DARK, f"(?:{_FLAT})?s?(?:{_AFTER})")
)
# Folders side by side may be different samples, so their whole names must say what they hold.
_HOLDS_REFERENCES = re.compile(f"(?:{_FLAT}|{_DARK}){_ENDING}[_ -]?[0-9]*").fullmatch
_VIEWS = "(?:proj(?:ection)?|radio(?:graph)?|tomo|data|raw|sample|scan)s?"
_HOLDS_VIEWS = re.compile(_VIEWS).fullmatch
_ROLE = re.compile(
    f"{_WORD}(?:(?:{_FLAT}|{_DARK}){_ENDING}|{_BEFORE}|{_AFTER}|{_VIEWS}|tiff?s?|images?|"
    "frames?|views?|avg|average|mean|median)(?![a-z])"
)
_HOLDS_SLICES = re.compile("rec(?:on(?:struction)?)?s?").fullmatch


def is_flat_dark_name(name: str) -> bool:
    return bool(_IS_FLAT(name) or _IS_DARK(name))


def kind_in_name(name: str) -> Kind | None:
    """What a file, folder or array of this name, in lower case, holds."""
    return "darks" if _IS_DARK(name) else "flats" if _IS_FLAT(name) else None


def is_from_after(name: str) -> bool:
    """Whether flats of this name were taken after the scan."""
    return bool(_IS_AFTER(name))


def identifying_words(name: str, is_counted: bool = False) -> set[str]:
    """The words and numbers in a name that tell which scan it belongs to.

    If ``is_counted``, a number at its end only counts the files, and is left out.
    """
    rest = _ROLE.sub(" ", name).rstrip("0123456789" * is_counted)
    words = re.findall(r"[^\W\d_]+|[0-9]+", rest)
    return {word.lstrip("0") or "0" for word in words}


def views_below(folder: Path) -> Path | None:
    """The one subfolder of images, in a folder whose own frames are all flats or darks."""
    loose = files_in(folder, (*HDF5, *PICTURES, *RAW))
    if not 0 < len(loose) <= MAX_FLAT_DARK_FRAMES or not all(
        is_flat_dark_name(fold_case(file.stem)) for file in loose
    ):
        return None
    inside = [
        each
        for each in folders_in(folder)
        if not (is_flat_dark_name(fold_case(each.name)) or _HOLDS_SLICES(fold_case(each.name)))
        and len(files_in(each, PICTURES + RAW)) > MOST_LOOSE_FILES
    ]
    if len(inside) > 1:
        raise InputError(
            f"{folder}: holds only flats or darks itself. Name the folder of the views, such as "
            f"{inside[0].name}, or use ctfix batch."
        )
    return inside[0] if inside else None


def views_folder(folder: Path) -> Path | None:
    """``proj`` in a scan that is laid out as ``proj/``, ``flats/`` and ``darks/``."""
    inside = {fold_case(each.name): each for each in folders_in(folder)}
    views = [each for name, each in inside.items() if _HOLDS_VIEWS(name)]
    is_scan = len(views) == 1 and any(map(_HOLDS_REFERENCES, inside))
    if not is_scan or files_in(folder, HDF5) or len(files_in(folder)) > MOST_LOOSE_FILES:
        return None
    return views[0] if files_in(views[0], PICTURES + RAW) else None


def holds_nothing_else(folder: Path) -> bool:
    """Whether no subfolder could be another scan."""
    names = (fold_case(each.name) for each in folders_in(folder))
    return all(_HOLDS_VIEWS(n) or _HOLDS_REFERENCES(n) or _HOLDS_SLICES(n) for n in names)


def find_references(folder: Path, first: Path, others: Sequence[Path]) -> dict[str, list[Path]]:
    """Flats from ``before`` and ``after`` the scan whose first view is ``first``, and ``darks``.

    They are among the folder's ``others``, in a subfolder, or in a folder beside it.
    """
    folder = folder.resolve()
    nearby = folders_in(folder)
    if folder.is_dir() and views_folder(folder.parent) == folder:
        nearby += [
            each for each in folders_in(folder.parent) if _HOLDS_REFERENCES(fold_case(each.name))
        ]
    sample = fold_case(first.stem).rstrip("0123456789")
    names = {file: fold_case(file.stem).removeprefix(sample) for file in others}
    for each in nearby:
        suffixes = (RAW,) if first.suffix.lower() in RAW else (TIFF, (first.suffix.lower(),))
        for file in next(filter(None, (files_in(each, some) for some in suffixes)), []):
            names[file] = "/".join(
                fold_case(n).removeprefix(sample) for n in (each.name, file.stem)
            )
    found: dict[str, list[Path]] = {"before": [], "after": [], "darks": []}
    for file, name in names.items():
        if is_flat_dark_name(name):
            kind = "darks" if _IS_DARK(name) else "after" if _IS_AFTER(name) else "before"
            found[kind].append(file)
    return found
