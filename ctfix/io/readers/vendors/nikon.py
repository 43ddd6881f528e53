"""Nikon and X-Tek: ``NAME.xtekct`` and ``NAME_0001.tif`` upwards."""

import math
from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import child, refuse
from ctfix.io.readers.vendors.fields import (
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
# The frames show the sample as seen from the detector.
CONVENTION = {"rotation": "clockwise", "flip_columns": True}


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
    path, lean_deg = fields.path, fields.get("XTekCT/ObjectTilt") or 0
    if abs(lean_deg) > LAMINOGRAPHY_DEG:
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
    square = math.cos(math.radians(lean_deg))  # the distances are measured square to the axis
    metadata = fields.pick(white_level="XTekCT/WhiteLevel", kvp="Xrays/XraykV") | {
        "source_to_axis_mm": to_axis * square,
        "source_to_detector_mm": to_detector * square,
        "pixel_mm": pitch(row_mm, column_mm),
    }
    raised = fields.get("XTekCT/DetectorOffsetY") or 0
    folder = child(path.parent, last_part(fields.text("XTekCT/InputFolderName"))) or path.parent
    separator = fields.values.get("xtekct/inputseparator", "_")
    centre_row, warps = (rows - 1) / 2 + raised / row_mm, None
    if lean_deg:
        centre_row, warp = _upright(lean_deg, centre_row, (columns - 1) / 2, to_detector / row_mm)
        warps = np.tile(warp, (views, 1, 1))
    return cone_scan(
        fields,
        "Nikon",
        find_frames(folder, name + separator, path.stem + separator),
        1,
        shape,
        metadata | CONVENTION,
        convention=tuple(CONVENTION),
        angles_deg=_angles(fields, views),
        hints={"centre_row": centre_row} if raised or lean_deg else {},
        stored_axis_column=(columns - 1) / 2 + _axis_mm(fields, to_detector / to_axis) / column_mm,
        warps=warps,
    )


def _axis_mm(fields: Fields, magnification: float) -> float:
    """From the detector's middle to the axis's shadow, along the stored columns.

    Newer files give the axis's offset at the sample; older ones at the detector's top and bottom.
    """
    top, bottom = (fields.get(f"XTekCT/CentreOfRotation{end}") or 0 for end in ("Top", "Bottom"))
    at_sample = fields.get("XTekCT/ObjectOffsetX")
    shadow = at_sample * magnification if at_sample else (top + bottom) / 2
    return shadow - (fields.get("XTekCT/DetectorOffsetX") or 0)


def _upright(
    lean_deg: float, row: float, column: float, distance: float
) -> tuple[float, np.ndarray]:
    """For an axis whose top leans away from the source, a detector that leans with it.

    That shares the pixel nearest to the source, ``distance`` rows away. Returns its row that is
    level with the source, and the matrix from its pixels to the stored ones.
    """
    cosine, sine = math.cos(math.radians(lean_deg)), math.sin(math.radians(lean_deg))
    centring = np.array([[1, 0, -column], [0, 1, -row], [0, 0, 1]])
    leaning = np.array([[1, 0, 0], [0, cosine, 0], [0, -sine / distance, 1]])
    return row + distance * sine, np.linalg.inv(centring) @ leaning @ centring


def _angles(fields: Fields, views: int) -> np.ndarray:
    """The nominal ones, unless the vendor's own program is told to use the measured ones."""
    table = child(fields.path.parent, f"{fields.path.stem}.ang", "_ctdata.txt")
    if table and fields.is_on("CTPro/AngleFile_Use"):
        turned = angle_table(table, 1, views)
    else:
        turned = np.arange(views) * fields["XTekCT/AngularStep"]
    return (fields.get("XTekCT/InitialAngle") or 0) + turned - turned[0]
