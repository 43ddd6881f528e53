"""Recognising flat fields and dark fields by the names of files, folders and arrays."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ctfix.errors import InputError
from ctfix.io.readers import files
from ctfix.io.readers.files import files_in, fold_case, folded_stem, folders_in

Kind = Literal["flats", "darks"]

KINDS: tuple[Kind, ...] = ("flats", "darks")
MAX_LOOSE_FILES = 9  # so few files are previews or logs, and not a series of views
MAX_FLAT_DARK_FRAMES = 100  # with more, what is named `ref` or `white` may be a sample
_FLAT = (
    "flat|white|bright|gain|ref|reference|(?:open|empty)[_ -]?beam|blank|flood|background|bkg|bg|"
    "air|ob|ff|io|i0(?![0-9])"
)
_DARK = "dark|offset|dc|df|di"
_WORD_START = "(?:(?<![a-z])|(?=flat|dark))"  # flat and dark also end words, as in `rodFlat`
_AFTER, _BEFORE = "after|post|end", "before|pre|start"
_ENDING = f"(?:[_ -]?(?:field|image|frame|current))?s?(?:[_ -]?(?:{_BEFORE}|{_AFTER}))?"
_IS_FLAT, _IS_DARK, _IS_AFTER = (
    re.compile(f"{_WORD_START}(?:{words}){_ENDING}(?![a-z])").search
    for words in (_FLAT, _DARK, f"(?:{_FLAT})?s?(?:{_AFTER})")
)
# Folders side by side may be different samples, so their whole names must say what they hold.
_FLAT_DARK_FOLDER = re.compile(f"(?:{_FLAT}|{_DARK}){_ENDING}[_ -]?[0-9]*").fullmatch
_VIEWS = "(?:proj(?:ection)?|radio(?:graph)?|tomo|data|raw|sample|scan)s?"
_VIEWS_FOLDER = re.compile(_VIEWS).fullmatch
_ROLE_WORD = re.compile(
    f"{_WORD_START}(?:(?:{_FLAT}|{_DARK}){_ENDING}|{_BEFORE}|{_AFTER}|{_VIEWS}|tiff?s?|images?|"
    "frames?|views?|avg|average|mean|median)(?![a-z])"
)
_SLICES_FOLDER = re.compile("rec(?:on(?:struction)?)?s?").fullmatch


def kind_in_name(name: str) -> Kind | None:
    """Whether a name, given in lower case, says flats or darks; None if it says neither."""
    return "darks" if _IS_DARK(name) else "flats" if _IS_FLAT(name) else None


def flat_position(name: str, views: int) -> int:
    """The view at which flats of this name were taken: the last if it says after, else 0."""
    return views - 1 if _IS_AFTER(name) else 0


def identifying_words(name: str, is_counted: bool = False) -> set[str]:
    """The words and numbers in a name that identify a scan: all but "flat", "proj" and their like.

    If ``is_counted``, a number at the end only counts the files, and is left out too.
    """
    rest = _ROLE_WORD.sub(" ", name).rstrip("0123456789" * is_counted)
    words = re.findall(r"[^\W\d_]+|[0-9]+", rest)
    return {word.lstrip("0") or "0" for word in words}


def find_views_below(folder: Path) -> Path | None:
    """The one subfolder of images, in a folder whose own frames are all flats or darks."""
    loose = [folded_stem(file) for file in files_in(folder, files.FRAME_FILES)]
    if not 0 < len(loose) <= MAX_FLAT_DARK_FRAMES or not all(map(kind_in_name, loose)):
        return None
    inside = [
        each
        for each in folders_in(folder)
        if not (kind_in_name(name := fold_case(each.name)) or _SLICES_FOLDER(name))
        and len(files_in(each, files.IMAGES)) > MAX_LOOSE_FILES
    ]
    if len(inside) > 1:
        raise InputError(
            f"{folder}: holds only flats or darks itself. Name the folder of the views, such as "
            f"{inside[0].name}, or use ctfix batch."
        )
    return inside[0] if inside else None


def find_views_folder(folder: Path) -> Path | None:
    """Find ``proj`` in a scan that is laid out as ``proj/``, ``flats/`` and ``darks/``."""
    inside = {fold_case(each.name): each for each in folders_in(folder)}
    views = [each for name, each in inside.items() if _VIEWS_FOLDER(name)]
    is_scan = len(views) == 1 and any(map(_FLAT_DARK_FOLDER, inside))
    if not is_scan or files_in(folder, files.HDF5) or len(files_in(folder)) > MAX_LOOSE_FILES:
        return None
    return views[0] if files_in(views[0], files.IMAGES) else None


def holds_one_scan(folder: Path) -> bool:
    """Whether every subfolder is named for views, flats, darks or slices, and none for a sample."""
    names = (fold_case(each.name) for each in folders_in(folder))
    return all(_VIEWS_FOLDER(n) or _FLAT_DARK_FOLDER(n) or _SLICES_FOLDER(n) for n in names)


def name_other_images(folder: Path, first: Path, others: Sequence[Path]) -> dict[Path, str]:
    """The images that may be a series' flats or darks, each with the name to judge it by.

    They are the folder's ``others``, and those in subfolders or in flat and dark folders beside it.
    The sample's name, taken from the ``first`` view, is removed: it may be a "flat bar".
    """
    folder = folder.resolve()
    nearby = folders_in(folder)
    if folder.is_dir() and find_views_folder(folder.parent) == folder:
        nearby += [f for f in folders_in(folder.parent) if _FLAT_DARK_FOLDER(fold_case(f.name))]
    sample, suffix = folded_stem(first).rstrip("0123456789"), first.suffix.lower()
    usual = files.RAW if suffix in files.RAW else files.TIFF
    names = {file: folded_stem(file).removeprefix(sample) for file in others}
    for each in nearby:
        prefix = fold_case(each.name).removeprefix(sample)
        for file in files_in(each, usual) or files_in(each, (suffix,)):
            names[file] = f"{prefix}/{folded_stem(file).removeprefix(sample)}"
    return names
