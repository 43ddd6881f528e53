"""PNG and BMP files as `Frames`."""

from pathlib import Path

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import PngImageFile

from ctfix.errors import InputError
from ctfix.io.readers.files import check_alike, reading
from ctfix.io.readers.images.raw import SeriesReader


def series_reader(first: Path) -> SeriesReader:
    """A reader for files of the same size and type as ``first``."""
    with reading(first), _open(first) as picture:
        expected = _size_and_type(picture)

    def read(path: Path, rows: slice) -> np.ndarray:
        with _open(path) as picture:
            check_alike(path, _size_and_type(picture), expected)
            return _grey_values(path, picture)[rows]

    return expected[:2], read, True


def _open(path: Path) -> ImageFile:
    """Open a picture without ``Image.open``, whose limit on pixels is lower than ctfix's."""
    return (PngImageFile if path.suffix.lower() == ".png" else BmpImageFile)(str(path))


def _size_and_type(picture: ImageFile) -> tuple[int, int, str]:
    return picture.height, picture.width, "uint16" if picture.mode.startswith("I") else "uint8"


def _grey_values(path: Path, picture: ImageFile) -> np.ndarray:
    values = np.asarray(picture.convert("L") if picture.mode in ("1", "LA") else picture)
    if picture.mode == "P":
        # Programs that shrink files reorder a grey palette. A coloured one is only for display.
        palette = np.array(picture.getpalette(), np.uint8).reshape(-1, 3)
        return values if np.ptp(palette, axis=1).any() else palette[:, 0][values]
    if values.ndim == 2:
        return values
    if any((values[..., 0] != values[..., channel]).any() for channel in (1, 2)):
        raise InputError(f"{path}: is a colour picture. Export it with grey values.")
    return values[..., 0]
