"""A DICOM series, classic or enhanced, as slices in order along their normal."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.misc import is_dicom
from pydicom.pixels import iter_pixels

from ctfix.data import Finding, Unit, Volume
from ctfix.errors import InputError
from ctfix.readers.files import child, files_in, reading
from ctfix.scan import Frames, Stack, check_size

# Scanners break small rules of the standard all the time. What matters is raised as an error.
warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.(filereader|valuerep)")

_FRAME_GROUPS = (
    *("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence"),
    *("PixelValueTransformationSequence", "FrameVOILUTSequence", "CTXRayDetailsSequence"),
)
_GROUP_LISTS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_PLANE = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")


@dataclass(frozen=True)
class _Slice:
    path: Path
    header: Dataset
    frame: int | None = None  # within an enhanced file


def dicom_files(path: Path) -> list[Path]:
    """The DICOM files at a path, whatever their names; below it too if there is a DICOMDIR."""
    if path.is_dir():
        folders = [path, *sorted(path.rglob("*/"))] if child(path, "DICOMDIR") else [path]
        files = [file for folder in folders for file in files_in(folder)]
    else:
        files = [path]
    return [file for file in files if file.suffix.lower() == ".dcm" or is_dicom(file)]


def read(path: Path, files: list[Path], wanted: str | None) -> Stack:
    slices = _one_series(path, [each for file in files for each in _slices(file)], wanted)
    slices, gaps = _in_order(path, slices)
    first = slices[0].header
    shape = (len(slices), int(first.Rows), int(first.Columns))
    check_size(path, *shape)
    row_mm, column_mm = map(float, first.PixelSpacing)
    if not (0 < row_mm < np.inf and 0 < column_mm < np.inf and np.isfinite(gaps).all()):
        raise InputError(f"{slices[0].path}: its PixelSpacing or its position is not usable.")
    step_mm = float(np.median(gaps) if gaps.size else first.get("SliceThickness") or row_mm)
    # ctfix states in its own series what DICOM has no attribute for.
    derivation = str(first.get("DerivationDescription", ""))
    spacing = None if derivation.endswith("uncalibrated") else (step_mm, row_mm, column_mm)
    unit = "HU" if first.get("RescaleType", "HU") in ("HU", "", None) else "unknown"
    if stated := re.search("unit: (1/mm|1/pixel)", derivation):
        unit = stated[1]
    findings = []
    if gaps.size and np.ptp(gaps) > 0.02 * step_mm:
        note = f"Slices lie {gaps.min():.4g} to {gaps.max():.4g} mm apart; DICOM output keeps this."
        steps = gaps / gaps.min()
        if np.allclose(steps, np.rint(steps), atol=0.02) and np.mean(steps > 1.5) < 0.4:
            findings.append(Finding("warn", f"Slices seem to be missing. {note}"))
        else:
            findings.append(Finding("info", note))
    frames = Frames(shape, lambda indices, rows: _pixels([slices[i] for i in indices], rows))
    scanner = f"{first.get('Manufacturer') or ''} {first.get('ManufacturerModelName') or ''}"
    return Stack(
        path=path,
        format="DICOM",
        volume=Volume(frames, spacing, cast(Unit, unit)),
        headers=tuple(each.header for each in slices),
        metadata={"kvp": float(first.get("KVP") or 0) or None, "description": scanner.strip()},
        findings=tuple(findings),
    )


def _slices(path: Path) -> list[_Slice]:
    """A file's slices; reports, localisers and screenshots have none."""
    with reading(path):
        header = dcmread(path, stop_before_pixels=True)
        kind = header.file_meta.MediaStorageSOPClassUID
        is_placed = header.get("Modality") == "CT" and _PLANE[0] in header
        if not (is_placed or "CT Image" in kind.name) or "LOCALIZER" in header.get("ImageType", ()):
            return []
        if "Rows" not in header:
            raise EOFError("it ends before its image")
        header.remove_private_tags()
        if _GROUP_LISTS[1] not in header:
            slices = [_Slice(path, header)]
        else:
            shared, each = (header.get(name) or [] for name in _GROUP_LISTS)
            slices = [
                _Slice(path, _frame_header(header, [*shared, own], frame), frame)
                for frame, own in enumerate(each)
            ]
        if lacking := [name for name in _PLANE for s in slices if not s.header.get(name)]:
            raise InputError(f"{path}: has no {lacking[0]}, so its place and scale are unknown.")
        return slices


