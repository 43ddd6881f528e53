"""Image files as `Frames`: TIFF, PNG, BMP and headerless raw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import TIFF, absences, as_ranges, reading
from ctfix.io.readers.images import tiff
from ctfix.io.readers.images.raw import RawLayout, one_by_one
from ctfix.scan import Frames, check_size


def series_frames(paths: Sequence[Path | None], raw: RawLayout | None = None) -> Frames:
    """One frame a file. None stands for a file that is missing, and must never be read."""
    first = next(path for path in paths if path)
    if raw:
        frames = _raw_series(paths, raw)
    elif first.suffix.lower() in TIFF:
        frames = tiff.series(paths, first)
    else:
        from ctfix.io.readers.images import png_bmp

        frames = png_bmp.series(paths, first)
    check_size(first, *frames.shape)
    return replace(frames, files=tuple(filter(None, paths)))


def file_frames(path: Path, raw: RawLayout | None = None) -> Frames:
    """All the images in one file."""
    if raw is None and path.suffix.lower() not in TIFF:
        return series_frames([path])
    with reading(path):
        frames = raw.frames(path, raw.frames_in(path)) if raw else tiff.pages(path)
    check_size(path, *frames.shape)
    return replace(frames, read=reading(path)(frames.read), files=(path,))


def stack_frames(path: Path, series: Mapping[int, Path], raw: RawLayout | None = None) -> Frames:
    """One file's pages, or numbered files without a gap."""
    if len(series) == 1:
        return file_frames(series[min(series)], raw)
    if gaps := [number for number in numbering(path, series) if number not in series]:
        raise InputError(f"{path}: slice number {as_ranges(gaps)} is missing. Copy it again.")
    return series_frames(list(series.values()), raw)


def numbering(path: Path, series: Mapping[int, Path]) -> range:
    """From the first number to the last; a series may count in twos or tens."""
    numbers = list(series)
    span = range(numbers[0], numbers[-1] + 1, int(np.gcd.reduce(np.diff(numbers))))
    if len(span) > 4 * len(series):
        raise InputError(f"{path}: the numbers in the file names do not count the images in order.")
    return span


def reference_frames(paths: Sequence[Path], raw: RawLayout | None = None) -> Frames | None:
    """Flats or darks: one file of several pages, or several files."""
    if len(paths) == 1:
        return file_frames(paths[0], raw)
    return series_frames(paths, raw) if paths else None


def numbered_views(
    found: Mapping[int, Path],
    numbers: Sequence[int],
    size: tuple[int, int] | None = None,
    raw: RawLayout | None = None,
) -> dict[str, Any]:
    """The `Scan` fields for views that have these file numbers, and should be of this size."""
    paths = [found.get(number) for number in numbers]
    if any(paths):
        frames = series_frames(paths, raw)
        if size and frames.shape[1:] != size:
            raise InputError(
                f"{next(filter(None, paths))}: is {frames.shape[2]} x {frames.shape[1]} pixels, "
                f"but the scan's metadata says {size[1]} x {size[0]}. Use the original frames."
            )
    else:
        assert size
        frames = Frames((len(paths), *size), lambda indices, rows: np.empty((0, *size)))
    return {"frames": frames, **absences(numbers, paths)}


def _raw_series(paths: Sequence[Path | None], raw: RawLayout) -> Frames:
    def read_one(index: int, rows: slice) -> np.ndarray:
        path = paths[index]
        assert path
        with reading(path):
            if raw.frames_in(path) > 1:
                raise InputError(f"{path}: holds several frames. Check rows, columns and raw_type.")
            return raw.read(path, 0, rows)

    return one_by_one((len(paths), raw.rows, raw.columns), read_one)
