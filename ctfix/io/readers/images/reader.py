"""Images that come without a scanner's metadata: projections, a sinogram or a stack."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from ctfix.data import Unit, Volume
from ctfix.errors import InputError
from ctfix.io.readers.files import TIFF, fold_case, folded_stem, images_in, numbered_files
from ctfix.io.readers.flat_dark.attach import attach_among_images
from ctfix.io.readers.flat_dark.names import kind_in_name
from ctfix.io.readers.images import frames
from ctfix.io.readers.images.raw import RawLayout, raw_layout
from ctfix.io.readers.units import is_hounsfield
from ctfix.scan import Frames, Scan, Stack
from ctfix.settings.profile import Keys

ImageKind = Literal["projections", "stack"]

MIN_SERIES = 10  # files; fewer may be flats or previews
_SAMPLED_ROWS = 256  # enough to tell a slice from a projection
_NUMBERED = re.compile(r"(.*?)[0-9]{1,18}([^0-9]*)", re.DOTALL)
_VALUE = re.compile(r"[-+]?[0-9]{1,18}(?:[.,p][0-9]+)?")
_SINOGRAM = re.compile("(?<![a-z])sino(gram)?s?(?![a-z])")


def read_images(path: Path, keys: Keys, kind: ImageKind | None, insist: bool) -> Scan | Stack:
    """Read a file or a folder of numbered files; `ctfix.io.readers.open_input` has the options."""
    from ctfix.io.readers.images.tiff_metadata import read_calibration

    files = images_in(path)
    series = _find_main_series(path, files, keys.series)
    first = next(iter(series.values()))
    raw = raw_layout(first, keys)
    tags = read_calibration(first) if first.suffix.lower() in TIFF else {}
    if "unit" in tags and not insist:  # written by ctfix
        kind = "stack"
    if kind is None:
        raise InputError(
            f"{path}: nothing says whether these images are projections or slices. "
            "Add --input projections or --input stack."
        )
    found: Scan | Stack
    if kind == "stack":
        images = frames.stack_frames(path, series, raw)
        found, doubt = _as_stack(path, images, tags), _describe_if_projection(images)
    else:
        images = frames.frames_in_files([first], raw)
        scan = _as_scan(path, series, images, raw, keys)
        others = sorted(set(files) - set(series.values()))
        found = attach_among_images(scan, first, others, raw, keys)
        doubt = _describe_if_slice(images)
    if not doubt:
        return found
    if insist:
        return found.with_finding("warn", f"The images were read as {kind}, but look like {doubt}.")
    other = "stack" if kind == "projections" else "projections"
    raise InputError(
        f"{path}: was to be read as {kind}, but the images look like {doubt}.\n"
        f"Add --input {other}, or --input {kind} if you are sure."
    )


def _find_main_series(path: Path, files: list[Path], wanted: str | None) -> dict[int, Path]:
    """The largest family of numbered files, by number; not flats, darks or previews."""
    families = _group_by_name(files)
    names = sorted(families, key=lambda name: -len(families[name]))
    if wanted and path.is_dir():
        fitting = [name for name in names if "#".join(name) == fold_case(wanted)]
    else:
        plain = [name for name in names if not kind_in_name(name[0])]
        largest = families[plain[0]] if plain else []
        is_one_tiff = len(largest) == 1 and largest[0].suffix.lower() in TIFF  # maybe multi-page
        images = len(frames.frames_in_files(largest) if is_one_tiff else largest)
        # Skip names like flats, unless nothing else could be a scan: a sample may be a "flat bar".
        if images >= min(MIN_SERIES, len(families[names[0]])):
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
    if "#" in "".join(fitting[0]) and (counted := _order_by_counter(family)):
        return counted
    return numbered_files(family, *fitting[0]) or {0: family[0]}


def _group_by_name(files: list[Path]) -> dict[tuple[str, ...], list[Path]]:
    """Group files into families by the text before and after their number.

    Names such as ``rod_111.25_001`` hold a second number that changes from file to file, usually
    the angle. They are one family too, whose key is ``("rod_#_", "")``.
    """
    patterns = defaultdict(list)
    for file in files:
        patterns[tuple(_VALUE.split(folded_stem(file)))].append(file)
    families: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for texts, members in patterns.items():
        plain = defaultdict(list)
        for file in members:
            parts = _NUMBERED.fullmatch(name := folded_stem(file))
            plain[parts.groups() if parts else (name, "")].append(file)
        if len(texts) > 2 and len(plain) >= MIN_SERIES and _order_by_counter(members):
            families["#".join(texts[:-1]), texts[-1]] = members
        else:
            for key, some in plain.items():
                families[key] += some
    return families


def _order_by_counter(files: list[Path]) -> dict[int, Path]:
    """Number files by the integer in their names with the fewest gaps; empty if none is unique."""
    fields = zip(*(_VALUE.findall(folded_stem(file)) for file in files), strict=False)
    counters = [
        [int(value) for value in values]
        for values in ([value.lstrip("-+") for value in field] for field in fields)
        if all(map(str.isdigit, values)) and len(set(map(int, values))) == len(files)
    ]
    if not counters:
        return {}
    counter = min(reversed(counters), key=lambda numbers: max(numbers) - min(numbers))
    return dict(sorted(zip(counter, files, strict=True)))


def _as_scan(
    path: Path, series: dict[int, Path], pages: Frames, raw: RawLayout | None, keys: Keys
) -> Scan:
    """Read the series as projections or as sinograms. ``pages`` are those of its first file."""
    views: dict[str, Any]
    if len(series) == 1:
        views = {"frames": pages if len(pages) > 1 else Frames.from_sinograms(pages)}
    elif _SINOGRAM.search(folded_stem(series[min(series)])) or fold_case(path.name) == "sinograms":
        views = {"frames": Frames.from_sinograms(frames.stack_frames(path, series, raw))}
    else:
        numbers = frames.number_range(path, series)
        # Files missing from the end would otherwise spread the rest over the whole arc.
        if keys.views and keys.views > len(numbers) and keys.columns in (None, pages.shape[2]):
            numbers = range(numbers.start, numbers.start + numbers.step * keys.views, numbers.step)
        views = frames.numbered_views(series, numbers, raw=raw)
    return Scan(path=path, format=f"{'raw' if raw else 'TIFF'} projections", **views)


def _as_stack(path: Path, stored: Frames, tags: dict[str, Any]) -> Stack:
    """Read the images as slices, with the voxel size, value scale and unit that ``tags`` state."""
    slices = stored
    if "slope" in tags:
        slope, intercept = np.float32(tags["slope"]), np.float32(tags["intercept"])
        slices = replace(stored, read=lambda *index: stored.read(*index) * slope + intercept)
    spacing = tuple(tags["spacing_mm"]) if tags.get("spacing_mm") else None
    unit: Unit = tags["unit"] if tags.get("unit") in get_args(Unit) else "unknown"
    if is_hounsfield(tags.get("value_unit", "")):
        unit = "HU"
    stack = Stack(path=path, format="image stack", volume=Volume.of(slices, spacing, unit))
    if tags.get("lacks_slice_spacing") and len(slices) > 1:
        return stack.with_finding("info", "The images state a pixel size, but no slice spacing.")
    return stack


def _describe_if_slice(frames: Frames) -> str:
    """Words for the user if the images are square and filled only within their circle; else ""."""
    _, rows, columns = frames.shape
    if rows != columns or rows < 32:
        return ""
    step = max(1, rows // _SAMPLED_ROWS)
    image, offset = _middle_frame(frames)[::step, ::step], np.linspace(-1, 1, rows)[::step]
    radius = np.hypot(offset[:, None], offset)
    outside, rim = image[radius > 1.05], image[(radius > 0.85) & (radius < 0.95)]
    is_disc = np.ptp(outside) == 0 and np.mean(rim != outside[0]) > 0.9
    return "reconstructed slices" if is_disc else ""


def _describe_if_projection(frames: Frames) -> str:
    """Words for the user if the images have bright air, or rows of equal sums; else ""."""
    _, rows, columns = frames.shape
    if min(rows, columns) < 16 or _describe_if_slice(frames):  # its padding may be bright
        return ""
    image = _middle_frame(frames)[:: max(1, rows // _SAMPLED_ROWS)]
    edge = max(2, columns // 50)
    sides = min(np.median(image[:, :edge]), np.median(image[:, -edge:]))
    dark, bright = np.percentile(image, [2, 99])
    if dark >= 0 and sides > 0.8 * bright and dark < 0.8 * sides:
        return "radiographs, with bright air"
    totals = image.sum(axis=1, dtype=np.float64) - sides * columns
    varies_by_view = np.ptp(image, axis=0).max() > 0.2 * (bright - dark)
    if rows != columns and varies_by_view and np.ptp(totals) < 0.1 * totals.min():
        return "a sinogram"
    return ""


def _middle_frame(frames: Frames) -> np.ndarray:
    return np.nan_to_num(frames[len(frames) // 2 : len(frames) // 2 + 1][0])
