"""Comet YXLON: ``ScanParameter.xml`` and ``Projections/``. Not checked against a real file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.io.readers.files import RAW, TIFF, files_in, find_child, numbered_files, unsupported_scan
from ctfix.io.readers.units import pixel_key
from ctfix.io.readers.vendors.metadata import MetadataFile
from ctfix.scan import Scan


def read(files: list[Path]) -> Iterator[Scan]:
    meta = MetadataFile.from_xml(path := files[0])
    trajectory = meta.text("ConeBeamScanParameter/ScanTrajectory@type")
    if trajectory not in ("", "CircleTrajectory"):
        raise unsupported_scan(path, trajectory)
    shape = views, _, columns = meta.shape(
        "ScanTrajectory/NumberOfProjections", "ProjectionSize/Height", "ProjectionSize/Width"
    )
    # Distances and offsets are multiples of this.
    unit_mm = meta.length("ScanTrajectory/PixelPitch")
    row_mm, column_mm = meta.length("PixelSize/Height"), meta.length("PixelSize/Width")
    folder = find_child(path.parent, "Projections", "Projektionen") or path.parent
    images = files_in(folder, TIFF) or files_in(folder, RAW)
    prefixes = Counter(image.stem.rstrip("0123456789") for image in images)
    found = numbered_files(images, max(prefixes, key=prefixes.__getitem__, default=""))
    is_raw = bool(images) and images[0].suffix.lower() in RAW
    offset_mm = (meta.get("DejustmentParameter/HorizontalDetectorOffset") or 0) * unit_mm
    turned = np.arange(views) * meta["ScanTrajectory/Rotation"] / views
    # Only TIGRE's loader confirms these, so they are hints, which clear data overrule.
    convention = {"rotation": "counterclockwise", "flip_rows": is_raw}
    keys = {
        "source_to_axis_mm": meta.length("ScanTrajectory/Fod") * unit_mm,
        "source_to_detector_mm": meta.length("ScanTrajectory/Fdd") * unit_mm,
        "pixel_mm": pixel_key(row_mm, column_mm),
    }
    yield replace(
        meta.cone_scan("YXLON", found, 0 if 0 in found else 1, shape, keys),
        angles_deg=(meta.get("ScanTrajectory/StartAngle") or 0) + turned,
        hints=convention,
        convention=tuple(convention),
        stored_axis_column=(columns - 1) / 2 + offset_mm / column_mm,
    )
