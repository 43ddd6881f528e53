"""Waygate and GE phoenix: ``NAME.pca`` and ``NAME00001.tif`` upwards."""

from pathlib import Path

import numpy as np

from ctfix.io.readers.files import child, refuse
from ctfix.io.readers.vendors.fields import (
    Fields,
    angle_table,
    cone_scan,
    find_frames,
    only,
    unapplied,
)
from ctfix.scan import Scan

_OTHER_MODES = {"Multiscan/Active": "multi-part", "Trajectory/Active": "helical or free-path"}
_ANGLE_COLUMN = 4  # RS in the .pcj


def read(files: list[Path]) -> tuple[Scan]:
    fields = Fields.from_ini(path := only(files))
    for key, kind in _OTHER_MODES.items():
        if fields.is_on(key):
            raise refuse(path, kind)
    if (fields.get("VSensor/NumTiles") or 1) > 1:
        raise refuse(path, "tiled")
    if abs(fields.get("Geometry/Tilt") or 0) > 5:
        raise refuse(path, "laminography")
    shape = views, _, columns = fields.shape("CT/NumberImages", "Image/DimY", "Image/DimX")
    to_axis, to_detector = fields.length("Geometry/FOD"), fields.length("Geometry/FDD")
    metadata = fields.pick(white_level="Image/FreeRay", kvp="Xray/Voltage") | {
        "source_to_axis_mm": to_axis,
        "source_to_detector_mm": to_detector,
        # From the voxel, which allows for binning; rounded to the digits that it has.
        "pixel_mm": round(fields.length("Geometry/VoxelSizeX") * to_detector / to_axis, 6),
    }
    if motors := child(path.parent, f"{path.stem}.pcj"):
        angles = angle_table(motors, _ANGLE_COLUMN, views)
    else:
        angles = np.arange(views) * fields["CT/RotationSector"] / views
    recipe = child(path.parent, f"{path.stem}.pcr")
    has_drift = recipe and Fields.from_ini(recipe).text("SCO_Values/SCO_0_X")
    scan = cone_scan(
        fields,
        "Waygate",
        find_frames(path.parent, path.stem, f"{path.stem}_"),
        1,
        shape,
        metadata,
        angles_deg=angles,
        findings=unapplied("drift table (.pcr)", has_drift),
        stored_axis_column=(columns - 1) / 2 + (fields.get("Geometry/CalibValue") or 0),
    )
    return (scan,)
