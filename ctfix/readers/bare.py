"""Images that come without a scanner's metadata: projections, a sinogram or a stack."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import tifffile

from ctfix.data import Finding, Unit, Volume
from ctfix.errors import InputError
from ctfix.profile import Choices, Keys
from ctfix.readers.files import PICTURES, RAW, TIFF, as_ranges, files_in, folded, numbered, reading
from ctfix.readers.images import (
    RawLayout,
    file_frames,
    numbered_views,
    reference_frames,
    series_frames,
)
from ctfix.readers.references import find_references, is_reference
from ctfix.scan import Frames, Scan, Stack, check_size

Holds = Literal["projections", "stack"]

MIN_SERIES = 10
_SINOGRAM = re.compile("(?<![a-z])sino(gram)?s?(?![a-z])")
_LENGTHS_MM = {"mm": 1.0, "cm": 10.0, "um": 1e-3, "micron": 1e-3, "\\u00B5m": 1e-3, "nm": 1e-6}


def read(path: Path, choices: Choices, holds: Holds | None, insist: bool) -> Scan | Stack:
    """A file or a folder of numbered files. ``insist`` overrules what the images look like."""
    files = (files_in(path, PICTURES) or files_in(path, RAW)) if path.is_dir() else [path]
    series = _main_series(path, files, choices.keys.series)
    first = next(iter(series.values()))
    raw = _raw_layout(first, choices.keys) if first.suffix.lower() in RAW else None
    tags = _tags(first)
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
        found = _stack(path, frames, tags)
        doubt = _like_projection(_middle(frames))
    else:
        found = _scan(path, series, sorted(set(files) - set(series.values())), raw, choices)
        doubt = "reconstructed slices" if _like_slice(file_frames(first, raw)) else ""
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


def stack_frames(path: Path, series: dict[int, Path], raw: RawLayout | None = None) -> Frames:
    if len(series) == 1:
        return file_frames(series[min(series)], raw)
    if gaps := [number for number in _numbers(path, series) if number not in series]:
        raise InputError(f"{path}: slice number {as_ranges(gaps)} is missing. Copy it again.")
    return series_frames(list(series.values()), raw)


def _main_series(path: Path, files: list[Path], wanted: str | None) -> dict[int, Path]:
    """The one large family of numbered files, leaving out flats, darks and previews."""
    families = defaultdict(list)
    for file in files:
        parts = re.fullmatch(r"(.*?)[0-9]{1,18}([^0-9]*)", name := folded(file.stem), re.DOTALL)
        families[parts.groups() if parts else (name, "")].append(file)
    names = sorted(families, key=lambda name: -len(families[name]))
    if wanted and path.is_dir():
        fitting = [name for name in names if "#".join(name) == folded(wanted)]
    else:
        plain = [name for name in names if not is_reference(name[0])]
        # Unless nothing else could be a scan: the sample may be a flat bar of white oak.
        if plain and len(families[plain[0]]) >= min(MIN_SERIES, len(families[names[0]])):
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
    return numbered(family := families[fitting[0]], *fitting[0]) or {0: family[0]}


def _numbers(path: Path, series: dict[int, Path]) -> range:
    """From the first number to the last; a series may count in twos or tens."""
    numbers = list(series)
    span = range(numbers[0], numbers[-1] + 1, int(np.gcd.reduce(np.diff(numbers))))
    if len(span) > 4 * len(series):
        raise InputError(f"{path}: the numbers in the file names do not count the images in order.")
    return span


def _raw_layout(path: Path, keys: Keys) -> RawLayout:
    if not (keys.raw_type and keys.rows and keys.columns):
        raise InputError(
            f"{path}: raw frames have no header. Describe them in a profile, or add: "
            "--set raw_type=uint16 --set rows=N --set columns=N"
        )
    check_size(path, 1, keys.rows, keys.columns)
    dtype = np.dtype(keys.raw_type).newbyteorder(keys.raw_byte_order)
    return RawLayout(dtype, keys.rows, keys.columns, keys.raw_header_bytes)


def _scan(
    path: Path, series: dict[int, Path], others: list[Path], raw: RawLayout | None, choices: Choices
) -> Scan:
    first, kind = next(iter(series.values())), "raw" if raw else "TIFF"
    if len(series) == 1:
        pages = file_frames(first, raw)
        views: dict[str, Any] = {"frames": pages if len(pages) > 1 else _from_sinograms(pages)}
    elif _SINOGRAM.search(folded(first.stem)) or folded(path.name) == "sinograms":
        views = {"frames": _from_sinograms(stack_frames(path, series, raw))}
    else:
        numbers = _numbers(path, series)
        views = numbered_views(series, numbers, raw=raw)
        # Files missing from the end would otherwise spread the rest over the whole arc.
        keys = choices.keys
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
    if others and not (before or after):
        note = f"No flats were found. If {others[0].name} is one, put the word flat in its name."
        findings.append(Finding("info", note))
    return Scan(
        path=path,
        format=f"{kind} projections",
        flats={view: frames for view, frames in flats.items() if frames},
        darks=darks,
        findings=tuple(findings),
        **views,
    )


def _from_sinograms(images: Frames) -> Frames:
    """Each image is one row of the detector, and each of its rows a view."""
    rows, count, columns = images.shape

    def read(views: np.ndarray, chosen: slice) -> np.ndarray:
        span = slice(views.min(), views.max() + 1)
        lines = (images.read(np.array([row]), span)[0] for row in range(rows)[chosen])
        return np.stack([each[views - span.start] for each in lines], axis=1)

    return Frames((count, rows, columns), read, grain=count, is_slow=True)


def _tags(path: Path) -> dict[str, Any]:
    """Voxel size and unit, where ctfix or ImageJ wrote them. Other writers' dots per inch lie."""
    if path.suffix.lower() not in TIFF:
        return {}
    with reading(path), tifffile.TiffFile(path) as tiff:
        page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
        if page.software.startswith("ctfix"):
            return {"unit": "unknown", **json.loads(page.description)}
        per_column, per_row = page.resolution
        if unit_mm := _LENGTHS_MM.get(imagej.get("unit", "")):
            step = abs(imagej.get("spacing") or 1 / per_row)
            return {"spacing_mm": [unit_mm * size for size in (step, 1 / per_row, 1 / per_column)]}
    return {}


