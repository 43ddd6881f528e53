"""TESCAN, XRE and FleX-ray: ``data settings XRE.txt``, raw frames, flats and darks."""

from pathlib import Path

import numpy as np

from ctfix.io.readers.files import refuse
from ctfix.io.readers.images.frames import reference_frames
from ctfix.io.readers.vendors.fields import Fields, cone_scan, find_frames
from ctfix.scan import Scan

CONVENTION = {"rotation": "counterclockwise"}


def read(files: list[Path]) -> tuple[Scan]:
    # The others are near-copies with longer names.
    fields = Fields.from_ini(path := min(files, key=lambda path: len(path.name)))
    if "helic" in fields.text("Acquisition settings/Vertical mode").lower():
        raise refuse(path, "helical")
    shape = fields.shape(
        "Acquisition settings/total projections", "Camera settings/Rows", "Camera settings/Columns"
    )
    views, start = shape[0], fields["CT-parameters IN/Start angle"]
    sweep = fields["CT-parameters IN/Last angle"] - start
    per_turn = fields.get("Acquisition settings/projs_per_360")
    step = np.copysign(360 / per_turn, sweep) if per_turn else sweep / max(views - 1, 1)
    metadata = fields.pick(
        source_to_axis_mm="CT-parameters IN/SOD",
        source_to_detector_mm="CT-parameters IN/SDD",
        pixel_mm="CT-parameters IN/Pixel size",
        kvp="Tube settings/kV set value",
    ) | {"description": fields.text("Scan info/scanner type")}
    # Positions count from the detector's edge, not from the middle of its first pixel.
    axis, centre = (fields.get(f"CT-parameters IN/{key}") for key in ("COR", "VC"))
    flats, darks = (list(find_frames(path.parent, prefix).values()) for prefix in ("io", "di"))
    # Averaged flats come one from before the scan and, if asked for, one from after it.
    ends = len(flats) == 2 and fields.get("Acquisition settings/nr FF after")
    groups = {0: flats[:1], views - 1: flats[1:]} if ends else {0: flats}
    scan = cone_scan(
        fields,
        "TESCAN",
        find_frames(path.parent, fields.text("Acquisition settings/File base name") or "scan_"),
        0,
        shape,
        metadata | CONVENTION,
        convention=tuple(CONVENTION),
        angles_deg=start + step * np.arange(views),
        flats={view: reference_frames(group) for view, group in groups.items() if group},
        darks=reference_frames(darks),
        hints={"centre_row": centre - 0.5} if centre else {},
        stored_axis_column=axis - 0.5 if axis else None,
    )
    return (scan,)