def _frame_header(whole: Dataset, groups: list[Dataset], frame: int) -> Dataset:
    """One frame of an enhanced file, described as a classic file would be."""
    header = Dataset({tag: item for tag, item in whole.items() if tag.group != 0x5200})
    for group in groups:
        for name in _FRAME_GROUPS:
            for item in group.get(name) or ():
                header.update(item)
    header.ReferencedFrameNumber = frame + 1
    return header


def _one_series(path: Path, slices: list[_Slice], wanted: str | None) -> list[_Slice]:
    by_uid = defaultdict(list)
    for each in slices:
        by_uid[str(each.header.get("SeriesInstanceUID"))].append(each)
    if not by_uid:
        raise InputError(f"{path}: holds DICOM files, but no CT slices among them.")
    numbers = {uid: str(group[0].header.get("SeriesNumber")) for uid, group in by_uid.items()}
    fitting = [uid for uid in by_uid if wanted in (None, uid, numbers[uid])]
    if len(fitting) == 1:
        return by_uid[fitting[0]]
    numbered = len(set(numbers.values())) == len(numbers)
    lines = [
        f"  --set series={numbers[uid] if numbered else uid}   {len(group)} slices, "
        f"{group[0].header.get('SeriesDescription') or 'no description'}"
        for uid, group in by_uid.items()
    ]
    raise InputError("\n".join([f"{path}: holds {len(by_uid)} series. Choose one:", *lines[:20]]))


def _in_order(path: Path, slices: list[_Slice]) -> tuple[list[_Slice], np.ndarray]:
    """Without copies of the same instance, and with the distances between neighbours."""
    slices = list(
        {(each.header.get("SOPInstanceUID"), each.frame): each for each in slices}.values()
    )
    grids = np.array(
        [
            [*header.ImageOrientationPatient, *header.PixelSpacing, header.Rows, header.Columns]
            for header in (each.header for each in slices)
        ],
        float,
    )
    if (odd := np.abs(grids - grids[0]).max(axis=1) > 1e-3).any():
        raise InputError(
            f"{slices[odd.argmax()].path}: differs in size, spacing or orientation from "
            f"{slices[0].path.name} of the same series. Move one kind to another folder."
        )
    positions = np.array([each.header.ImagePositionPatient for each in slices], float)
    heights = positions @ np.cross(grids[0, :3], grids[0, 3:6])
    order = np.argsort(heights, kind="stable")
    gaps = np.diff(heights[order])
    if gaps.size and gaps.min() < 1e-3 * grids[0, 6]:
        one, other = (slices[order[gaps.argmin() + i]].path.name for i in (0, 1))
        raise InputError(
            f"{path}: {one} and {other} lie at the same position, as in a series of several "
            "phases. Move each phase to a folder of its own."
        )
    return [slices[index] for index in order], gaps


def _pixels(slices: list[_Slice], rows: slice) -> np.ndarray:
    images = []
    for path, group in groupby(slices, lambda each: each.path):
        members = list(group)
        with reading(path):
            if members[0].frame is None:
                if "PixelData" not in (dataset := dcmread(path)):
                    raise EOFError("it ends within its image")
                stored = [dataset.pixel_array]
            else:
                stored = list(iter_pixels(path, indices=[each.frame or 0 for each in members]))
            for each, image in zip(members, stored, strict=True):
                slope = float(each.header.get("RescaleSlope") or 1)
                images.append(image[rows] * slope + float(each.header.get("RescaleIntercept") or 0))
    return np.stack(images, dtype=np.float32)
