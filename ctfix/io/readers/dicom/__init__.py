"""A DICOM series, classic or enhanced, as slices in order along their normal."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.data import Finding, Volume
from ctfix.errors import InputError
from ctfix.io.readers.dicom.slices import Slice, slices_in
from ctfix.io.readers.dicom.values import padding_value, unit_of
from ctfix.scan import Frames, Stack, check_size


def read(path: Path, files: list[Path], wanted: str | None) -> Stack:
    """Read the series in ``files``. Of several, ``wanted`` gives the number or UID of one."""
    seen: dict[Any, Any] = {}
    slices = [each for file in files for each in slices_in(file, seen)]
    slices, gaps = _sort_by_position(path, _choose_series(path, slices, wanted))
    first = slices[0].header
    shape = (len(slices), int(first.Rows), int(first.Columns))
    check_size(path, *shape)
    row_mm, column_mm = map(float, first.PixelSpacing)
    if not (0 < row_mm < np.inf and 0 < column_mm < np.inf and np.isfinite(gaps).all()):
        raise InputError(f"{slices[0].path}: its PixelSpacing or its position is not usable.")
    step_mm = float(np.median(gaps) if gaps.size else first.get("SliceThickness") or row_mm)
    # DICOM has no attribute for an unknown pixel size, so ctfix notes that in its own series.
    derivation = str(first.get("DerivationDescription", ""))
    spacing = None if derivation.endswith("uncalibrated") else (step_mm, row_mm, column_mm)
    padding = padding_value(each.header for each in slices)
    frames = Frames.one_at_a_time(shape, lambda index, rows: slices[index].values(rows, padding))
    frames = replace(frames, files=tuple(each.path for each in slices))
    scanner = f"{first.get('Manufacturer') or ''} {first.get('ManufacturerModelName') or ''}"
    kvp = float(np.max(first.get("KVP") or 0))  # a dual-energy scan may state both
    return Stack(
        path=path,
        format="DICOM",
        volume=Volume.of(frames, spacing, unit_of(first)),
        padding_value=padding,
        headers=tuple(each.header for each in slices),
        metadata={"kvp": kvp or None, "description": scanner.strip()},
        findings=_check_spacing(gaps),
    )


def _check_spacing(gaps: np.ndarray) -> tuple[Finding, ...]:
    """Report uneven gaps between slices; whole multiples of one gap suggest missing files."""
    if not gaps.size or np.ptp(gaps) <= 0.02 * np.median(gaps):
        return ()
    note = f"Slices lie {gaps.min():.4g} to {gaps.max():.4g} mm apart; DICOM output keeps this."
    steps = gaps / gaps.min()
    if np.allclose(steps, np.rint(steps), atol=0.02) and np.mean(steps > 1.5) < 0.4:
        return (Finding("warn", f"Slices seem to be missing. {note}"),)
    return (Finding("info", note),)


def _choose_series(path: Path, slices: list[Slice], wanted: str | None) -> list[Slice]:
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


def _sort_by_position(path: Path, slices: list[Slice]) -> tuple[list[Slice], np.ndarray]:
    """Sort slices along their normal and drop duplicates. Also returns the gaps between, in mm."""
    # The position counts too, since some exporters give every slice the same UID.
    instances = {
        (each.header.get("SOPInstanceUID"), each.frame, *each.header.ImagePositionPatient): each
        for each in slices
    }
    slices = list(instances.values())
    headers = [each.header for each in slices]
    layouts = [[*h.ImageOrientationPatient, *h.PixelSpacing, h.Rows, h.Columns] for h in headers]
    grids = np.array(layouts, float)
    if (odd := np.abs(grids - grids[0]).max(axis=1) > 1e-3).any():
        raise InputError(
            f"{slices[odd.argmax()].path}: differs in size, spacing or orientation from "
            f"{slices[0].path.name} of the same series. Move one kind to another folder."
        )
    positions = np.array([header.ImagePositionPatient for header in headers], float)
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
