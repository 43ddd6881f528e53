"""Image files as `Frames`: TIFF, PNG, BMP and headerless raw."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ctfix.errors import InputError
from ctfix.readers.files import TIFF, as_ranges, reading
from ctfix.scan import Frames, check_size

# What tifffile would log about a damaged file is raised as an error here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class RawLayout:
    """What a headerless file cannot say for itself."""

    dtype: np.dtype
    rows: int
    columns: int
    header_bytes: int = 0

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * self.dtype.itemsize

    def frames_in(self, path: Path) -> int:
        size = path.stat().st_size
        count, rest = divmod(size - self.header_bytes, self.frame_bytes)
        if rest or count < 1:
            raise InputError(
                f"{path}: its {size} bytes are not whole frames of {self.columns} x {self.rows} "
                f"{self.dtype.name}. Check that it is complete, and that the size is right."
            )
        return count

    def read(self, path: Path, index: int, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(self.rows)
        row_bytes = self.columns * self.dtype.itemsize
        offset = self.header_bytes + index * self.frame_bytes + start * row_bytes
        count = (stop - start) * self.columns
        values = np.fromfile(path, self.dtype, count, offset=offset)
        if values.size < count:
            raise EOFError("the file ends early")
        return values.reshape(-1, self.columns)[::step]


def series_frames(paths: Sequence[Path | None], raw: RawLayout | None = None) -> Frames:
    """One frame a file. None stands for a file that is missing, and must never be read."""
    first = next(path for path in paths if path)
    size, is_slow = ((raw.rows, raw.columns), False) if raw else _layout(first)
    check_size(first, len(paths), *size)

    def read_one(index: int, rows: slice) -> np.ndarray:
        path = paths[index]
        assert path
        with reading(path):
            if raw is None:
                return _read_picture(path, size, rows)
            if raw.frames_in(path) > 1:
                raise InputError(f"{path}: holds several frames. Check rows, columns and raw_type.")
            return raw.read(path, 0, rows)

    return Frames((len(paths), *size), partial(_read_each, read_one), is_slow=is_slow)


def file_frames(path: Path, raw: RawLayout | None = None) -> Frames:
    """All the images in one file."""
    if raw is None and path.suffix.lower() not in TIFF:
        return series_frames([path])
    with reading(path):
        frames = _raw_pages(path, raw, raw.frames_in(path)) if raw else _tiff_pages(path)
    check_size(path, *frames.shape)
    return replace(frames, read=reading(path)(frames.read))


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
    absent = tuple(view for view, path in enumerate(paths) if path is None)
    if len(absent) < len(paths):
        frames = series_frames(paths, raw)
        if size and frames.shape[1:] != size:
            raise InputError(
                f"{next(filter(None, paths))}: is {frames.shape[2]} x {frames.shape[1]} pixels, "
                f"but the scan's metadata says {size[1]} x {size[0]}. Use the original frames."
            )
    else:
        assert size
        frames = Frames((len(paths), *size), lambda indices, rows: np.empty((0, *size)))
    gaps = as_ranges([numbers[view] for view in absent])
    missing = (f"{len(absent)} of {len(paths)} projections (number {gaps})",) if absent else ()
    return {"frames": frames, "absent_views": absent, "missing": missing}


def _read_each(
    read_one: Callable[[int, slice], np.ndarray], indices: np.ndarray, rows: slice
) -> np.ndarray:
    # Stacking also brings big-endian files into the machine's byte order.
    return np.stack([read_one(int(index), rows) for index in indices])


def _raw_pages(path: Path, raw: RawLayout, count: int) -> Frames:
    return Frames((count, raw.rows, raw.columns), partial(_read_each, partial(raw.read, path)))


def _tiff_pages(path: Path) -> Frames:
    with tifffile.TiffFile(path) as tiff:
        first = tiff.pages.first
        if len(tiff.pages) == 1 and (series := tiff.series[0]).axes[1:] == "YX":
            # ImageJ's large stacks, and arrays of three or four slices, have a single page.
            count, height, width = series.shape
            if series.dataoffset is None:
                return Frames(
                    (count, height, width), lambda some, rows: tifffile.imread(path)[some, rows]
                )
            dtype = series.dtype.newbyteorder(tiff.byteorder)
            return _raw_pages(path, RawLayout(dtype, height, width, series.dataoffset), count)
        size = _page_size(path, first)
        # Remembered, since finding page n from the start each time would take quadratic time.
        offsets = [page.offset for page in tiff.pages if not _is_thumbnail(page)]
        # tifffile only logs a chain of pages that leads past the end of the file.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise EOFError(f"the file ends after page {len(offsets)}")
        expected = (tiff.imagej_metadata or {}).get("images", 0)
        if tiff.is_shaped:
            expected = np.prod((tiff.shaped_metadata or [{}])[0].get("shape", [0])[:-2])
        if len(offsets) < expected:
            raise EOFError(f"only {len(offsets)} of its {expected} pages are there")

    def read_one(index: int, rows: slice) -> np.ndarray:
        with tifffile.TiffFile(path) as tiff:
            tiff.filehandle.seek(offsets[index])
            return _read_page(path, tifffile.TiffPage(tiff, index), size, rows)

    return Frames((len(offsets), *size), partial(_read_each, read_one), is_slow=not first.is_final)


def _is_thumbnail(page: tifffile.TiffPage | tifffile.TiffFrame) -> bool:
    return bool(page.keyframe and page.keyframe.is_reduced)


def _layout(path: Path) -> tuple[tuple[int, int], bool]:
    """An image's size, and whether it is compressed."""
    with reading(path):
        if path.suffix.lower() in TIFF:
            with tifffile.TiffFile(path) as tiff:
                if sum(not _is_thumbnail(page) for page in tiff.pages[:3]) > 1:
                    raise InputError(f"{path}: has several pages. Give that file as the input.")
                return _page_size(path, page := tiff.pages.first), not page.is_final
        from PIL import Image

        with Image.open(path) as picture:
            return (picture.height, picture.width), True


