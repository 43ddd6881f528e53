"""Small scans of spheres as files, and ways to run ctfix on them."""

import json
import os
import subprocess
import sys
import time

import h5py
import numpy as np
import tifffile

from ctfix.pipeline.job import Job, Options
from ctfix.pipeline.run import run
from tests.operators import spheres

CTFIX = (sys.executable, "-m", "ctfix")


def save(path, geometry, data=None, flat=None, **keys):
    """Data Exchange with its geometry inside: line integrals, or counts if there is a flat."""
    keys = {
        "beam": geometry.beam,
        "pixel_mm": geometry.column_mm,
        "axis_column": geometry.axis_column,
        "values": "line_integrals" if flat is None else "counts",
        "rings": "false",
    } | keys
    if geometry.beam != "parallel":
        keys["source_to_axis_mm"] = geometry.source_to_axis_mm
        keys["source_to_detector_mm"] = geometry.source_to_detector_mm
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["exchange/data"] = spheres.exact_projections(geometry) if data is None else data
        file["exchange/theta"] = np.degrees(geometry.angles_rad)
        if flat is not None:
            file["exchange/data_white"] = flat
            file["exchange/data_dark"] = np.zeros_like(flat)
        file.create_group("ctfix/geometry").attrs.update(keys)
    return path


def small_scan(path, beam="fan", **keys):
    return save(path, spheres.scan(beam), **keys)


def small_stack(path, slices=3):
    """A multi-page TIFF of a disc."""
    radius = np.hypot(*np.mgrid[-32:32, -32:32] + 0.5)
    path.parent.mkdir(parents=True, exist_ok=True)
    images = np.repeat(np.clip(20 - radius, 0, 1)[None], slices, axis=0).astype(np.float32)
    tifffile.imwrite(path, images, photometric="minisblack")
    return path


def reconstruct(source, output, corrections=(), overwrite=False, **options):
    """``ctfix reconstruct`` in this process; returns the report."""
    job = Job(
        command="reconstruct",
        source=source,
        output=output,
        corrections=corrections,
        options=Options(engine="cpu", **options),
        overwrite=overwrite,
    )
    return run(job, lambda name, done, total: None)


def ctfix(*arguments, **how):
    command = [*CTFIX, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **how)


def start(*arguments, **how):
    command = [*CTFIX, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **how
    )


def wait_for(condition):
    """What ``condition`` returns, once that is true."""
    give_up = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.002)
    return result


def read_tiffs(folder):
    return np.stack([tifffile.imread(path) for path in sorted(folder.glob("*.tif"))])


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


def contents(folder):
    """Every file below the folder, with its bytes, and every folder, with None."""
    return {
        os.path.relpath(path, folder): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }
