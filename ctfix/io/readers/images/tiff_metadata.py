"""What ImageJ's and OME's descriptions say about a TIFF's voxels, values and dimensions."""

import json
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tifffile import TiffFile

from ctfix.errors import InputError
from ctfix.io.readers.files import reading
from ctfix.io.readers.units import mm_per_unit

_MAX_CHANNELS = 4
_STRAIGHT_LINE = 0  # ImageJ's number for this calibration function


def read_calibration(path: Path) -> dict[str, Any]:
    """Voxel size and value scale as ctfix, ImageJ or OME state them. DPI tags are unreliable."""
    with reading(path), TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.software.startswith("ctfix"):
            return {"unit": "unknown", **json.loads(page.description)}
        return _imagej_calibration(tiff) | _ome_calibration(tiff)


def _imagej_calibration(tiff: TiffFile) -> dict[str, Any]:
    """Voxel size and value scale, as far as ImageJ's description states them."""
    imagej = tiff.imagej_metadata or {}
    found: dict[str, Any] = {"value_unit": str(imagej.get("vunit"))}
    if imagej.get("cf") == _STRAIGHT_LINE:  # which is also how it stores signed values
        found |= {"intercept": imagej["c0"], "slope": imagej["c1"]}
    slice_unit, row_unit, column_unit = (
        mm_per_unit(str(imagej.get(name, imagej.get("unit"))))
        for name in ("zunit", "yunit", "unit")
    )
    per_column, per_row = tiff.pages.first.resolution
    if not (per_column and per_row):
        return found
    # ImageJ omits a stack's spacing when it is 1, and never writes one for a single image.
    spacing = abs(imagej.get("spacing", imagej.get("images", 1) > 1))
    return found | _voxel_size(spacing * slice_unit, row_unit / per_row, column_unit / per_column)


def _ome_calibration(tiff: TiffFile) -> dict[str, Any]:
    """Voxel size, as far as the OME-XML states it. Its default unit is the micrometre."""
    if not (images := _ome_images(tiff)):
        return {}
    sizes = [float(images[0].get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"]
    units = [mm_per_unit(images[0].get(f"PhysicalSize{axis}Unit", "um")) for axis in "ZYX"]
    return _voxel_size(*(size * unit for size, unit in zip(sizes, units, strict=True)))


def check_one_stack(path: Path, tiff: TiffFile) -> None:
    """Refuse a file whose pages interleave channels, time points or separate images.

    A lone third dimension is taken as slices whatever it is called, since tifffile calls it
    channels by default. Channels that are coloured or named are real ones.
    """
    imagej, images = tiff.imagej_metadata or {}, _ome_images(tiff)
    counts = [imagej.get(name, 1) for name in ("channels", "slices", "frames")]
    has_channels = counts[0] > 1 and imagej.get("mode") in ("composite", "color")
    # Writing page by page makes each plane an image of its own.
    planes = {math.prod(int(each.get(f"Size{axis}", 1)) for axis in "CZT") for each in images}
    if len(images) > 1 and not (planes == {1} and len(images) > _MAX_CHANNELS):
        raise InputError(f"{path}: holds {len(images)} separate images. Save each on its own.")
    if images:
        counts = [int(images[0].get(f"Size{axis}", 1)) for axis in "CZT"]
        has_channels = len({each.get("Name") for each in images[0].iterfind("{*}Channel")}) > 1
    elif tiff.is_shaped and tiff.pages.first.samplesperpixel == 1:
        shape = (tiff.shaped_metadata or [{}])[0].get("shape", [])
        counts = [count for count in shape if count > 1][:-2]
    if has_channels or sum(count > 1 for count in counts) > 1:
        raise InputError(f"{path}: has several channels or time points. Save each on its own.")


def _ome_images(tiff: TiffFile) -> list[ElementTree.Element]:
    """The ``Pixels`` element of each image."""
    try:
        return ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
    except ElementTree.ParseError:  # no OME-XML, or none that can be used
        return []


def _voxel_size(slice_mm: float, row_mm: float, column_mm: float) -> dict[str, Any]:
    """The spacing, if a pixel size is known. Slices without a spacing are one pixel apart."""
    if not (0 < row_mm < math.inf and 0 < column_mm < math.inf):
        return {}
    is_stated = 0 < slice_mm < math.inf
    spacing = [slice_mm if is_stated else row_mm, row_mm, column_mm]
    return {"spacing_mm": spacing, "lacks_slice_spacing": not is_stated}
