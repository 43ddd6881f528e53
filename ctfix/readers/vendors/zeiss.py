"""Zeiss Xradia: one ``.txrm`` compound file."""

from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import olefile

from ctfix.errors import InputError
from ctfix.readers.files import reading
from ctfix.readers.vendors.fields import only
from ctfix.scan import Frames, Scan, check_size

_INTEGERS = 5
_TYPES = {_INTEGERS: "<u2", 10: "<f4"}
_CONE = 1
_FRAMES_PER_FOLDER = 100


def read(files: list[Path]) -> tuple[Scan]:
    scans = [f for f in files if not f.stem.lower().endswith(("drift", "warmup"))] or files
    with reading(path := only(scans)):
        return (_scan(path, olefile.OleFileIO(path)),)


def _scan(path: Path, file: olefile.OleFileIO) -> Scan:
    lock = Lock()  # the streams share one file position

    def values(name: str, dtype: str = "<f4") -> np.ndarray:
        """Empty if there is no such stream."""
        with lock:
            return np.frombuffer(file.openstream(name).read() if file.exists(name) else b"", dtype)

    def whole(name: str) -> int:
        return int(values(name, "<u4")[:1].sum())

    def number(name: str) -> float:
        return float(values(name)[:1].sum())

    def frames(names: list[str], type_stream: str) -> Frames:
        dtype = _TYPES.get(whole(type_stream) or whole("ImageInfo/DataType"))
        if dtype is None:
            raise InputError(f"{path}: its pixels are of an unknown type, {whole(type_stream)}.")

        @reading(path)
        def read_part(indices: np.ndarray, part: slice) -> np.ndarray:
            return np.stack([values(names[i], dtype).reshape(rows, columns)[part] for i in indices])

        return Frames((len(names), rows, columns), read_part, is_slow=True)

    views, rows, columns = (
        whole(f"ImageInfo/{name}") for name in ("NoOfImages", "ImageHeight", "ImageWidth")
    )
    check_size(path, views, rows, columns)
    if whole("ImageInfo/AcquisitionMode") != 0:
        raise InputError(f"{path}: is not a tomography scan, by its AcquisitionMode.")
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

    flats = {}
    several = [name for name in file.listdir() if name[0].lower() == "multireferencedata"]
    count = sum(len(name) == 2 and name[1][5:].isdecimal() for name in several)
    for index, view in enumerate(np.linspace(0, views - 1, count)):
        name = f"MultiReferenceData/Image{index + 1}"
        flats[float(view)] = frames([name], "MultiReferenceData/ImageInfo/DataType")
    if not flats and file.exists("ReferenceData/Image"):
        flats = {0: frames(["ReferenceData/Image"], "ReferenceData/DataType")}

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
        frames=frames(names, "ImageInfo/DataType"),
        angles_deg=angles,
        flats=flats,
        metadata={"detector": "flat", **metadata},
        hints={"values": "counts"} if whole("ImageInfo/DataType") == _INTEGERS else {},
        warps=warps,
        stored_axis_column=(columns - 1) / 2 - float(centred[0]) if centred.size else None,
    )
