"""The geometry in a NeXus entry."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.io.readers.files import unsupported_scan
from ctfix.io.readers.hdf5.values import first_value, length_mm, to_python, unit_of
from ctfix.io.readers.units import mm_per_unit, pixel_key

# Below this width over distance, a beam is parallel to within a pixel or so.
PARALLEL_FAN_RAD = 5e-4
_AXIS_FIELDS = ("x_rotation_axis_pixel_position", "estimated_cor_from_motor")
# What ESRF's nxtomo library adds to a detector, and the NXtomo definition lacks.
_ESRF_FIELDS = (
    *("image_key_control", "estimated_cor_from_motor", "field_of_view", "tomo_n"),
    *("transformations/rx", "transformations/ry", "transformations/rz"),
)


def read_geometry(
    entry: h5py.Group, detector: h5py.Group, shape: tuple[int, ...]
) -> dict[str, Any]:
    """The `Scan` fields of the geometry. NeXus measures both its distances from the sample."""
    source = detector.parent.get("source") or entry.get("instrument/source") or {}
    to_axis, behind = (length_mm(each.get("distance")) for each in (source, detector))
    magnification = (to_axis + behind) / to_axis if to_axis and behind else 1.0
    # The sample's pixel allows for any optics behind the scintillator; the camera's does not.
    voxel_mm = _pixel_mm(entry.get("sample", {}), 1) or _pixel_mm(detector, magnification)
    _, rows, columns = shape
    is_esrf = _is_from_esrf(entry, detector)
    metadata, hints = _read_flips(entry, detector), dict[str, Any]()
    if _is_mcstas(entry):
        metadata["rotation"] = "counterclockwise"
    elif is_esrf:  # ESRF's nabu assumes this too, but the converter never checked the direction
        hints["rotation"] = "counterclockwise"
    if not (to_axis and behind):
        if re.search("synchrotron|neutron", str(first_value(source.get("type"))), re.IGNORECASE):
            hints["beam"] = "parallel"
    elif voxel_mm and columns * voxel_mm[1] < PARALLEL_FAN_RAD * to_axis:
        metadata["beam"], magnification = "parallel", 1.0
    else:
        metadata |= {"source_to_axis_mm": to_axis, "source_to_detector_mm": to_axis + behind}
        metadata["beam"] = "cone" if rows > 1 else "fan"
    if voxel_mm:
        row_mm, column_mm = (float(f"{size * magnification:.12g}") for size in voxel_mm)
        metadata["pixel_mm"] = pixel_key(row_mm, column_mm)
    return {
        "metadata": metadata,
        "hints": hints,
        "convention": ("rotation",) if "rotation" in hints else (),
        "stored_axis_column": _read_axis_column(detector, columns, is_esrf),
    }


def check_stage_travel(
    path: Path, entry: h5py.Group, detector: h5py.Group, rows: int
) -> tuple[Finding, ...]:
    """Warn if the sample's stage moved during the projections, and refuse a helical scan."""
    pixel_mm = _pixel_mm(entry.get("sample", {}), 1) or _pixel_mm(detector, 1)
    is_view, findings = np.ravel(detector["image_key"]) == 0, []
    for name in (f"sample/{axis}_translation" for axis in "xyz"):
        dataset = entry.get(name)
        if not (pixel_mm and getattr(dataset, "shape", None) == is_view.shape):
            continue
        pixels = dataset[()][is_view] * mm_per_unit(unit_of(dataset)) / pixel_mm[0]
        if abs(pixels[-1] - pixels[0]) > max(rows / 4, 0.9 * np.ptp(pixels), 10):
            raise unsupported_scan(path, "helical or tiled")
        if np.ptp(pixels) > 1:
            note = f"{name} varies by {np.ptp(pixels):.1f} pixels, which was not corrected."
            findings.append(Finding("warn", note))
    return tuple(findings)


def _is_mcstas(entry: h5py.Group) -> bool:
    """Whether the entry has McStas axes, as ESRF's do since version 2.0 even without saying so."""
    if system := to_python(entry.attrs.get("NeXus_Coordinate_System")):
        return str(system).strip().lower() == "mcstas"
    version = to_python(entry.attrs.get("version"))
    return isinstance(version, int | float) and version >= 2 and "definition" in entry.attrs


def _is_from_esrf(entry: h5py.Group, detector: h5py.Group) -> bool:
    """Whether nxtomomill or its library wrote the entry. Other writers' axes are unknown."""
    has_version = "version" in entry.attrs and "definition" in entry.attrs
    return has_version or _is_mcstas(entry) or any(name in detector for name in _ESRF_FIELDS)


def _read_flips(entry: h5py.Group, detector: h5py.Group) -> dict[str, Any]:
    """The flip keys. ESRF states a flip as half a turn about an axis of its coordinate system."""
    upright, level = ("ry", "rx") if _is_mcstas(entry) else ("rz", "ry")
    keys = {}
    for key, flag, axis in (("flip_columns", "x", upright), ("flip_rows", "y", level)):
        is_turned = first_value(detector.get(f"transformations/{axis}")) in (180, -180)
        keys[key] = is_turned or first_value(detector.get(f"{flag}_flipped"))
    return keys


def _read_axis_column(detector: h5py.Group, columns: int, is_esrf: bool) -> float | None:
    """The stored centre of rotation, as a column.

    NXtomo defines a column, but nxtomomill writes an offset from the middle. The writer's own
    meaning is taken, unless only the other puts the axis on the detector.
    """
    values = (first_value(detector.get(name)) for name in _AXIS_FIELDS)
    value = next((one for one in values if isinstance(one, int | float)), None)
    if value is None:
        return None
    offset = (columns - 1) / 2 + value
    readings = (offset, value) if is_esrf else (value, offset)
    return next((column for column in readings if 0 < column < columns - 1), None)


def _pixel_mm(group: h5py.Group, magnification: float) -> tuple[float, float] | None:
    row_mm, column_mm = (length_mm(group.get(f"{axis}_pixel_size")) for axis in "yx")
    return ((row_mm or column_mm) / magnification, column_mm / magnification) if column_mm else None
