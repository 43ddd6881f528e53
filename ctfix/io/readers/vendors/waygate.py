"""Waygate and GE phoenix: ``NAME.pca`` and ``NAME00001.tif`` upwards."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.io.readers.files import find_child, find_series, unsupported_scan
from ctfix.io.readers.vendors.metadata import MetadataFile, note_unapplied, only_file, read_angles
from ctfix.scan import Scan

_OTHER_MODES = {"Multiscan/Active": "multi-part", "Trajectory/Active": "helical or free-path"}
_ANGLE_COLUMN = 4  # RS in the .pcj


def read(files: list[Path]) -> Iterator[Scan]:
    meta = MetadataFile.from_ini(path := only_file(files))
    meta.refuse_modes(_OTHER_MODES)
    if (meta.get("VSensor/NumTiles") or 1) > 1:
        raise unsupported_scan(path, "tiled")
    if abs(meta.get("Geometry/Tilt") or 0) > 5:
        raise unsupported_scan(path, "laminography")
    shape = views, _, columns = meta.shape("CT/NumberImages", "Image/DimY", "Image/DimX")
    to_axis, to_detector = meta.length("Geometry/FOD"), meta.length("Geometry/FDD")
    keys = meta.pick(white_level="Image/FreeRay", kvp="Xray/Voltage") | {
        "source_to_axis_mm": to_axis,
        "source_to_detector_mm": to_detector,
        # From the voxel, which allows for binning; rounded to the digits that it has.
        "pixel_mm": round(meta.length("Geometry/VoxelSizeX") * to_detector / to_axis, 6),
    }
    if motors := find_child(path.parent, f"{path.stem}.pcj"):
        angles = read_angles(motors, _ANGLE_COLUMN, views)
    else:
        angles = np.arange(views) * meta["CT/RotationSector"] / views
    recipe = find_child(path.parent, f"{path.stem}.pcr")
    has_drift = recipe and MetadataFile.from_ini(recipe).text("SCO_Values/SCO_0_X")
    found = find_series(path.parent, path.stem, f"{path.stem}_")
    scan = meta.cone_scan("Waygate", found, 1, shape, keys)
    yield replace(
        scan,
        angles_deg=angles,
        findings=note_unapplied("drift table (.pcr)", has_drift) + scan.findings,
        stored_axis_column=(columns - 1) / 2 + (meta.get("Geometry/CalibValue") or 0),
    )
