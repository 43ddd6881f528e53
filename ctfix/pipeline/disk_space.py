"""Estimates the disk space of a result, so that a job that cannot fit is refused at once."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.operators.plan import DEEPEST_SLAB, rows_held
from ctfix.pipeline.inputs import Section
from ctfix.pipeline.job import Options
from ctfix.prepare import planned_projector
from ctfix.scan import Scan, Stack

VOXEL_BYTES = {"tiff": 4, "tiff16": 2, "dicom": 2}
FILE_BYTES = 4096
REPORT_BYTES = 2 << 20


def needed_bytes(section: Section, options: Options, backend: Backend) -> tuple[int, int]:
    """The bytes of the result, and those that scratch files need beyond that while it is made.

    A correction checks for its own arrays, once it has found something to correct.
    """
    if isinstance(found := section.input, Scan):
        A = planned_projector(found, section.settings, options.binning)
        count, rows, columns = A.grid.shape
    else:
        count, rows, columns = (max(n // options.binning, 1) for n in found.volume.data.shape)
    asked = range(count * options.binning)[slice(*options.slices or (None,))]
    first, slices = asked.start // options.binning, math.ceil(len(asked) / options.binning)
    voxels = math.prod(span.stop - span.start for span in options.region_in((count, rows, columns)))
    series = {name: slices * (voxels * VOXEL_BYTES[name] + FILE_BYTES) for name in options.formats}
    result = sum(series.values())
    volume = slices, rows, columns
    if isinstance(found, Stack):
        return result + REPORT_BYTES, sum(backend.scratch_bytes(volume))
    grid = A.grid.take_slices(first, first + slices)
    geometry = A.geometry.take_rows(*A.geometry.rows_needed(A.grid, first, first + slices))
    filtered = geometry.views, rows_held(geometry, grid, DEEPEST_SLAB), geometry.columns
    views, copy, row_cache = backend.scratch_bytes(geometry.projection_shape, volume, filtered)
    # Only float TIFFs are written while the views exist. Uncropped, they replace the volume's copy.
    kept_copy = copy if options.region or "tiff" not in series else 0
    while_reconstructing = views + row_cache + max(kept_copy + series.get("tiff", 0), copy)
    return result + REPORT_BYTES, max(while_reconstructing - result, copy)


def check_space(source: Path, folder: Path, needs: Sequence[tuple[int, int]]) -> None:
    """Refuse the job unless the `needed_bytes` of all its sections fit on the folder's disk."""
    results, scratch = zip(*needs, strict=True)
    needed, free = sum(results) + max(scratch), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{source}: the result needs {decimal(needed)} of disk, and {decimal(free)} is free. "
            "Give an -o on another disk, or write less with --format, --slices, --region or --bin."
        )
