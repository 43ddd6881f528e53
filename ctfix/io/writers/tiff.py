"""Slices as TIFF files, with their voxel size and unit in the tags."""

import errno
import json
from dataclasses import asdict
from io import BytesIO
from pathlib import Path

import numpy as np
import tifffile

from ctfix import __version__
from ctfix.data import Unit
from ctfix.geometry import VolumeGrid
from ctfix.io.writers.scale import Scale
from ctfix.io.writers.sink import SliceFiles


class TiffSink(SliceFiles):
    """Writes float32 values or, given a scale, 16-bit levels.

    Of the description it needs only the unit, so it can start before the values are known.
    """

    def __init__(self, folder: Path, grid: VolumeGrid, unit: Unit, scale: Scale | None = None):
        record = {"window": scale.window, **asdict(scale)} if scale else {}
        super().__init__(folder, ".tif", grid.slices, **record)
        self._scale = scale
        self._head, self._tail = _bytes_around_pixels(grid, unit, scale)

    def encode(self, index: int, image: np.ndarray) -> list[bytes | memoryview]:
        pixels = self._scale.levels(image) if self._scale else image.astype(np.float32, copy=False)
        return [self._head, np.ascontiguousarray(pixels).data, self._tail]

    def read(self, index: int, first_row: int, out: np.ndarray) -> None:
        """Read consecutive rows of a written slice back into ``out``, as they are stored."""
        with (path := self.path(index)).open("rb") as file:
            file.seek(len(self._head) + first_row * out.strides[0])
            if file.readinto(out.data) < out.nbytes:
                reason = "The file was cut short while ctfix wrote its result"
                raise OSError(errno.EIO, reason, path)


def _bytes_around_pixels(grid: VolumeGrid, unit: Unit, scale: Scale | None) -> tuple[bytes, bytes]:
    """What a file holds before and after its pixels, which is the same for every slice."""
    spacing_mm = grid.spacing_mm if grid.is_calibrated else None
    description = {"unit": unit, "spacing_mm": spacing_mm, **(asdict(scale) if scale else {})}
    if spacing_mm:
        resolution, per = (10 / spacing_mm[2], 10 / spacing_mm[1]), tifffile.RESUNIT.CENTIMETER
    else:
        resolution, per = (1, 1), tifffile.RESUNIT.NONE
        description["calibration"] = "uncalibrated"
    offset_and_size = tifffile.imwrite(
        file := BytesIO(),
        np.zeros(grid.shape[1:], "<u2" if scale else np.float32),
        photometric="minisblack",
        resolution=resolution,
        resolutionunit=per,
        description=json.dumps(description),
        software=f"ctfix {__version__}",
        metadata=None,
        returnoffset=True,
    )
    assert offset_and_size
    encoded = file.getbuffer()
    return bytes(encoded[: offset_and_size[0]]), bytes(encoded[sum(offset_and_size) :])
