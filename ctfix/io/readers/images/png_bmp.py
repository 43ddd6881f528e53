"""PNG and BMP files as `Frames`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import PngImageFile

from ctfix.errors import InputError
from ctfix.io.readers.files import check_alike, reading
from ctfix.io.readers.images.raw import one_by_one
from ctfix.scan import Frames


def series(paths: Sequence[Path | None], first: Path) -> Frames:
    with reading(first), _open(first) as picture:
        kind = _kind(picture)

    def read_one(index: int, rows: slice) -> np.ndarray:
        path = paths[index]
        assert path
        with reading(path), _open(path) as picture:
            check_alike(path, _kind(picture), kind)
            return _grey_values(path, picture)[rows]

    return one_by_one((len(paths), *kind[:2]), read_one, reads_whole_frames=True)


def _open(path: Path) -> ImageFile:
    """``Image.open`` has a limit on pixels that is lower than ours."""
    return (PngImageFile if path.suffix.lower() == ".png" else BmpImageFile)(str(path))


def _kind(picture: ImageFile) -> tuple[int, int, str]:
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
