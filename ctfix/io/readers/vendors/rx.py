"""RX Solutions: ``unireconstruction.xml``, ``geom.csv`` with each view's pose, and ``Proj/``."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import find_child, find_series, unsupported_scan
from ctfix.io.readers.images.frames import series_frames
from ctfix.io.readers.vendors.metadata import MetadataFile, note_unapplied, parse_number
from ctfix.scan import Scan, check_size
from ctfix.settings.text_files import read_text

# A frame's prefix and number, then the separator, which a spreadsheet may have changed.
_PROJECTION = re.compile(r'(?:^|["\\/])proj[\\/]+([^\\/]*?)([0-9]+)\.tiff?[" ]*([;,\t])', re.I)
_UP = np.array([0.0, 1.0, 0.0])


def read(files: list[Path]) -> Iterator[Scan]:
    meta = MetadataFile.from_xml(path := files[0])
    table = find_child(path.parent, "geom.csv", "geometry.csv")
    if table is None:
        raise InputError(f"{path}: geom.csv, which has the angles, is not beside it. Copy it.")
    prefix, first, poses = _read_poses(table)
    source, centre, top, right = poses.swapaxes(0, 1)
    to_axis = meta.length("acquisitioninfo/geometry@sod")
    to_detector = meta.length("acquisitioninfo/geometry@sdd")
    if np.ptp(source @ _UP) > 1e-3 * to_axis:
        raise unsupported_scan(table, "helical or stacked")

    # The files give the detector's size in mm; the frames, or else the voxel, give it in pixels.
    extent_mm = 2 * np.linalg.norm([top - centre, right - centre], axis=-1).mean(axis=1)
    voxel_mm = meta.get("volume_acquisition/voxelSize@X") or meta.length("volume/voxelSize@X")
    rows, columns = (round(side / voxel_mm * to_axis / to_detector) for side in extent_mm)
    found = find_series(find_child(path.parent, "Proj") or path.parent, prefix)
    if found:
        _, height, width = series_frames(list(found.values())).shape
        if abs(height - width * rows / columns) < 1:
            rows, columns = height, width
    check_size(table, len(poses), rows, columns)
    pixel_mm = float(f"{extent_mm[1] / columns:.4g}")

    # The ideal detector is upright, faces the axis, and has its middle where the real one has.
    ahead = -(source - np.outer(source @ _UP, _UP))
    ahead /= np.linalg.norm(ahead, axis=1, keepdims=True)
    across = np.cross(ahead, _UP)
    raised_mm = float(np.mean((centre - source) @ _UP))
    middle = source + to_detector * ahead + raised_mm * _UP
    aside_mm = float(np.mean(np.sum((centre - middle) * across, axis=1)))
    up, shape = np.broadcast_to(_UP, across.shape), (len(poses), rows, columns)
    ideal = middle + aside_mm * across - source, across * pixel_mm, up * pixel_mm
    real = centre - source, (right - centre) * 2 / columns, (top - centre) * 2 / rows
    keys = meta.pick(kvp="acquisitioninfo/xray@voltage") | {
        "source_to_axis_mm": to_axis,
        "source_to_detector_mm": to_detector,
        "pixel_mm": pixel_mm,
        "centre_row": (rows - 1) / 2 + raised_mm / pixel_mm,
    }
    scan = meta.cone_scan("RX Solutions", found, first, shape, keys)
    has_drift = meta.text("conebeam/spot@horizontal").strip("0 ")
    yield replace(
        scan,
        angles_deg=np.degrees(np.unwrap(np.arctan2(source[:, 0], source[:, 2]))),
        findings=note_unapplied("spot drift", has_drift) + scan.findings,
        warps=np.linalg.solve(_pixel_to_ray(*real, shape), _pixel_to_ray(*ideal, shape)),
        stored_axis_column=(columns - 1) / 2 - aside_mm / pixel_mm,
    )


def _read_poses(table: Path) -> tuple[str, int, np.ndarray]:
    """Return the frames' prefix and first number, and ``[view, source|centre|top|right, xyz]``."""
    prefix, poses = "", {}
    for number, line in enumerate(read_text(table).splitlines(), 1):
        if match := _PROJECTION.search(line.lstrip()):
            cells = [cell.strip(' \t"') for cell in match.string[match.end() :].split(match[3])]
            where = f"{table}, line {number}: a coordinate"
            prefix = match[1]
            poses[int(match[2])] = [parse_number(cell, where) for cell in (cells + [""] * 12)[:12]]
    if not poses or len(poses) != max(poses) - min(poses) + 1:
        raise InputError(
            f"{table}: needs a line for each projection, starting with its file in Proj."
        )
    return prefix, min(poses), np.reshape([poses[view] for view in sorted(poses)], (-1, 4, 3))


def _pixel_to_ray(
    middle: np.ndarray, across: np.ndarray, up: np.ndarray, shape: tuple[int, int, int]
) -> np.ndarray:
    """Per view, the matrix from (column, row, 1) to the vector from the source to that pixel."""
    corner = middle - across * (shape[2] - 1) / 2 + up * (shape[1] - 1) / 2
    return np.stack([across, -up, corner], axis=-1)
