"""Writes a volume as one folder of slices for each format."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.blocks.cropped import crop
from ctfix.blocks.workspace import Workspace
from ctfix.data import Finding, Volume
from ctfix.pipeline.crop import region
from ctfix.pipeline.job import Format, Options
from ctfix.pipeline.publish import slice_name
from ctfix.writers.description import Description
from ctfix.writers.scale import Scale
from ctfix.writers.tiff import encode_tiff

# Enough to hide a network share's delay for each file.
WRITING_THREADS = 4


@dataclass(frozen=True)
class _Series:
    record: dict[str, Any]  # for the report
    encode: Callable[[int, np.ndarray], bytes | memoryview]


def export(
    folder: Path, volume: Volume, description: Description, options: Options, work: Workspace
) -> tuple[dict[str, Any], list[Finding]]:
    """Write the slices, and say what was written."""
    rows, columns = region(options, volume.data.shape[1:])
    volume = replace(volume, data=crop(volume.data, slice(None), rows, columns))
    description = replace(description, skipped=(rows.start, columns.start))
    window = Scale.spanning(*options.window) if options.window else None
    every = [_series(name, volume, description, window) for name in options.formats]
    for series in every:
        (folder / series.record["folder"]).mkdir(parents=True)

    def write(index: int, image: np.ndarray) -> int:
        for series in every:
            path = folder / series.record["folder"] / slice_name(index, series.record["suffix"])
            path.write_bytes(series.encode(index, image))
        return window.count_clipped(image) if window else 0

    count, clipped = volume.data.shape[0], 0
    with ThreadPoolExecutor(WRITING_THREADS) as pool:
        for span in work.spans("Writing", count, 16 * len(rows) * len(columns)):
            clipped += sum(pool.map(write, range(count)[span], volume.data[span]))
    record = {
        "unit": volume.unit,
        "shape": list(volume.data.shape),
        "spacing_mm": volume.spacing_mm,
        "calibration": "calibrated" if volume.spacing_mm else "uncalibrated",
        "range": description.value_range,
        "clipped_voxels": clipped,
        "series": [series.record for series in every],
    }
    text = f"{clipped} voxels lie outside the window, and are clipped in the 16-bit TIFFs."
    return record, [Finding("info", text)] if clipped else []


def _series(
    name: Format, volume: Volume, description: Description, window: Scale | None
) -> _Series:
    record: dict[str, Any] = {"folder": name, "suffix": ".tif", "slices": volume.data.shape[0]}
    if name == "dicom":
        from ctfix.writers.dicom import Series  # pydicom is slow to import

        series = Series.create(volume, description)
        record |= {"suffix": ".dcm", "unit": series.unit, **asdict(series.scale)}
        return _Series(record, series.encode)
    scale = None
    if name == "tiff16":
        scale = window or Scale.covering(*description.value_range)
        record |= {"window": scale.window, **asdict(scale)}
    encode = partial(encode_tiff, volume=volume, scale=scale)
    return _Series(record, lambda _, image: encode(image))
