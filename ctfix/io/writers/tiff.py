"""Slices as TIFF files, with their voxel size and unit in the tags."""

import errno
import json
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
import tifffile

from ctfix import __version__
from ctfix.data import Spacing, Unit
from ctfix.io.writers.scale import Scale


@dataclass(frozen=True)
class Tiffs:
    """A series whose files differ only in their pixels, so that the rest is encoded once."""

    head: bytes
    tail: bytes
    scale: Scale | None

    @classmethod
    def create(
        cls, shape: tuple[int, ...], unit: Unit, spacing_mm: Spacing, scale: Scale | None = None
    ) -> Self:
        """Of float32 or, given a scale, of 16-bit levels."""
        description: dict[str, object] = {"unit": unit, "spacing_mm": spacing_mm}
        if scale:
            description |= asdict(scale)
        if spacing_mm:
            _, row_mm, column_mm = spacing_mm
            resolution, per = (10 / column_mm, 10 / row_mm), tifffile.RESUNIT.CENTIMETER
        else:
            resolution, per = (1, 1), tifffile.RESUNIT.NONE
            description["calibration"] = "uncalibrated"
        file = BytesIO()
        pixels = tifffile.imwrite(
            file,
            np.zeros(shape, "<u2" if scale else np.float32),
            photometric="minisblack",
            resolution=resolution,
            resolutionunit=per,
            description=json.dumps(description),
            software=f"ctfix {__version__}",
            metadata=None,
            returnoffset=True,
        )
        assert pixels
        encoded = file.getbuffer()
        return cls(bytes(encoded[: pixels[0]]), bytes(encoded[sum(pixels) :]), scale)

    def write(self, path: Path, image: np.ndarray) -> None:
        pixels = self.scale.levels(image) if self.scale else image.astype(np.float32, copy=False)
        with path.open("wb") as file:
            file.writelines([self.head, np.ascontiguousarray(pixels).data, self.tail])

    def read(self, path: Path, first_row: int, out: np.ndarray) -> None:
        """Consecutive rows of a file that `write` made, as they are stored."""
        with path.open("rb") as file:
            file.seek(len(self.head) + first_row * out.strides[0])
            if file.readinto(out.data) < out.nbytes:
                raise OSError(
                    errno.EIO, "The file was cut short while ctfix wrote its result", path
                )
