"""Random scanners, and projection and FBP with the batch first, as the networks lay it out."""

import math

import numpy as np
from torch import Tensor

from ctfix.algorithms.fdk import fdk
from ctfix.data import FilterName
from ctfix.geometry import CircularGeometry
from ctfix.operators import CircularProjector, Projector


def project(A: CircularProjector, images: Tensor) -> Tensor:
    """Project ``[..., row, column]`` to sinograms ``[..., view, column]``."""
    sinograms = A.forward(images.flatten(0, -3)).transpose(0, 1).contiguous()
    return sinograms.unflatten(0, images.shape[:-2])


def fbp(A: CircularProjector, sinograms: Tensor, filter: FilterName = "ramp") -> Tensor:
    """Reconstruct sinograms ``[batch, view, column]``."""
    return fdk(A, sinograms.transpose(0, 1), filter)


def random_projector(
    rng: np.random.Generator, size: int, views_per_voxel: float, pitch: float = 1.0
) -> CircularProjector:
    """A fan or parallel scan that sees all of a grid of unit voxels, with rays ``pitch`` apart.

    ``views_per_voxel`` times ``size`` is the number of views in a full turn.
    """
    parallel = rng.random() < 0.25
    to_axis = math.inf if parallel else size * 1.1 * 20 ** rng.random()
    turns = 0.5 if parallel else 1.0
    views = 32 * round(size * views_per_voxel * max(turns, 0.7) / 32)  # few FFT plans on a GPU
    half_width = size / 2 / math.sqrt(1 - (size / 2 / to_axis) ** 2) + 2
    columns = 2 * math.ceil(half_width / pitch)
    geometry = CircularGeometry.create(
        "parallel" if parallel else "fan",
        angles_rad=np.arange(views) * turns * math.tau / views * rng.choice([-1, 1]),
        columns=columns,
        column_mm=pitch,
        axis_column=(columns - 1) / 2 + rng.choice([0, rng.uniform(-0.5, 0.5)]),
        source_to_axis_mm=to_axis,
        source_to_detector_mm=to_axis,
    )
    return Projector(geometry, geometry.default_grid(size, 1.0))
