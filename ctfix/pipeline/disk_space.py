"""Whether a result fits on the disk, known before any work is done."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.operators.plan import DEEPEST_SLAB, rows_held
from ctfix.pipeline.job import Options
from ctfix.prepare import planned_projector
from ctfix.scan import Scan, Stack
from ctfix.settings.resolve import Settings

VOXEL_BYTES = {"tiff": 4, "tiff16": 2, "dicom": 2}
FILE_BYTES = 4096
REPORT_BYTES = 2 << 20


def needed_bytes(
    opened: Scan | Stack, settings: Settings, options: Options, backend: Backend
) -> tuple[int, int]:
    """The disk space of the result, and what scratch files need beyond that while it is made.

    A correction checks for its own arrays, once it has found something to correct.
    """
    if isinstance(opened, Scan):
        A = planned_projector(opened, settings, options.binning)
        count, rows, columns = A.grid.shape
    else:
        count, rows, columns = (max(n // options.binning, 1) for n in opened.volume.data.shape)
    asked = range(count * options.binning)[slice(*options.slices or (None,))]
    first, slices = asked.start // options.binning, math.ceil(len(asked) / options.binning)
    voxels = math.prod(span.stop - span.start for span in options.region_in((count, rows, columns)))
    series = {name: slices * (voxels * VOXEL_BYTES[name] + FILE_BYTES) for name in options.formats}
    result = sum(series.values())
    volume = slices, rows, columns
    if isinstance(opened, Stack):
        return result + REPORT_BYTES, sum(backend.scratch_bytes(volume))
    grid = A.grid.take_slices(first, first + slices)
    geometry = A.geometry.take_rows(*A.geometry.rows_needed(A.grid, first, first + slices))
    filtered = geometry.views, rows_held(geometry, grid, DEEPEST_SLAB), geometry.columns
    sizes = backend.scratch_bytes(geometry.projection_shape, volume, filtered)
    projections, copy, ring = sizes
    # The projections are gone before any but float TIFFs are written. Those may be the only copy.
    beside = copy if options.region or "tiff" not in series else 0
    early = projections + ring + max(beside + series.get("tiff", 0), copy)
    return result + REPORT_BYTES, max(early - result, copy)


def check_space(source: Path, folder: Path, needs: Sequence[tuple[int, int]]) -> None:
    """Refuse the job unless the `needed_bytes` of all its sections fit on the folder's disk."""
    results, scratch = zip(*needs, strict=True)
    needed, free = sum(results) + max(scratch), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{source}: the result needs {_size(needed)} of disk, and {_size(free)} is free. "
            "Give an -o on another disk, or write less with --format, --slices, --region or --bin."
        )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
