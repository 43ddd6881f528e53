"""One slice as a TIFF file, with its voxel size and unit in the tags."""

import json
from dataclasses import asdict
from io import BytesIO

import numpy as np
import tifffile

from ctfix import __version__
from ctfix.data import Volume
from ctfix.writers.scale import Scale


def encode_tiff(image: np.ndarray, volume: Volume, scale: Scale | None = None) -> memoryview:
    """A slice of ``volume`` as float32 or, given a scale, as 16-bit levels."""
    description: dict[str, object] = {"unit": volume.unit, "spacing_mm": volume.spacing_mm}
    if scale:
        description |= asdict(scale)
    if volume.spacing_mm:
        _, row_mm, column_mm = volume.spacing_mm
        resolution, resolution_unit = (10 / column_mm, 10 / row_mm), tifffile.RESUNIT.CENTIMETER
    else:
        resolution, resolution_unit = (1, 1), tifffile.RESUNIT.NONE
        description["calibration"] = "uncalibrated"
    file = BytesIO()
    tifffile.imwrite(
        file,
        scale.levels(image) if scale else image,
        photometric="minisblack",
        resolution=resolution,
        resolutionunit=resolution_unit,
        description=json.dumps(description),
        software=f"ctfix {__version__}",
        metadata=None,
    )
    return file.getbuffer()
