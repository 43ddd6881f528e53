"""Reconstructed slices stored as image files."""

from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ctfix.data import Unit, Volume
from ctfix.scan import Frames, Stack


def read_stack(path: Path, stored: Frames, tags: dict[str, Any]) -> Stack:
    frames = stored
    if "slope" in tags:
        slope, intercept = np.float32(tags["slope"]), np.float32(tags["intercept"])
        frames = replace(stored, read=lambda *part: stored.read(*part) * slope + intercept)
    spacing = tuple(tags["spacing_mm"]) if tags.get("spacing_mm") else None
    unit: Unit = tags["unit"] if tags.get("unit") in get_args(Unit) else "unknown"
    return Stack(path=path, format="image stack", volume=Volume(frames, spacing, unit))
