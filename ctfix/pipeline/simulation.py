"""From profile keys and a user's choice of object to a simulated scan on disk."""

import errno
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.operators import CircularProjector
from ctfix.physics.spectrum import check_beam
from ctfix.pipeline.disk_space import check_space
from ctfix.prepare.detector import ideal_projector
from ctfix.settings.missing_keys import missing_keys
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import impossibility
from ctfix.simulate.scan import Exposure, specimen_grid, write_scan
from ctfix.simulate.specimen import Specimen
from ctfix.simulate.truth import is_simulated
from ctfix.stopping import written_whole

_HEADROOM_BYTES = 1 << 20  # flats, darks and metadata
_LARGEST_GRID = 16384


def described_scanner(keys: Keys) -> CircularProjector:
    """The projector of the scanner that the keys describe, with a flat, unmirrored detector."""
    unset = [key for key in ("columns", "views", "pixel_mm") if not getattr(keys, key)]
    if missing := missing_keys(keys) + unset:
        settings = " ".join(f"--set {key}=..." for key in dict.fromkeys(missing))
        raise InputError(f"The profile does not describe a whole scanner. Add {settings}")
    if problem := impossibility(keys):
        raise InputError(f"{problem[0]} is {getattr(keys, problem[0])}, but {problem[1]}.")
    assert keys.views and keys.arc_deg
    angles_deg = keys.start_deg + np.arange(keys.views) * keys.arc_deg / keys.views
    angles_rad = np.radians(angles_deg if keys.rotation == "clockwise" else -angles_deg)
    return ideal_projector(keys.model_copy(update={"rows": keys.rows or 1}), angles_rad)


def check_output(output: Path, overwrite: bool, source: Path | None) -> None:
    if output.exists() and not (overwrite and is_simulated(output)):
        raise InputError(f"{output}: exists. --overwrite replaces only an earlier simulation.")
    if source and output.exists() and source.samefile(output):
        raise InputError(f"{output}: is the input, which ctfix never changes. Give another name.")
    if not output.parent.is_dir():
        raise InputError(f"{output.parent}: no such folder. Create it first.")


def simulate(
    output: Path,
    specimen: Specimen,
    keys: Keys,
    exposure: Exposure,
    overflow: float,
    backend: Backend,
) -> None:
    """Check that the scan is possible and fits on the disk, then write it whole or not at all."""
    check_beam(exposure.kvp, specimen.materials)
    A = replace(described_scanner(keys), backend=replace(backend, scratch=output.parent))
    geometry, grid = A.geometry, specimen_grid(A.grid, overflow)
    if grid.field_radius_mm >= geometry.source_to_axis_mm or not 0 < grid.size <= _LARGEST_GRID:
        raise InputError("The object would reach the source, or is too large. Lower --truncate.")
    file_bytes = 4 * (math.prod(geometry.projection_shape) + math.prod(A.grid.shape))
    scratch = sum(backend.scratch_bytes(*[geometry.projection_shape] * len(specimen.materials)))
    check_space(output, output.parent, [(file_bytes, scratch)])
    with written_whole(output, is_result=True) as partial:
        _try_to_allocate(partial, file_bytes)
        write_scan(partial, specimen, A, exposure, overflow)
        _apply_flips(partial, keys)


def _try_to_allocate(path: Path, size: int) -> None:
    """Raise now if the file cannot grow so large: HDF5 would crash on meeting a quota."""
    if sys.platform == "linux":
        try:
            with path.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, size + _HEADROOM_BYTES)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):  # these mean: no fallocate here
                raise


def _apply_flips(path: Path, keys: Keys) -> None:
    """Mirror the stored frames and angles as the keys say, which reading will undo."""
    with h5py.File(path, "r+") as file:
        stored, exchange = file["ctfix/geometry"].attrs, file["exchange"]
        stored.update(keys.model_dump(include={"rotation", "flip_rows", "flip_columns"}))
        if keys.rotation != "clockwise":
            exchange["theta"][...] = -exchange["theta"][()]
        flips = (keys.flip_rows, "centre_row"), (keys.flip_columns, "axis_column")
        for axis, (flipped, centre) in enumerate(flips):
            if flipped:
                stored[centre] = exchange["data"].shape[axis + 1] - 1 - stored[centre]
                for frames in (exchange[name] for name in ("data", "data_white", "data_dark")):
                    for index, frame in enumerate(frames):
                        frames[index] = np.flip(frame, axis)
