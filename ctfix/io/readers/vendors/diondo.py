"""Diondo: ``NAME.xml`` and ``Projection/_HEIGHT_0000.raw``. Not checked against a real file."""

from pathlib import Path

import numpy as np

from ctfix.io.readers.files import RAW, child, files_in, numbered, refuse
from ctfix.io.readers.images.raw import RawLayout
from ctfix.io.readers.vendors.fields import Fields, cone_scan, only, pitch
from ctfix.scan import Scan

CONVENTION = {"rotation": "counterclockwise"}
_OTHER_MODES = {"ScanParameter/HelixMode": "helical", "ScanParameter/Laminography": "laminography"}


def read(files: list[Path]) -> tuple[Scan, ...]:
    fields = Fields.from_xml(path := only(files))
    for key, kind in _OTHER_MODES.items():
        if fields.is_on(key):
            raise refuse(path, kind)
    shape = views, rows, columns = fields.shape(
        "Recon/ProjectionCount", "Recon/ProjectionDimY", "Recon/ProjectionDimX"
    )
    metadata = {
        "source_to_axis_mm": fields.length("Geometrie/SourceObjectDist"),
        "source_to_detector_mm": fields.length("Geometrie/SourceDetectorDist"),
        "pixel_mm": pitch(*(fields.length(f"Recon/ProjectionPixelSize{axis}") for axis in "YX")),
    }
    step = 360 / (fields.get("Recon/ProjectionCountPer360deg") or views)
    images = files_in(child(path.parent, "Projection") or path.parent / "Projection", RAW)
    # Each height that was scanned is a part. The stored axis is left out: its unit is disputed.
    heights = sorted({image.stem.rpartition("_")[0] for image in images}) or [""]
    raw = RawLayout(np.dtype("<u2"), rows, columns)
    return tuple(
        cone_scan(
            fields,
            "Diondo",
            numbered(images, f"{height}_"),
            0,
            shape,
            metadata | CONVENTION,
            raw,
            convention=tuple(CONVENTION),
            angles_deg=np.arange(views) * step,
        )
        for height in heights
    )
