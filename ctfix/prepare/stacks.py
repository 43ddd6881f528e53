"""The wanted slices of a stack, binned and finite, read once."""

from collections import Counter
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.data import Finding
from ctfix.prepare.normalise import Tally, line_integrals
from ctfix.prepare.passes import binned, stored
from ctfix.prepare.prepared import Prepared, choose_slices
from ctfix.scan import Frames, Stack
from ctfix.settings import Settings

if TYPE_CHECKING:
    from pydicom import Dataset


def prepare_stack(
    stack: Stack, settings: Settings, work: Workspace, slices: slice | None, binning: int
) -> Prepared:
    source, spacing = stack.volume.data, stack.volume.spacing_mm
    assert isinstance(source, Frames)
    deep = min(binning, len(source))
    taken = choose_slices(stack.path, slices, len(source), len(source) // deep)
    tally: Tally = []
    flat = binned(line_integrals(source, None, tally), binning, binning)

    def read(indices: np.ndarray, rows: slice) -> np.ndarray:
        first = (indices + taken.start) * deep
        return reduce(np.add, (flat.read(first + offset, rows) for offset in range(deep))) / deep

    frames = Frames((taken.stop - taken.start, *flat.shape[1:]), read)
    data = stored("Reading slices", frames, slice(0, flat.shape[1]), work, binning**2)
    if settings.keys.voxel_mm and not stack.headers and settings.sources["voxel_mm"] != "metadata":
        spacing = (settings.keys.voxel_mm,) * 3
    if spacing:
        spacing = spacing[0] * deep, spacing[1] * binning, spacing[2] * binning
    repaired = sum(tally, Counter())["repaired"]
    note = Finding("warn", f"{repaired} voxels were not finite numbers, and were interpolated.")
    groups = [stack.headers[i * deep : (i + 1) * deep] for i in range(taken.start, taken.stop)]
    return Prepared(
        subject=replace(stack.volume, data=data, spacing_mm=spacing),
        settings=settings,
        findings=(*stack.findings, *settings.findings, *([note] if repaired else [])),
        measures={"repaired_pixels": repaired},
        first_slice=taken.start,
        headers=tuple(_binned_header(group, binning) for group in groups if group),
    )


def _binned_header(group: "tuple[Dataset, ...]", binning: int) -> "Dataset":
    """The first header, placed and sized as the mean of the group's binned slices."""
    if binning == 1:
        return group[0]
    from pydicom import Dataset

    header = Dataset({tag: copy(element) for tag, element in group[0].items()})
    row_mm, column_mm = map(float, header.PixelSpacing)
    across, down = np.reshape(np.array(header.ImageOrientationPatient, float), (2, 3))
    corner = np.mean([np.array(each.ImagePositionPatient, float) for each in group], axis=0)
    corner += (across * column_mm + down * row_mm) * (binning - 1) / 2
    header.ImagePositionPatient = corner.tolist()
    header.PixelSpacing = [row_mm * binning, column_mm * binning]
    header.SliceThickness = sum(float(each.get("SliceThickness") or 0) for each in group) or None
    header.pop("SliceLocation", None)
    return header
