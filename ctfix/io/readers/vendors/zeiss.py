"""Zeiss Xradia: one ``.txrm`` compound file."""

from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import reading
from ctfix.io.readers.vendors.metadata import only_file
from ctfix.scan import Frames, Scan, check_size

# The frames are stored from the bottom row up.
CONVENTION = {"rotation": "counterclockwise", "flip_rows": True}
_INTEGERS = 5
_TYPES = {_INTEGERS: "<u2", 10: "<f4"}
_TYPES_BY_SIZE = {np.dtype(name).itemsize: name for name in _TYPES.values()}
_CONE = 1
_FRAMES_PER_FOLDER = 100


def read(files: list[Path]) -> Iterator[Scan]:
    scans = [f for f in files if not f.stem.lower().endswith(("drift", "warmup"))] or files
    with reading(path := only_file(scans)):
        yield _read_scan(path)


def _read_scan(path: Path) -> Scan:
    from ctfix.io.readers.vendors.compound import CompoundFile  # only this format needs olefile

    file = CompoundFile(path)

    def integer(name: str) -> int:
        return int(file.read(name, "<u4")[:1].sum())

    def number(name: str) -> float:
        return float(file.read(name)[:1].sum())

    def flat(name: str) -> Frames:
        """Open a flat field. Its size gives its type, which files do not record reliably."""
        return frames([name], _TYPES_BY_SIZE.get(file.size(name) // (rows * columns), "<f4"))

    def frames(names: list[str], dtype: str) -> Frames:
        for name in names:
            if file.size(name) != rows * columns * np.dtype(dtype).itemsize:
                raise InputError(f"{path}: {name} is missing, or not {columns} x {rows} pixels.")

        @reading(path)
        def read_one(index: int, span: slice) -> np.ndarray:
            start, stop, step = span.indices(rows)
            image = file.read(names[index], dtype, slice(start * columns, stop * columns))
            return image.reshape(-1, columns)[::step]

        return Frames.one_at_a_time((len(names), rows, columns), read_one)

    views, rows, columns = (
        integer(f"ImageInfo/{name}") for name in ("NoOfImages", "ImageHeight", "ImageWidth")
    )
    check_size(path, views, rows, columns)
    if integer("ImageInfo/AcquisitionMode") != 0:
        raise InputError(f"{path}: is not a tomography scan, by its AcquisitionMode.")
    if (pixel_type := integer("ImageInfo/DataType")) not in _TYPES:
        raise InputError(f"{path}: its pixels are of an unknown type, {pixel_type}.")
    if (taken := integer("ImageInfo/ImagesTaken") or views) < views:
        raise InputError(f"{path}: the scan stopped after {taken} of {views} projections.")
    angles = file.read("ImageInfo/Angles")[:views].astype(np.float64)
    if len(angles) < views:
        raise InputError(f"{path}: has {views} projections, but {len(angles)} angles.")

    voxel_mm = number("ImageInfo/PixelSize") / 1000
    metadata: dict[str, Any] = {"beam": "parallel", "pixel_mm": voxel_mm or None}
    if integer("ImageInfo/XrayGeometry") == _CONE:
        to_axis, behind = (abs(number(f"ImageInfo/{end}toRADistance")) for end in "SD")
        metadata = {
            "beam": "cone",
            "source_to_axis_mm": to_axis,
            "source_to_detector_mm": to_axis + behind,
            "pixel_mm": voxel_mm * (to_axis + behind) / to_axis,
            "kvp": number("ImageInfo/Voltage") or None,
        }

    several = list(takewhile(file.size, (f"MultiReferenceData/Image{n}" for n in count(1))))
    flat_names = several or list(filter(file.size, ["ReferenceData/Image"]))
    taken_at = np.linspace(0, views - 1, len(flat_names)).tolist()  # assumed to be evenly spread

    # A frame is aligned by moving it by its shift, so each pixel is read from minus that shift.
    shifts = [file.read(f"Alignment/{axis}-Shifts")[:views] for axis in "XY"]
    warps = None
    if all(len(shift) == views for shift in shifts) and np.any(shifts):
        warps = np.tile(np.eye(3), (views, 1, 1))
        warps[:, :2, 2] = -np.transpose(shifts)
    names = [f"ImageData{i // _FRAMES_PER_FOLDER + 1}/Image{i + 1}" for i in range(views)]
    offset = file.read("ReconSettings/CenterShift")
    return Scan(
        path=path,
        format="Zeiss Xradia",
        frames=frames(names, _TYPES[pixel_type]),
        angles_deg=angles,
        flats=dict(zip(taken_at, map(flat, flat_names), strict=True)),
        metadata={"detector": "flat", **metadata, **CONVENTION},
        convention=tuple(CONVENTION),
        hints={"values": "counts"} if pixel_type == _INTEGERS else {},
        warps=warps,
        stored_axis_column=(columns - 1) / 2 - float(offset[0]) if offset.size else None,
    )
