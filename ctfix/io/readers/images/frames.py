"""Image files as `Frames`: TIFF, PNG, BMP and headerless raw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import TIFF, as_ranges, missing_views, reading
from ctfix.io.readers.images.raw import RawLayout, SeriesReader
from ctfix.scan import Frames, check_size


def series_frames(paths: Sequence[Path | None], raw: RawLayout | None = None) -> Frames:
    """One frame from each file. None stands for a missing file, and must never be read."""
    first = next(filter(None, paths))
    if raw:
        reader: SeriesReader = (raw.rows, raw.columns), raw.read_only_frame, False
    elif first.suffix.lower() in TIFF:
        from ctfix.io.readers.images import tiff

        reader = tiff.series_reader(first)
    else:
        from ctfix.io.readers.images import png_bmp

        reader = png_bmp.series_reader(first)
    size, read_file, reads_whole_frames = reader
    check_size(first, len(paths), *size)

    def read_one(index: int, rows: slice) -> np.ndarray:
        path = paths[index]
        assert path
        with reading(path):
            return read_file(path, rows)

    frames = Frames.one_at_a_time((len(paths), *size), read_one)
    return replace(frames, reads_whole_frames=reads_whole_frames, files=tuple(filter(None, paths)))


def frames_in_files(paths: Sequence[Path], raw: RawLayout | None = None) -> Frames:
    """All the images in one file, or one from each of several."""
    path = paths[0]
    if len(paths) > 1 or not (raw or path.suffix.lower() in TIFF):
        return series_frames(paths, raw)
    from ctfix.io.readers.images import tiff

    with reading(path):
        frames = raw.frames(path, raw.count_frames(path)) if raw else tiff.read_pages(path)
    check_size(path, *frames.shape)
    return replace(frames, read=reading(path)(frames.read), files=(path,))


def stack_frames(path: Path, series: Mapping[int, Path], raw: RawLayout | None = None) -> Frames:
    """One file's pages, or numbered files, of which none may be missing."""
    if gaps := [number for number in number_range(path, series) if number not in series]:
        raise InputError(f"{path}: slice number {as_ranges(gaps)} is missing. Copy it again.")
    return frames_in_files(list(series.values()), raw)


def number_range(path: Path, series: Mapping[int, Path]) -> range:
    """All the numbers from a series' first to its last; it may count in twos or tens."""
    numbers = list(series)
    span = range(numbers[0], numbers[-1] + 1, math.gcd(*np.diff(numbers).tolist()) or 1)
    if len(span) > 4 * len(series):
        raise InputError(f"{path}: the numbers in the file names do not count the images in order.")
    return span


def numbered_views(
    found: Mapping[int, Path],
    numbers: Sequence[int],
    size: tuple[int, int] | None = None,
    raw: RawLayout | None = None,
) -> dict[str, Any]:
    """The `Scan` fields for the views with these file numbers; ``size`` is rows and columns."""
    paths = [found.get(number) for number in numbers]
    if any(paths):
        frames = series_frames(paths, raw)
        if size and frames.shape[1:] != size:
            raise InputError(
                f"{next(filter(None, paths))}: is {frames.shape[2]} x {frames.shape[1]} pixels, "
                f"but the scan's metadata says {size[1]} x {size[0]}. Use the original frames."
            )
    else:  # the scan can still be inspected
        assert size
        frames = Frames((len(paths), *size), lambda indices, rows: np.empty((0, *size)))
    return {"frames": frames, **missing_views(numbers, paths)}
