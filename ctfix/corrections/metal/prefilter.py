"""An anti-aliasing filter for sinograms whose pixels are finer than the voxels."""

import math

from ctfix.compute.blocks import ArrayT
from ctfix.operators import CircularProjector


def average_over_voxel(sinograms: ArrayT, A: CircularProjector) -> ArrayT:
    """Average the columns that one voxel spans, which are along the last axis."""
    width = A.grid.voxel_mm / A.geometry.pitch_at_axis_mm
    if width < 1.002:
        return sinograms
    averaged = sinograms / width
    for shift in range(1, math.ceil((width + 1) / 2)):
        share = min((width + 1) / 2 - shift, 1) / width
        averaged[..., shift:] += share * sinograms[..., :-shift]
        averaged[..., :-shift] += share * sinograms[..., shift:]
        averaged[..., :shift] += share * sinograms[..., :1]
        averaged[..., -shift:] += share * sinograms[..., -1:]
    return averaged
