"""Nikon and X-Tek: ``NAME.xtekct`` and ``NAME_0001.tif`` upwards."""

from pathlib import Path

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.readers.files import child, refuse
from ctfix.readers.vendors.fields import (
    Fields,
    angle_table,
    cone_scan,
    find_frames,
    last_part,
    only,
    pitch,
)
from ctfix.scan import Scan

LAMINOGRAPHY_DEG = 5


def read(files: list[Path]) -> tuple[Scan]:
    # NAME_01.xtekct is a second reconstruction of the frames of NAME.xtekct.
    by_frames = {}
    for path in sorted(files, key=lambda path: len(path.name), reverse=True):
        if path.suffix.lower() == ".xtekhelixct":
            raise refuse(path, "helical")
        fields = Fields.from_ini(path)
        by_frames[fields.text("XTekCT/InputName") or fields.text("XTekCT/Name")] = fields
    only([fields.path for fields in by_frames.values()])
    return (_scan(*by_frames.popitem()),)


def _scan(name: str, fields: Fields) -> Scan:
    path, lean = fields.path, abs(fields.get("XTekCT/ObjectTilt") or 0)
    if lean > LAMINOGRAPHY_DEG:
        raise refuse(path, "laminography")
    if (unit := fields.text("XTekCT/Units").lower()) not in ("", "mm"):
        raise InputError(f"{path}: its lengths are in {unit!r}, and only mm can be read.")
    shape = fields.shape("XTekCT/Projections", "XTekCT/DetectorPixelsY", "XTekCT/DetectorPixelsX")
    views, rows, columns = shape
    row_mm, column_mm = (
        fields.length("XTekCT/DetectorPixelSizeY"),
        fields.length("XTekCT/DetectorPixelSizeX"),
    )
    to_axis, to_detector = (
        fields.length("XTekCT/SrcToObject"),
        fields.length("XTekCT/SrcToDetector"),
    )
    metadata = fields.pick(white_level="XTekCT/WhiteLevel", kvp="Xrays/XraykV") | {
        "source_to_axis_mm": to_axis,
        "source_to_detector_mm": to_detector,
        "pixel_mm": pitch(row_mm, column_mm),
    }
    at_object, top, bottom, raised = (
        fields.get(f"XTekCT/{key}") or 0
        for key in (
            "ObjectOffsetX",
            "CentreOfRotationTop",
            "CentreOfRotationBottom",
            "DetectorOffsetY",
        )
    )
    axis_mm = at_object * to_detector / to_axis + (top + bottom) / 2
    folder = child(path.parent, last_part(fields.text("XTekCT/InputFolderName"))) or path.parent
    separator = fields.values.get("xtekct/inputseparator", "_")
    note = Finding("warn", f"The axis leans {lean:.2g} degrees towards the source; not corrected.")
    return cone_scan(
        fields,
        "Nikon",
        find_frames(folder, name + separator, path.stem + separator),
        1,
        shape,
        metadata,
        angles_deg=_angles(fields, views),
        hints={"centre_row": (rows - 1) / 2 + raised / row_mm} if raised else {},
        stored_axis_column=(columns - 1) / 2 - axis_mm / column_mm,
        findings=(note,) if lean > 0.5 else (),
    )


def _angles(fields: Fields, views: int) -> np.ndarray:
    """The nominal ones, unless the vendor's own program is told to use the measured ones."""
    table = child(fields.path.parent, f"{fields.path.stem}.ang", "_ctdata.txt")
    if table and fields.is_on("CTPro/AngleFile_Use"):
        turned = angle_table(table, 1, views)
    else:
        turned = np.arange(views) * fields["XTekCT/AngularStep"]
    return (fields.get("XTekCT/InitialAngle") or 0) + turned - turned[0]
