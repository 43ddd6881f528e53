"""Images that come without a scanner's metadata: projections, a sinogram or a stack."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.files import HDF5, PICTURES, RAW, TIFF, files_in, fold_case, numbered
from ctfix.io.readers.flat_dark.beside import find_beside
from ctfix.io.readers.flat_dark.names import find_references, is_flat_dark_name, kind_in_name
from ctfix.io.readers.images import tiff
from ctfix.io.readers.images.appearance import like_projection, like_slice
from ctfix.io.readers.images.frames import (
    file_frames,
    numbered_views,
    numbering,
    reference_frames,
    stack_frames,
)
from ctfix.io.readers.images.image_stack import read_stack
from ctfix.io.readers.images.raw import RawLayout, raw_layout
from ctfix.scan import Frames, Scan, Stack
from ctfix.settings.profile import Keys, UserSettings

Holds = Literal["projections", "stack"]

MIN_SERIES = 10
_NUMBERED = re.compile(r"(.*?)[0-9]{1,18}([^0-9]*)", re.DOTALL)
_VALUE = re.compile(r"[-+]?[0-9]{1,18}(?:[.,p][0-9]+)?")
_SINOGRAM = re.compile("(?<![a-z])sino(gram)?s?(?![a-z])")


def read(path: Path, choices: UserSettings, holds: Holds | None, insist: bool) -> Scan | Stack:
    """A file or a folder of numbered files. ``insist`` overrules what the images look like."""
    files = (files_in(path, PICTURES) or files_in(path, RAW)) if path.is_dir() else [path]
    series = _main_series(path, files, choices.keys.series)
    first = next(iter(series.values()))
    raw = raw_layout(first, choices.keys) if first.suffix.lower() in RAW else None
    tags = tiff.tags(first) if first.suffix.lower() in TIFF else {}
    if "unit" in tags and not insist:
        holds = "stack"
    if holds is None:
        raise InputError(
            f"{path}: nothing says whether these images are projections or slices. "
            "Add --input projections or --input stack."
        )
    found: Scan | Stack
    if holds == "stack":
        frames = stack_frames(path, series, raw)
        found = read_stack(path, frames, tags)
        doubt = like_projection(frames)
    else:
        images, others = file_frames(first, raw), sorted(set(files) - set(series.values()))
        found = _scan(path, series, images, others, raw, choices.keys)
        doubt = like_slice(images)
    if not doubt:
        return found
    if insist:
        note = Finding("warn", f"The images were read as {holds}, but look like {doubt}.")
        return replace(found, findings=(*found.findings, note))
    other = "stack" if holds == "projections" else "projections"
    raise InputError(
        f"{path}: was to be read as {holds}, but the images look like {doubt}.\n"
        f"Add --input {other}, or --input {holds} if you are sure."
    )


def _main_series(path: Path, files: list[Path], wanted: str | None) -> dict[int, Path]:
    """The one large family of numbered files, leaving out flats, darks and previews."""
    families = _families(files)
    names = sorted(families, key=lambda name: -len(families[name]))
    if wanted and path.is_dir():
        fitting = [name for name in names if "#".join(name) == fold_case(wanted)]
    else:
        plain = [name for name in names if not is_flat_dark_name(name[0])]
        # Unless nothing else could be a scan: the sample may be a flat bar of white oak.
        if plain and _count_images(families[plain[0]]) >= min(MIN_SERIES, len(families[names[0]])):
            names = plain
        fitting = [name for name in names if 4 * len(families[name]) > len(families[names[0]])]
        if len(families[names[0]]) > 1:
            fitting = [name for name in fitting if len(families[name]) > 1]
    if len(fitting) != 1:
        listed = ", ".join(f"{'#'.join(name)} ({len(families[name])} files)" for name in names[:6])
        raise InputError(
            f"{path}: holds these series of images: {listed}.\n"
            f"Choose one, as in --set 'series={'#'.join(names[0])}'."
        )
    family = families[fitting[0]]
    if "#" in "".join(fitting[0]) and (counted := _by_counter(family)):
        return counted
    return numbered(family, *fitting[0]) or {0: family[0]}


def _count_images(family: list[Path]) -> int:
    """One multi-page TIFF may hold all the views, beside a file for each flat."""
    is_one_tiff = len(family) == 1 and family[0].suffix.lower() in TIFF
    return len(file_frames(family[0])) if is_one_tiff else len(family)


def _families(files: list[Path]) -> dict[tuple[str, ...], list[Path]]:
    """Files by the text before and after their number.

    Names such as ``rod_111.25_001`` hold a second number that changes from file to file, usually
    the angle. They are one family too, named ``rod_#_`` and nothing.
    """
    patterns = defaultdict(list)
    for file in files:
        patterns[tuple(_VALUE.split(fold_case(file.stem)))].append(file)
    families: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for texts, members in patterns.items():
        plain = defaultdict(list)
        for file in members:
            parts = _NUMBERED.fullmatch(name := fold_case(file.stem))
            plain[parts.groups() if parts else (name, "")].append(file)
        if len(texts) > 2 and len(plain) >= MIN_SERIES and _by_counter(members):
            families["#".join(texts[:-1]), texts[-1]] = members
        else:
            for key, some in plain.items():
                families[key] += some
    return families


def _by_counter(files: list[Path]) -> dict[int, Path]:
    """By that number in their names which counts them most closely; empty if none counts them."""
    fields = zip(*(_VALUE.findall(fold_case(file.stem)) for file in files), strict=False)
    counters = [
        [int(value) for value in values]
        for values in ([value.lstrip("-+") for value in field] for field in fields)
        if all(map(str.isdigit, values)) and len(set(map(int, values))) == len(files)
    ]
    if not counters:
        return {}
    counter = min(reversed(counters), key=lambda numbers: max(numbers) - min(numbers))
    return dict(sorted(zip(counter, files, strict=True)))


def _scan(
    path: Path,
    series: dict[int, Path],
    pages: Frames,
    others: list[Path],
    raw: RawLayout | None,
    keys: Keys,
) -> Scan:
    """``pages`` are those of the first file."""
    first, kind = next(iter(series.values())), "raw" if raw else "TIFF"
    if len(series) == 1:
        views: dict[str, Any] = {"frames": pages if len(pages) > 1 else _from_sinograms(pages)}
    elif _SINOGRAM.search(fold_case(first.stem)) or fold_case(path.name) == "sinograms":
        views = {"frames": _from_sinograms(stack_frames(path, series, raw))}
    else:
        numbers = numbering(path, series)
        views = numbered_views(series, numbers, raw=raw)
        # Files missing from the end would otherwise spread the rest over the whole arc.
        if (
            keys.views
            and keys.views > len(numbers)
            and keys.columns in (None, views["frames"].shape[2])
        ):
            numbers = range(numbers.start, numbers.start + numbers.step * keys.views, numbers.step)
            views = numbered_views(series, numbers, raw=raw)
    found = find_references(path, first, others)
    before, after, darks = (reference_frames(files, raw) for files in found.values())
    flats = {0: before, len(views["frames"]) - 1: after}
    findings = []
    if others and not (before or after or keys.flats or find_beside(path, "flats").own):
        note = f"No flats were found. If {others[0].name} is one, put the word flat in its name."
        findings.append(Finding("info", note))
    return Scan(
        path=path,
        format=f"{kind} projections",
        flats={view: frames for view, frames in flats.items() if frames},
        darks=darks,
        findings=tuple(findings),
        unused_references={
            held: file.name
            for file in files_in(path, HDF5)
            if (held := kind_in_name(fold_case(file.stem)))
        },
        **views,
    )


def _from_sinograms(images: Frames) -> Frames:
    """Each image is one row of the detector, and each of its rows a view."""
    rows, count, columns = images.shape

    def read(views: np.ndarray, chosen: slice) -> np.ndarray:
        span = slice(views.min(), views.max() + 1)
        wanted = views - span.start
        lines = [images.read(np.array([row]), span)[0, wanted] for row in range(rows)[chosen]]
        return np.stack(lines, axis=1)

    return Frames(
        (count, rows, columns),
        read,
        chunk_frames=count,
        reads_whole_frames=True,
        files=images.files,
    )
