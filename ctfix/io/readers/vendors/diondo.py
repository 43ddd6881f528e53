"""Diondo: ``NAME.xml`` and ``Projection/_HEIGHT_0000.raw``. Not checked against a real file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.io.readers.files import RAW, files_in, find_child, numbered_files
from ctfix.io.readers.units import pixel_key
from ctfix.io.readers.vendors.metadata import MetadataFile, only_file
from ctfix.scan import Scan

CONVENTION = {"rotation": "counterclockwise"}
_OTHER_MODES = {"ScanParameter/HelixMode": "helical", "ScanParameter/Laminography": "laminography"}


def read(files: list[Path]) -> Iterator[Scan]:
    meta = MetadataFile.from_xml(path := only_file(files))
    meta.refuse_modes(_OTHER_MODES)
    shape = views, _, _ = meta.shape(
        "Recon/ProjectionCount", "Recon/ProjectionDimY", "Recon/ProjectionDimX"
    )
    keys = {
        "source_to_axis_mm": meta.length("Geometrie/SourceObjectDist"),
        "source_to_detector_mm": meta.length("Geometrie/SourceDetectorDist"),
        "pixel_mm": pixel_key(*(meta.length(f"Recon/ProjectionPixelSize{axis}") for axis in "YX")),
    }
    step = 360 / (meta.get("Recon/ProjectionCountPer360deg") or views)
    images = files_in(find_child(path.parent, "Projection") or path.parent / "Projection", RAW)
    # Each height that was scanned is a section. The stored axis is unused: its unit is unknown.
    heights = sorted({image.stem.rpartition("_")[0] for image in images}) or [""]
    for height in heights:
        found = numbered_files(images, f"{height}_")
        scan = meta.cone_scan("Diondo", found, 0, shape, keys, CONVENTION)
        yield replace(scan, angles_deg=np.arange(views) * step)
