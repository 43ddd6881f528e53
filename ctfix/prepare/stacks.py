"""Preparing a stack: its wanted slices, binned and finite, with air in place of padding."""

from collections import Counter
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.data import Finding, Volume
from ctfix.geometry import VolumeGrid
from ctfix.prepare.flat_field import PixelCounts, line_integrals
from ctfix.prepare.passes import bin_frames, read_to_store
from ctfix.prepare.prepared import Prepared, choose_slices
from ctfix.scan import Frames, Stack
from ctfix.settings.resolve import Settings
from ctfix.stack.grey_scale import GreyScale, estimate_grey_scale
from ctfix.stack.padding import Encoding

if TYPE_CHECKING:
    from pydicom import Dataset


def prepare_stack(
    stack: Stack, settings: Settings, backend: Backend, slices: slice | None, binning: int
) -> Prepared:
    """Read the wanted slices once, recording their offset and padding for the writers."""
    source, spacing = stack.volume.data, stack.volume.spacing_mm
    assert isinstance(source, Frames)
    depth = min(binning, len(source))
    taken = choose_slices(stack.path, slices, len(source), len(source) // depth)
    pixel_counts: PixelCounts = []
    scale = estimate_grey_scale(stack.volume, stack.padding_value)
    source_unit = stack.volume.unit if scale.offset else scale.unit
    encoding = Encoding(source_unit, scale.offset, scale.filler)
    padding: dict[int, np.ndarray] = {}
    decoded = _without_encoding(source, scale, padding)
    binned = bin_frames(line_integrals(decoded, None, pixel_counts), binning, binning)  # fills NaNs

    def read(indices: np.ndarray, rows: slice) -> np.ndarray:
        first = (indices + taken.start) * depth
        total = reduce(np.add, (binned.read(first + offset, rows) for offset in range(depth)))
        for index, start in zip(indices, first, strict=True) if scale.filler else ():
            masks = [padding.pop(start + offset) for offset in range(depth)]
            encoding.remember(index, _binned_mask(masks, binning))
        return total / depth

    frames = Frames((taken.stop - taken.start, *binned.shape[1:]), read, binned_pixels=binning**2)
    data = read_to_store("Reading slices", frames, slice(0, binned.shape[1]), backend)
    if settings.keys.voxel_mm and not stack.headers and settings.sources["voxel_mm"] != "metadata":
        spacing = (settings.keys.voxel_mm,) * 3
    if spacing:
        spacing = spacing[0] * depth, spacing[1] * binning, spacing[2] * binning
    grid = VolumeGrid.centred(data.shape, spacing or (1.0, 1.0, 1.0))
    repaired = sum(pixel_counts, Counter())["repaired"]
    findings = _unit_findings(stack, scale)
    if repaired:
        text = f"{repaired} voxels were not finite numbers, and were interpolated."
        findings.append(Finding("warn", text))
    groups = [stack.headers[i * depth : (i + 1) * depth] for i in range(taken.start, taken.stop)]
    return Prepared(
        subject=Volume(
            data,
            replace(grid, is_calibrated=bool(spacing)).take_slices(taken.start, taken.stop),
            scale.unit,
            air=scale.air - scale.offset,
            encoding=encoding if scale.offset or scale.filler else None,
        ),
        settings=settings,
        findings=tuple(findings),
        measures={"repaired_pixels": repaired},
        first_slice=taken.start,
        headers=tuple(_binned_header(group, binning) for group in groups if group),
    )


def _without_encoding(source: Frames, scale: GreyScale, padding: dict[int, np.ndarray]) -> Frames:
    """Subtract the offset and set padding to air. Each slice's mask is put in ``padding``."""
    if not (scale.filler or scale.offset):
        return source

    def read(indices: np.ndarray, rows: slice) -> np.ndarray:
        images = source.read(indices, slice(None)).astype(np.float32, copy=False)
        if scale.filler:
            for index, image in zip(indices, images, strict=True):
                padding[index] = scale.filler.find(image, scale.air)
                image[padding[index]] = scale.air
        return images[:, rows] - np.float32(scale.offset)

    return replace(source, read=read)


def _binned_mask(masks: list[np.ndarray], binning: int) -> np.ndarray:
    """The binned voxels that consist of padding alone."""
    mask = reduce(np.logical_and, masks)
    rows, columns = (count // binning for count in mask.shape)
    blocks = mask[: rows * binning, : columns * binning].reshape(rows, binning, columns, binning)
    return np.asarray(blocks.all((1, 3))) if binning > 1 else mask


def _unit_findings(stack: Stack, scale: GreyScale) -> list[Finding]:
    """What was assumed about values whose unit the source does not state."""
    if stack.volume.unit != "unknown":
        return []
    if scale.unit == "HU":
        shifted = f" plus {scale.offset:g}" if scale.offset else ""
        text = f"No unit is stated, but the values are plainly HU{shifted}, and were treated so."
        return [Finding("info", text)]
    text = f"The DICOM values are not HU. Air was taken to be {scale.air:g}."
    return [Finding("info", text)] if stack.headers else []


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
