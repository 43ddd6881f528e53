"""Nikon and X-Tek: ``NAME.xtekct`` and ``NAME_0001.tif`` upwards."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import find_child, find_series, unsupported_scan
from ctfix.io.readers.units import pixel_key
from ctfix.io.readers.vendors.metadata import MetadataFile, only_file, read_angles
from ctfix.scan import Scan

LAMINOGRAPHY_DEG = 5
# The frames show the sample as seen from the detector.
CONVENTION = {"rotation": "clockwise", "flip_columns": True}


def read(files: list[Path]) -> Iterator[Scan]:
    # NAME_01.xtekct is a second reconstruction of the frames of NAME.xtekct.
    by_frames = {}
    for path in sorted(files, key=lambda path: len(path.name), reverse=True):
        if path.suffix.lower() == ".xtekhelixct":
            raise unsupported_scan(path, "helical")
        meta = MetadataFile.from_ini(path)
        by_frames[meta.text("XTekCT/InputName") or meta.text("XTekCT/Name")] = meta
    only_file([meta.path for meta in by_frames.values()])
    yield _read_scan(*by_frames.popitem())


def _read_scan(name: str, meta: MetadataFile) -> Scan:
    path, tilt_deg = meta.path, meta.get("XTekCT/ObjectTilt") or 0
    if abs(tilt_deg) > LAMINOGRAPHY_DEG:
        raise unsupported_scan(path, "laminography")
    if (unit := meta.text("XTekCT/Units").lower()) not in ("", "mm"):
        raise InputError(f"{path}: its lengths are in {unit!r}, and only mm can be read.")
    shape = meta.shape("XTekCT/Projections", "XTekCT/DetectorPixelsY", "XTekCT/DetectorPixelsX")
    views, rows, columns = shape
    row_mm, column_mm = (meta.length(f"XTekCT/DetectorPixelSize{axis}") for axis in "YX")
    to_axis, to_detector = meta.length("XTekCT/SrcToObject"), meta.length("XTekCT/SrcToDetector")
    cosine = math.cos(math.radians(tilt_deg))  # ctfix's distances are perpendicular to the axis
    keys = meta.pick(white_level="XTekCT/WhiteLevel", kvp="Xrays/XraykV") | {
        "source_to_axis_mm": to_axis * cosine,
        "source_to_detector_mm": to_detector * cosine,
        "pixel_mm": pixel_key(row_mm, column_mm),
    }
    raised = meta.get("XTekCT/DetectorOffsetY") or 0
    # The stored path is another computer's, so only its last name counts.
    folder = find_child(path.parent, PureWindowsPath(meta.text("XTekCT/InputFolderName")).name)
    separator = meta.values.get("xtekct/inputseparator", "_")
    centre_row, warps = (rows - 1) / 2 + raised / row_mm, None
    if tilt_deg:
        centre_row, warp = _tilt_warp(tilt_deg, centre_row, (columns - 1) / 2, to_detector / row_mm)
        warps = np.tile(warp, (views, 1, 1))
    found = find_series(folder or path.parent, name + separator, path.stem + separator)
    offset_mm = _axis_offset_mm(meta, to_detector / to_axis)
    return replace(
        meta.cone_scan("Nikon", found, 1, shape, keys, convention=CONVENTION),
        angles_deg=_view_angles(meta, views),
        hints={"centre_row": centre_row} if raised or tilt_deg else {},
        stored_axis_column=(columns - 1) / 2 + offset_mm / column_mm,
        warps=warps,
    )


def _axis_offset_mm(meta: MetadataFile, magnification: float) -> float:
    """The centre of rotation's offset from the detector's middle, along the stored columns.

    Newer files give the axis's offset at the sample; older ones at the detector's top and bottom.
    """
    top, bottom = (meta.get(f"XTekCT/CentreOfRotation{end}") or 0 for end in ("Top", "Bottom"))
    at_sample = meta.get("XTekCT/ObjectOffsetX")
    shadow = at_sample * magnification if at_sample else (top + bottom) / 2
    return shadow - (meta.get("XTekCT/DetectorOffsetX") or 0)


def _tilt_warp(
    tilt_deg: float, row: float, column: float, distance: float
) -> tuple[float, np.ndarray]:
    """Define a virtual detector parallel to an axis whose top tilts away from the source.

    It shares the real one's pixel (``row``, ``column``), which is nearest to the source, at
    ``distance`` rows. Returns its centre row, and the matrix from its pixels to the stored ones.
    """
    cosine, sine = math.cos(math.radians(tilt_deg)), math.sin(math.radians(tilt_deg))
    centring = np.array([[1, 0, -column], [0, 1, -row], [0, 0, 1]])
    tilting = np.array([[1, 0, 0], [0, cosine, 0], [0, -sine / distance, 1]])
    return row + distance * sine, np.linalg.inv(centring) @ tilting @ centring


def _view_angles(meta: MetadataFile, views: int) -> np.ndarray:
    """The nominal angles, unless the file tells Nikon's own program to use the measured ones."""
    table = find_child(meta.path.parent, f"{meta.path.stem}.ang", "_ctdata.txt")
    if table and meta.is_on("CTPro/AngleFile_Use"):
        turned = read_angles(table, 1, views)
    else:
        turned = np.arange(views) * meta["XTekCT/AngularStep"]
    return (meta.get("XTekCT/InitialAngle") or 0) + turned - turned[0]
