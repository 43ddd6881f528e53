"""Matching the rays' resolution to the voxels'."""

import math

from ctfix.compute.blocks import ArrayT
from ctfix.operators import CircularProjector


def average_over_voxel(rays: ArrayT, A: CircularProjector) -> ArrayT:
    """Average the columns that one voxel spans, so that their noise does not alias into it.

    ``rays`` is a NumPy array or a tensor with the columns last.
    """
    width = A.grid.voxel_mm / A.geometry.pitch_at_axis_mm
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
