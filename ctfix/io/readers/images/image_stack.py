"""Reconstructed slices stored as image files."""

from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ctfix.data import Finding, Unit, Volume
from ctfix.io.readers.units import is_hounsfield
from ctfix.scan import Frames, Stack


def read_stack(path: Path, stored: Frames, tags: dict[str, Any]) -> Stack:
    """The images as a stack, with the voxel size, value scale and unit that ``tags`` state."""
    frames = stored
    if "slope" in tags:
        slope, intercept = np.float32(tags["slope"]), np.float32(tags["intercept"])
        frames = replace(stored, read=lambda *part: stored.read(*part) * slope + intercept)
    spacing = tuple(tags["spacing_mm"]) if tags.get("spacing_mm") else None
    unit: Unit = tags["unit"] if tags.get("unit") in get_args(Unit) else "unknown"
    if is_hounsfield(tags.get("value_unit", "")):
        unit = "HU"
    findings = []
    if tags.get("lacks_slice_spacing") and len(frames) > 1:
        findings.append(Finding("info", "The images state a pixel size, but no slice spacing."))
    volume = Volume.of(frames, spacing, unit)
    return Stack(path=path, format="image stack", volume=volume, findings=tuple(findings))
