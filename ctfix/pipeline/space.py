"""Whether a result fits on the disk, known before any work is done."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

from ctfix.errors import InputError
from ctfix.pipeline.crop import region
from ctfix.pipeline.job import Options
from ctfix.prepare import planned_geometry
from ctfix.scan import Scan, Stack
from ctfix.settings import Settings

VOXEL_BYTES = {"tiff": 4, "tiff16": 2, "dicom": 2}
FILE_BYTES = 4096
REPORT_BYTES = 2 << 20


def needed_bytes(
    part: Scan | Stack, settings: Settings, options: Options, memory_bytes: int
) -> tuple[int, int]:
    """The disk space of the result, and of the scratch files while it is made."""
    if isinstance(part, Scan):
        geometry = planned_geometry(part, settings, options.binning)
        slices, rows, columns = geometry.volume_shape
    else:
        slices, rows, columns = (max(n // options.binning, 1) for n in part.volume.data.shape)
    asked = range(slices * options.binning)[slice(*options.slices or (None,))]
    slices = math.ceil(len(asked) / options.binning)

    voxels = math.prod(map(len, region(options, (rows, columns))))
    result = sum(slices * (voxels * VOXEL_BYTES[name] + FILE_BYTES) for name in options.formats)
    between_passes = []
    if isinstance(part, Scan):
        read = min(geometry.rows, math.ceil(geometry.rows * slices / geometry.slices))
        between_passes = [4 * geometry.views * read * geometry.columns, 4 * slices * rows * columns]
    return result + REPORT_BYTES, sum(size for size in between_passes if size > memory_bytes // 2)


def check_space(source: Path, folder: Path, needs: Sequence[tuple[int, int]]) -> None:
    """``needs`` has one `needed_bytes` for each part, and ``folder`` is where they are written."""
    results, scratch = zip(*needs, strict=True)
    needed, free = sum(results) + max(scratch), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{source}: the result needs {_size(needed)} of disk, and {_size(free)} is free. "
            "Give an -o on another disk, or write less with --format, --slices, --region or --bin."
        )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
