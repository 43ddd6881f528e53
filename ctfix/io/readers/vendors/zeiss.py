"""Zeiss Xradia: one ``.txrm`` compound file."""

from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import reading
from ctfix.io.readers.images.raw import one_by_one
from ctfix.io.readers.vendors.compound import CompoundFile
from ctfix.io.readers.vendors.fields import only
from ctfix.scan import Frames, Scan, check_size

# The frames are stored from the bottom row up.
CONVENTION = {"rotation": "counterclockwise", "flip_rows": True}
_INTEGERS = 5
_TYPES = {_INTEGERS: "<u2", 10: "<f4"}
_TYPES_BY_SIZE = {np.dtype(name).itemsize: name for name in _TYPES.values()}
_CONE = 1
_FRAMES_PER_FOLDER = 100


def read(files: list[Path]) -> tuple[Scan]:
    scans = [f for f in files if not f.stem.lower().endswith(("drift", "warmup"))] or files
    with reading(path := only(scans)):
        return (_scan(path, CompoundFile(path)),)


def _scan(path: Path, file: CompoundFile) -> Scan:
    def values(name: str, dtype: str = "<f4") -> np.ndarray:
        return file.read(name, dtype)

    def whole(name: str) -> int:
        return int(values(name, "<u4")[:1].sum())

    def number(name: str) -> float:
        return float(values(name)[:1].sum())

    def reference(name: str) -> Frames:
        """Its size gives its type, which files record in various places or not at all."""
        return frames([name], _TYPES_BY_SIZE.get(file.size(name) // (rows * columns), "<f4"))

    def frames(names: list[str], dtype: str) -> Frames:
        for name in names:
            if file.size(name) != rows * columns * np.dtype(dtype).itemsize:
                raise InputError(f"{path}: {name} is missing, or not {columns} x {rows} pixels.")

        @reading(path)
        def read_one(index: int, part: slice) -> np.ndarray:
            start, stop, step = part.indices(rows)
            image = file.read(names[index], dtype, start * columns, stop * columns)
            return image.reshape(-1, columns)[::step]

        return one_by_one((len(names), rows, columns), read_one)

    views, rows, columns = (
        whole(f"ImageInfo/{name}") for name in ("NoOfImages", "ImageHeight", "ImageWidth")
    )
    check_size(path, views, rows, columns)
    if whole("ImageInfo/AcquisitionMode") != 0:
        raise InputError(f"{path}: is not a tomography scan, by its AcquisitionMode.")
    if (pixel_type := whole("ImageInfo/DataType")) not in _TYPES:
        raise InputError(f"{path}: its pixels are of an unknown type, {pixel_type}.")
    if (taken := whole("ImageInfo/ImagesTaken") or views) < views:
        raise InputError(f"{path}: the scan stopped after {taken} of {views} projections.")
    angles = values("ImageInfo/Angles")[:views].astype(np.float64)
    if len(angles) < views:
        raise InputError(f"{path}: has {views} projections, but {len(angles)} angles.")

    voxel_mm = number("ImageInfo/PixelSize") / 1000
    metadata: dict[str, Any] = {"beam": "parallel", "pixel_mm": voxel_mm or None}
    if whole("ImageInfo/XrayGeometry") == _CONE:
        before, behind = (abs(number(f"ImageInfo/{end}toRADistance")) for end in "SD")
        metadata = {
            "beam": "cone",
            "source_to_axis_mm": before,
            "source_to_detector_mm": before + behind,
            "pixel_mm": voxel_mm * (before + behind) / before,
            "kvp": number("ImageInfo/Voltage") or None,
        }

    several = list(takewhile(file.size, (f"MultiReferenceData/Image{n}" for n in count(1))))
    flats = {
        float(view): reference(name)
        for view, name in zip(np.linspace(0, views - 1, len(several)), several, strict=True)
    }
    if not flats and file.size("ReferenceData/Image"):
        flats = {0: reference("ReferenceData/Image")}

    # Each frame is to be moved by its shift, so the steady pixel is read from behind it.
    shifts = [values(f"Alignment/{axis}-Shifts")[:views] for axis in "XY"]
    warps = None
    if all(len(shift) == views for shift in shifts) and np.any(shifts):
        warps = np.tile(np.eye(3), (views, 1, 1))
        warps[:, :2, 2] = -np.transpose(shifts)
    names = [f"ImageData{i // _FRAMES_PER_FOLDER + 1}/Image{i + 1}" for i in range(views)]
    centred = values("ReconSettings/CenterShift")
    return Scan(
        path=path,
        format="Zeiss Xradia",
        frames=frames(names, _TYPES[pixel_type]),
        angles_deg=angles,
        flats=flats,
        metadata={"detector": "flat", **metadata, **CONVENTION},
        convention=tuple(CONVENTION),
        hints={"values": "counts"} if pixel_type == _INTEGERS else {},
        warps=warps,
        stored_axis_column=(columns - 1) / 2 - float(centred[0]) if centred.size else None,
    )