def _page_size(path: Path, page: tifffile.TiffPage) -> tuple[int, int]:
    if page.samplesperpixel > 1 or page.dtype is None or page.dtype.kind not in "uif":
        raise InputError(f"{path}: is a colour or bilevel picture. Export it with grey values.")
    return page.imagelength, page.imagewidth


def _read_picture(path: Path, size: tuple[int, int], rows: slice) -> np.ndarray:
    if path.suffix.lower() in TIFF:
        with tifffile.TiffFile(path) as tiff:
            return _read_page(path, tiff.pages.first, size, rows)
    from PIL import Image

    with Image.open(path) as picture:
        _check_same(path, (picture.height, picture.width), size)
        values = np.asarray(picture)[rows]
    if values.ndim == 3 and np.ptp(values[..., :3], axis=-1).any():
        raise InputError(f"{path}: is a colour picture. Export it with grey values.")
    return values[..., 0] if values.ndim == 3 else values


def _read_page(
    path: Path, page: tifffile.TiffPage, size: tuple[int, int], rows: slice
) -> np.ndarray:
    _check_same(path, _page_size(path, page), size)
    if page.is_final and page.dtype:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        return RawLayout(dtype, *size, page.dataoffsets[0]).read(path, 0, rows)
    if np.add(page.dataoffsets, page.databytecounts).max() > path.stat().st_size:
        raise EOFError("the file ends early")
    return page.asarray(maxworkers=1)[rows]


def _check_same(path: Path, found: tuple[int, int], size: tuple[int, int]) -> None:
    if found != size:
        raise InputError(
            f"{path}: is {found[1]} x {found[0]} pixels, but the first image is "
            f"{size[1]} x {size[0]}. Remove what does not belong to the series."
        )
