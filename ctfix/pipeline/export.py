"""Writes a volume as one folder of slices for each format."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.cropped import crop
from ctfix.compute.threads import in_threads
from ctfix.data import Finding, Volume
from ctfix.io.writers.description import Description
from ctfix.io.writers.scale import Scale
from ctfix.io.writers.tiff import Tiffs
from ctfix.pipeline.crop import region
from ctfix.pipeline.job import Format, Options
from ctfix.pipeline.results import slice_name
from ctfix.stack.padding import restore_source_values

# At least: enough to hide a network share's delay for each file.
WRITING_THREADS = 4


@dataclass(frozen=True)
class _Series:
    record: dict[str, Any]  # for the report
    write: Callable[[Path, int, np.ndarray], object]


def export(
    folder: Path,
    volume: Volume,
    description: Description,
    options: Options,
    backend: Backend,
    written: Collection[Format],
) -> tuple[dict[str, Any], list[Finding]]:
    """Write the formats that are not yet ``written``, and describe them all."""
    volume, description = _as_in_source(volume, description)
    rows, columns = region(options, volume.data.shape[1:])
    slice_voxels = len(rows) * volume.data.shape[2]  # rows are read whole
    volume = Volume.of(
        crop(volume.data, slice(None), rows, columns), volume.spacing_mm, volume.unit
    )
    description = replace(description, skipped=(rows.start, columns.start))
    window = Scale.spanning(*options.window) if options.window else None
    every = [_series(name, volume, description, window) for name in options.formats]
    wanted = [series for series in every if series.record["folder"] not in written]
    for series in wanted:
        (folder / series.record["folder"]).mkdir(parents=True)

    def write(numbered: tuple[int, np.ndarray]) -> int:
        index, image = numbered
        for series in wanted:
            path = folder / series.record["folder"] / slice_name(index, series.record["suffix"])
            series.write(path, index, image)
        return window.count_clipped(image) if window else 0

    count, clipped = volume.data.shape[0], 0
    for span in backend.spans("Writing", count, 16 * slice_voxels) if wanted else ():
        clipped += sum(in_threads(write, enumerate(volume.data[span], span.start), WRITING_THREADS))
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


def _as_in_source(volume: Volume, description: Description) -> tuple[Volume, Description]:
    """With the offset and padding that were taken off a stack when it was read."""
    if not (encoding := volume.encoding):
        return volume, description
    (low, high), (dark, bright) = description.value_range, description.display_range
    return restore_source_values(volume), replace(
        description,
        value_range=(low + encoding.offset, high + encoding.offset),
        display_range=(dark + encoding.offset, bright + encoding.offset),
        padding=encoding.filler.shown_as if encoding.filler else None,
    )


def _series(
    name: Format, volume: Volume, description: Description, window: Scale | None
) -> _Series:
    record: dict[str, Any] = {"folder": name, "suffix": ".tif", "slices": volume.data.shape[0]}
    if name == "dicom":
        from ctfix.io.writers.dicom import Series  # pydicom is slow to import

        series = Series.create(volume, description)
        record |= {"suffix": ".dcm", "unit": series.scale.unit, **asdict(series.scale.true)}
        record["rescaled_unit"] = series.scale.unit_text
        return _Series(record, lambda path, *numbered: path.write_bytes(series.encode(*numbered)))
    scale = None
    if name == "tiff16":
        scale = window or Scale.covering(*description.full_range)
        record |= {"window": scale.window, **asdict(scale)}
    tiffs = Tiffs.create(volume.data.shape[1:], volume.unit, volume.spacing_mm, scale)
    return _Series(record, lambda path, _, image: tiffs.write(path, image))
