"""Sends a volume to a sink for each output format.

Float TIFFs are written during the reconstruction, by a `WriteThroughStore`. The 16-bit formats
wait for `export`, because their scale depends on the whole volume.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Index, block_shape, index_ranges
from ctfix.compute.cropped import crop
from ctfix.compute.threads import in_threads
from ctfix.data import Finding, Projections, Volume
from ctfix.geometry import VolumeGrid
from ctfix.io.writers.scale import Scale
from ctfix.io.writers.sink import Description, Sink
from ctfix.io.writers.tiff import TiffSink
from ctfix.pipeline.job import Format, Options
from ctfix.qa.summary import SliceSummary, VolumeSummary, combine_summaries, summarise_slice
from ctfix.stack.padding import restore_source_values

MIN_THREADS = 4  # enough to hide a network share's delay for each file


class WriteThroughStore:
    """A `Store` for a reconstruction, which summarises and writes each slice as it arrives."""

    def __init__(self, scan: Projections, folder: Path, options: Options, backend: Backend) -> None:
        self.shape = scan.grid.shape
        self._region = options.region_in(self.shape)
        self._summaries: dict[int, SliceSummary] = {}
        self.sinks: dict[Format, TiffSink] = {}
        if "tiff" in options.formats:
            grid = _output_grid(scan).take_region(*self._region)
            self.sinks["tiff"] = TiffSink(folder / "tiff", grid, scan.unit)
        # Reading whole TIFFs back is as quick as a scratch file. Memory is quicker, which matters
        # if another format will read every slice again.
        wants_memory = len(options.formats) > 1 and not any(backend.scratch_bytes(self.shape))
        needs_copy = not self.sinks or options.region or wants_memory
        self._copy = backend.allocate(self.shape) if needs_copy else None

    def __setitem__(self, index: Index, block: np.ndarray, /) -> None:
        slices, _ = index_ranges(self.shape, index)

        def store(at: int) -> None:
            image = block[at - slices.start]
            self._summaries[at] = summarise_slice(image, self.shape[0])
            if self._copy is not None:
                self._copy[at : at + 1] = image[None]
            for sink in self.sinks.values():
                sink.write(at, image[None, *self._region])

        in_threads(store, slices, MIN_THREADS)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        if self._copy is not None:
            return self._copy[index]
        (slices, rows), read = index_ranges(self.shape, index), self.sinks["tiff"].read
        block = np.empty(block_shape(self.shape, index), np.float32)
        targets = zip(slices, block, strict=True)
        in_threads(lambda pair: read(pair[0], rows.start, pair[1]), targets, MIN_THREADS)
        return block

    def summary(self) -> VolumeSummary:
        return combine_summaries(self._summaries[index] for index in range(self.shape[0]))


def export(
    folder: Path,
    volume: Volume,
    description: Description,
    options: Options,
    backend: Backend,
    filled: Mapping[Format, Sink],
) -> tuple[dict[str, Any], list[Finding]]:
    """Write the formats whose sinks are not yet ``filled``, and return the report's ``output``."""
    volume, description = _as_in_source(volume, description)
    whole, region = _output_grid(volume), options.region_in(volume.grid.shape)
    if description.sources:  # their headers place the whole slices; see `DicomSink`
        whole = replace(whole, origin_mm=(0.0, 0.0, 0.0))
    grid, data = whole.take_region(*region), crop(volume.data, slice(None), *region)
    window = Scale.spanning(*options.window) if options.window else None
    due = [name for name in options.formats if name not in filled]
    sinks = {name: _open_sink(name, folder / name, grid, description, window) for name in due}

    def write(numbered: tuple[int, np.ndarray]) -> int:
        index, image = numbered
        for sink in sinks.values():
            sink.write(index, image[None])
        return window.count_clipped(image) if window else 0

    clipped, slice_bytes = 0, 16 * grid.shape[1] * whole.size  # rows are read whole
    for span in backend.spans("Writing", grid.slices, slice_bytes) if sinks else ():
        clipped += sum(in_threads(write, enumerate(data[span], span.start), MIN_THREADS))
    record = {
        "unit": volume.unit,
        "shape": list(grid.shape),
        "spacing_mm": volume.spacing_mm,
        "calibration": "calibrated" if volume.spacing_mm else "uncalibrated",
        "range": description.value_range,
        "clipped_voxels": clipped,
        "series": [{**filled, **sinks}[name].close() for name in options.formats],
    }
    text = f"{clipped} voxels lie outside the window, and are clipped in the 16-bit TIFFs."
    return record, [Finding("info", text)] if clipped else []


def _open_sink(
    name: Format, folder: Path, grid: VolumeGrid, description: Description, window: Scale | None
) -> Sink:
    if name == "dicom":
        from ctfix.io.writers.dicom import DicomSink  # pydicom is slow to import

        return DicomSink(folder, grid, description)
    scale = (window or Scale.covering(*description.full_range)) if name == "tiff16" else None
    return TiffSink(folder, grid, description.unit, scale)


def _output_grid(subject: Projections | Volume) -> VolumeGrid:
    """The grid that files state. Voxels of unknown size are given a size of 1."""
    spacing_mm, grid = subject.spacing_mm, subject.grid
    centred = VolumeGrid.centred(grid.shape, spacing_mm or (1, 1, 1), grid.top_mm)
    return replace(centred, is_calibrated=bool(spacing_mm))


def _as_in_source(volume: Volume, description: Description) -> tuple[Volume, Description]:
    """Restore the unit, offset and padding that were taken off a stack when it was read."""
    if not (encoding := volume.encoding):
        return volume, description
    (low, high), (dark, bright) = description.value_range, description.display_range
    return restore_source_values(volume), replace(
        description,
        unit=encoding.unit,
        value_range=(low + encoding.offset, high + encoding.offset),
        display_range=(dark + encoding.offset, bright + encoding.offset),
        padding=encoding.filler.shown_as if encoding.filler else None,
    )
