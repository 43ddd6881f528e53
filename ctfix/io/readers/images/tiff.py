"""TIFF pages as `Frames`.

Values are taken as stored, as ImageJ takes them: a palette or MinIsWhite is only for display.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage, imread

from ctfix.errors import InputError
from ctfix.io.readers.files import check_alike, reading
from ctfix.io.readers.images.raw import RawLayout, SeriesReader
from ctfix.io.readers.images.tiff_metadata import check_one_stack
from ctfix.scan import Frames

# What tifffile would log about a damaged file is raised as an error here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class _PageFormat:
    """What all the pages of a series have in common."""

    size: tuple[int, int]
    dtype: np.dtype
    reads_whole_frames: bool

    @classmethod
    def of(cls, path: Path, page: TiffPage) -> "_PageFormat":
        if page.samplesperpixel > 1 or page.dtype is None or page.dtype.kind not in "uif":
            raise InputError(f"{path}: is a colour or bilevel picture. Export it with grey values.")
        reads_whole_frames = not page.is_final and 4 * _segment_size(page)[0] > page.imagelength
        return cls((page.imagelength, page.imagewidth), page.dtype, reads_whole_frames)

    def layout(self, path: Path, page: TiffPage) -> RawLayout | None:
        """Check that a page has this format, and locate its pixels; None if they are compressed."""
        own = self.of(path, page)
        check_alike(path, (*own.size, own.dtype.name), (*self.size, self.dtype.name))
        dtype = own.dtype.newbyteorder(page.parent.byteorder)
        return RawLayout(dtype, *self.size, page.dataoffsets[0]) if page.is_final else None


def series_reader(first: Path) -> SeriesReader:
    """A reader for single-page files of the same size and type as ``first``."""
    with reading(first), TiffFile(first) as tiff:
        if sum(not _is_thumbnail(page) for page in tiff.pages[:3]) > 1:
            raise InputError(f"{first}: has several pages. Give that file as the input.")
        check_one_stack(first, tiff)
        page_format = _PageFormat.of(first, tiff.pages.first)
    layouts: dict[Path, RawLayout] = {}  # a header costs more than a few rows, so it is read once

    def read(path: Path, rows: slice) -> np.ndarray:
        if path not in layouts:
            with TiffFile(path) as tiff:
                if not (layout := page_format.layout(path, tiff.pages.first)):
                    return _decode(tiff.pages.first, rows)
            layouts[path] = layout
        return layouts[path].read(path, 0, rows)

    return page_format.size, read, page_format.reads_whole_frames


def read_pages(path: Path) -> Frames:
    """All the images in one file."""
    with TiffFile(path) as tiff:
        check_one_stack(path, tiff)
        if len(tiff.pages) == 1 and (whole := tiff.series[0]).axes[1:] == "YX":
            # ImageJ's large stacks, and arrays of three or four slices, have a single page.
            count, height, width = whole.shape
            if whole.dataoffset is None:
                shape = count, height, width
                return Frames(shape, lambda some, rows: imread(path)[some, rows], count, True)
            dtype = whole.dtype.newbyteorder(tiff.byteorder)
            return RawLayout(dtype, height, width, whole.dataoffset).frames(path, count)
        page_format = _PageFormat.of(path, tiff.pages.first)
        # Remembered, since finding page n from the start each time would take quadratic time.
        places = [
            page_format.layout(path, page.aspage()) or page.offset
            for page in tiff.pages
            if not _is_thumbnail(page)
        ]
        _check_complete(tiff, len(places))

    def read_one(index: int, rows: slice) -> np.ndarray:
        if isinstance(place := places[index], RawLayout):
            return place.read(path, 0, rows)
        with TiffFile(path) as tiff:
            tiff.filehandle.seek(place)
            return _decode(TiffPage(tiff, index), rows)

    frames = Frames.one_at_a_time((len(places), *page_format.size), read_one)
    return replace(frames, reads_whole_frames=page_format.reads_whole_frames)


def _check_complete(tiff: TiffFile, count: int) -> None:
    """Raise if the file is cut short, which tifffile would only log."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise EOFError(f"the file ends after page {count}")
    expected = (tiff.imagej_metadata or {}).get("images", 0)
    if tiff.is_shaped:
        expected = np.prod((tiff.shaped_metadata or [{}])[0].get("shape", [0])[:-2])
    if count < expected:
        raise EOFError(f"only {count} of its {expected} pages are there")


def _is_thumbnail(page: TiffPage | TiffFrame) -> bool:
    return bool(page.keyframe and page.keyframe.is_reduced)


def _segment_size(page: TiffPage) -> tuple[int, int]:
    """The rows and columns of one tile or strip."""
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return page.rowsperstrip, page.imagewidth


def _decode(page: TiffPage, rows: slice) -> np.ndarray:
    """Decode only the strips or tiles that hold these rows."""
    start, stop, step = rows.indices(page.imagelength)
    height, width = _segment_size(page)
    first, last, across = start // height, (stop - 1) // height, -(-page.imagewidth // width)
    top = first * height
    image = np.empty((stop - top, page.imagewidth), page.dtype)
    file = page.parent.filehandle
    for index in range(first * across, (last + 1) * across):
        offset, size = page.dataoffsets[index], page.databytecounts[index]
        if not 0 < size <= file.size - offset:
            raise EOFError("the file ends early")
        file.seek(offset)
        data = file.read(size)  # before asking for the decoder, which may move in the file
        segment, (*_, y, x, _), _ = page.decode(data, index, jpegtables=page.jpegtables)
        assert segment is not None
        target = image[y - top : y - top + height, x : x + width]
        target[:] = segment[0, : target.shape[0], : target.shape[1], 0]
    return image[start - top :: step]
