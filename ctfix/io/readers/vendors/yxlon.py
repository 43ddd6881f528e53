"""Comet YXLON: ``ScanParameter.xml`` and ``Projections/``. Not checked against a real file."""

from collections import Counter
from pathlib import Path

import numpy as np

from ctfix.io.readers.files import RAW, TIFF, child, files_in, numbered, refuse
from ctfix.io.readers.images.raw import RawLayout
from ctfix.io.readers.vendors.fields import Fields, cone_scan, pitch
from ctfix.scan import Scan


def read(files: list[Path]) -> tuple[Scan]:
    fields = Fields.from_xml(path := files[0])
    trajectory = fields.text("ConeBeamScanParameter/ScanTrajectory@type")
    if trajectory not in ("", "CircleTrajectory"):
        raise refuse(path, trajectory)
    shape = views, rows, columns = fields.shape(
        "ScanTrajectory/NumberOfProjections", "ProjectionSize/Height", "ProjectionSize/Width"
    )
    # Distances and offsets are multiples of this.
    unit_mm = fields.length("ScanTrajectory/PixelPitch")
    row_mm, column_mm = fields.length("PixelSize/Height"), fields.length("PixelSize/Width")
    folder = child(path.parent, "Projections", "Projektionen") or path.parent
    images = files_in(folder, TIFF) or files_in(folder, RAW)
    prefixes = Counter(image.stem.rstrip("0123456789") for image in images)
    found = numbered(images, max(prefixes, key=prefixes.__getitem__, default=""))
    is_raw = bool(images) and images[0].suffix.lower() in RAW
    offset_mm = (fields.get("DejustmentParameter/HorizontalDetectorOffset") or 0) * unit_mm
    turned = np.arange(views) * fields["ScanTrajectory/Rotation"] / views
    # Only TIGRE's loader says so, hence hints, which clear data overrule.
    convention = {"rotation": "counterclockwise", "flip_rows": is_raw}
    scan = cone_scan(
        fields,
        "YXLON",
        found,
        0 if 0 in found else 1,
        shape,
        {
            "source_to_axis_mm": fields.length("ScanTrajectory/Fod") * unit_mm,
            "source_to_detector_mm": fields.length("ScanTrajectory/Fdd") * unit_mm,
            "pixel_mm": pitch(row_mm, column_mm),
        },
        RawLayout(np.dtype("<u2"), rows, columns) if is_raw else None,
        angles_deg=(fields.get("ScanTrajectory/StartAngle") or 0) + turned,
        hints=convention,
        convention=tuple(convention),
        stored_axis_column=(columns - 1) / 2 + offset_mm / column_mm,
    )
    return (scan,)
