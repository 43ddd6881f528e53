"""Surveying and writing slices while the next ones are reconstructed.

Only float TIFFs can be written that early: the scale of a 16-bit series depends on all of it.
"""

from pathlib import Path

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Index, block_shape, index_ranges
from ctfix.compute.threads import in_threads
from ctfix.data import Projections
from ctfix.io.writers.tiff import Tiffs
from ctfix.pipeline.crop import region
from ctfix.pipeline.export import WRITING_THREADS
from ctfix.pipeline.job import Format, Options
from ctfix.pipeline.results import slice_name
from ctfix.qa.summary import SliceSummary, VolumeSummary, combine_summaries, summarise_slice


class Outlet:
    """A store that takes whole slices. Where it can, it reads them back from their files."""

    def __init__(self, scan: Projections, folder: Path, options: Options, backend: Backend) -> None:
        self.shape = scan.grid.shape
        self.written: tuple[Format, ...] = ("tiff",) if "tiff" in options.formats else ()
        rows, columns = region(options, self.shape[1:])
        self._region = np.s_[rows.start : rows.stop, columns.start : columns.stop]
        self._tiffs = Tiffs.create((len(rows), len(columns)), scan.unit, scan.spacing_mm)
        self._folder = folder / "tiff"
        self._summaries: dict[int, SliceSummary] = {}
        self._kept = (
            backend.allocate(self.shape) if _needs_copy(self.shape, options, backend) else None
        )
        if self.written:
            self._folder.mkdir(parents=True)

    def __setitem__(self, index: Index, block: np.ndarray, /) -> None:
        slices, _ = index_ranges(self.shape, index)

        def take(at: int) -> None:
            image = block[at - slices.start]
            self._summaries[at] = summarise_slice(image, self.shape[0])
            if self._kept is not None:
                self._kept[at : at + 1] = image[None]
            if self.written:
                self._tiffs.write(self._path(at), image[self._region])

        in_threads(take, slices, WRITING_THREADS)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        if self._kept is not None:
            return self._kept[index]
        slices, rows = index_ranges(self.shape, index)
        block = np.empty(block_shape(self.shape, index), np.float32)

        def read(at: int) -> None:
            self._tiffs.read(self._path(slices[at]), rows.start, block[at])

        in_threads(read, range(len(slices)), WRITING_THREADS)
        return block

    def survey(self) -> VolumeSummary:
        return combine_summaries(self._summaries[index] for index in range(self.shape[0]))

    def _path(self, index: int) -> Path:
        return self._folder / slice_name(index, ".tif")


def _needs_copy(shape: tuple[int, ...], options: Options, backend: Backend) -> bool:
    """Whole TIFFs stand in for a scratch file, but not for memory if all are read again."""
    if "tiff" not in options.formats or options.region:
        return True
    return len(options.formats) > 1 and not any(backend.scratch_bytes(shape))