def _stack(path: Path, stored: Frames, tags: dict[str, Any]) -> Stack:
    frames = stored
    if "slope" in tags:
        slope, intercept = np.float32(tags["slope"]), np.float32(tags["intercept"])
        frames = replace(stored, read=lambda *part: stored.read(*part) * slope + intercept)
    spacing = tuple(tags["spacing_mm"]) if tags.get("spacing_mm") else None
    unit: Unit = tags["unit"] if tags.get("unit") in get_args(Unit) else "unknown"
    return Stack(path=path, format="image stack", volume=Volume(frames, spacing, unit))


def _middle(frames: Frames) -> np.ndarray:
    return np.nan_to_num(frames[len(frames) // 2 : len(frames) // 2 + 1][0])


def _like_slice(frames: Frames) -> bool:
    """Square, blank outside the inscribed circle, and filled right up to it inside."""
    _, rows, columns = frames.shape
    if rows != columns or rows < 32:
        return False
    image, offset = _middle(frames), np.linspace(-1, 1, rows)
    radius = np.hypot(offset[:, None], offset)
    outside, rim = image[radius > 1.05], image[(radius > 0.85) & (radius < 0.95)]
    return bool(np.ptp(outside) == 0 and np.mean(rim != outside[0]) > 0.9)


def _like_projection(image: np.ndarray) -> str:
    """In a slice air is dark; in counts it is the brightest thing. A sinogram's rows sum alike."""
    rows, columns = image.shape
    if min(rows, columns) < 16:
        return ""
    edge = max(2, columns // 50)
    sides = min(np.median(image[:, :edge]), np.median(image[:, -edge:]))
    dark, bright = np.percentile(image, [2, 99])
    if dark >= 0 and sides > 0.8 * bright and dark < 0.8 * sides:
        return "radiographs, with bright air"
    totals = image.sum(axis=1, dtype=np.float64) - sides * columns
    sways = np.ptp(image, axis=0).max() > 0.2 * (bright - dark)
    if rows != columns and sways and np.ptp(totals) < 0.1 * totals.min():
        return "a sinogram"
    return ""
