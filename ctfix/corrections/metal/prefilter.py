"""Matching the rays' resolution to the voxels'."""

import math
from typing import Any

from ctfix.geometry import CircularGeometry


def average_over_voxel(rays: Any, geometry: CircularGeometry) -> Any:
    """Average the columns that one voxel spans, so that their noise does not alias into it.

    ``rays`` is a NumPy array or a tensor with the columns last.
    """
    width = geometry.voxel_mm / geometry.pitch_at_axis_mm
    if width < 1.002:
        return rays
    averaged = rays / width
    for shift in range(1, math.ceil((width + 1) / 2)):
        share = min((width + 1) / 2 - shift, 1) / width
        averaged[..., shift:] += share * rays[..., :-shift]
        averaged[..., :-shift] += share * rays[..., shift:]
        averaged[..., :shift] += share * rays[..., :1]
        averaged[..., -shift:] += share * rays[..., -1:]
    return averaged
