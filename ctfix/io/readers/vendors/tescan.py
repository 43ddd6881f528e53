"""TESCAN, XRE and FleX-ray: ``data settings XRE.txt``, raw frames, flats and darks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.io.readers.files import find_series, unsupported_scan
from ctfix.io.readers.images.frames import frames_in_files
from ctfix.io.readers.vendors.metadata import MetadataFile
from ctfix.scan import Scan

CONVENTION = {"rotation": "counterclockwise"}


def read(files: list[Path]) -> Iterator[Scan]:
    # The other settings files are near-copies with longer names.
    meta = MetadataFile.from_ini(path := min(files, key=lambda path: len(path.name)))
    if "helic" in meta.text("Acquisition settings/Vertical mode").lower():
        raise unsupported_scan(path, "helical")
    shape = meta.shape(
        "Acquisition settings/total projections", "Camera settings/Rows", "Camera settings/Columns"
    )
    views, start = shape[0], meta["CT-parameters IN/Start angle"]
    sweep = meta["CT-parameters IN/Last angle"] - start
    per_turn = meta.get("Acquisition settings/projs_per_360")
    step = np.copysign(360 / per_turn, sweep) if per_turn else sweep / max(views - 1, 1)
    keys = meta.pick(
        source_to_axis_mm="CT-parameters IN/SOD",
        source_to_detector_mm="CT-parameters IN/SDD",
        pixel_mm="CT-parameters IN/Pixel size",
        kvp="Tube settings/kV set value",
    ) | {"description": meta.text("Scan info/scanner type")}
    # Positions count from the detector's edge, not from the middle of its first pixel.
    axis, centre = (meta.get(f"CT-parameters IN/{key}") for key in ("COR", "VC"))
    flats, darks = (list(find_series(path.parent, prefix).values()) for prefix in ("io", "di"))
    # Averaged flats come one from before the scan and, if asked for, one from after it.
    ends = len(flats) == 2 and meta.get("Acquisition settings/nr FF after")
    groups = {0: flats[:1], views - 1: flats[1:]} if ends else {0: flats}
    found = find_series(path.parent, meta.text("Acquisition settings/File base name") or "scan_")
    yield replace(
        meta.cone_scan("TESCAN", found, 0, shape, keys, convention=CONVENTION),
        angles_deg=start + step * np.arange(views),
        flats={view: frames_in_files(group) for view, group in groups.items() if group},
        darks=frames_in_files(darks) if darks else None,
        hints={"centre_row": centre - 0.5} if centre else {},
        stored_axis_column=axis - 0.5 if axis else None,
    )
