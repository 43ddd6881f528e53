"""Images and sinograms on a polar grid, ``[angle, radius]``, with the field's edge at radius 1.

A polar sinogram holds the line that passes each point at right angles to its radius. Projection and
filtered backprojection commute with rotation, so each is one small matrix per angular harmonic.
A grid is given by the ``edges`` of its radial bins.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

REACH = 3.5  # the largest object, in field radii


def centres(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def polar_grid_radius(circle_radius: float) -> float:
    """Where the polar grid ends, in pixels: so far in that it never reads the filler outside."""
    return circle_radius - max(1.25, circle_radius / 200)


def outer_edges(bins: int, first_width: float) -> np.ndarray:
    """The edges of radial bins that widen steadily from the field's edge to `REACH`."""
    step = np.arange(bins + 1)
    return 1 + first_width * step + (REACH - 1 - first_width * bins) * (step / bins) ** 2.5


class PolarOperator(nn.Module):
    """A linear map between polar arrays, from real matrices ``[harmonic, output, input]``."""

    matrices: Tensor

    def __init__(self, matrices: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("matrices", torch.from_numpy(matrices).float(), persistent=False)

    def forward(self, polar: Tensor) -> Tensor:
        harmonics = torch.view_as_real(torch.fft.rfft(polar, dim=1))
        mapped = torch.einsum("moi,bmic->bmoc", self.matrices, harmonics)
        return torch.fft.irfft(torch.view_as_complex(mapped.contiguous()), dim=1)


def fbp_matrices(angles: int, offsets: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Exact FBP at ``radii`` of a sinogram that is linear between ``offsets``.

    The ramp filter turns a kink at offset s into ln|x - s| / 2 pi^2, and the harmonics of that
    logarithm on a circle are powers of w = y + sqrt(y^2 - 1), with y = s / radius.
    """
    knots = np.pad(offsets, 1, "reflect", reflect_type="odd")
    y = (knots / radii[:, None]).astype(complex)
    w = y + np.sqrt(y - 1) * np.sqrt(y + 1)
    order = np.arange(1, angles // 2 + 1)[:, None, None]
    mean = np.log(radii[:, None] * np.abs(w) / 2)
    kinks = np.concatenate([mean[None], -np.exp(-order * np.log(w)).real / order]) / math.pi
    return np.diff(np.diff(kinks) / np.diff(knots))


def projection_matrices(angles: int, edges: np.ndarray) -> np.ndarray:
    """Line integrals at the bins' centres of an image that is constant across each radial bin."""
    offsets = centres(edges)[:, None]
    along = np.sqrt(np.maximum(edges**2 - offsets**2, 0))
    bearing = np.arctan2(along, offsets)
    order = np.arange(angles // 2 + 1)[:, None, None]
    middle, span = (bearing[:, 1:] + bearing[:, :-1]) / 2, np.diff(bearing)
    return 2 * np.diff(along) * np.cos(order * middle) * np.sinc(order * span / math.tau)


def halve_angles(polar: Tensor) -> Tensor:
    """Smooth ``[batch, angle, radius]`` along the angle, and keep every second angle."""
    return (polar + (polar.roll(1, 1) + polar.roll(-1, 1)) / 2)[:, ::2] / 2


def to_polar(
    images: Tensor,
    centre: tuple[float, float],
    radius: float,
    angles: int,
    edges: np.ndarray,
    stretch: tuple[float, float] = (1, 1),
) -> Tensor:
    """Area means of ``[batch, row, column]`` on a polar grid; lengths are in pixels.

    ``stretch`` is the rows and columns per unit of radius, for pixels that are not square.
    """
    fine = 4
    steps = np.linspace(0, len(edges) - 1, fine * (len(edges) - 1) + 1)
    radii = radius * centres(np.interp(steps, np.arange(len(edges)), edges))
    reach = torch.from_numpy(radii).float().to(images.device, non_blocking=True)
    turn = torch.arange(fine * angles, device=images.device)[:, None] - (fine - 1) / 2
    turn = turn * math.tau / (fine * angles)
    rows = centre[0] + stretch[0] * reach * turn.sin()
    columns = centre[1] + stretch[1] * reach * turn.cos()
    height, width = images.shape[1:]
    grid = torch.stack([columns * (2 / (width - 1)) - 1, rows * (2 / (height - 1)) - 1], -1)
    return functional.avg_pool2d(_sample(images, grid), fine)


class PolarSampler:
    """Interpolates ``[batch, angle, radius]`` at fixed 2-D arrays of angles and radii."""

    def __init__(
        self, angle_rad: np.ndarray, radius: np.ndarray, edges: np.ndarray, device: str
    ) -> None:
        turn = angle_rad % math.tau / math.tau
        outwards = np.interp(radius, centres(edges), np.linspace(0, 1, len(edges) - 1))
        places = np.stack(np.broadcast_arrays(outwards, turn), -1, dtype=np.float32)
        self._grid = torch.from_numpy(2 * places - 1).to(device)

    def __call__(self, polar: Tensor) -> Tensor:
        return _sample(torch.cat([polar, polar[:, :1]], 1), self._grid)


def _sample(images: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(images[None], grid[None], "bilinear", "border", True)[0]
