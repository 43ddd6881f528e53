"""Removing the bright line that truncation leaves on the last pixels of the field of view.

The models' polar grid ends just inside the field's edge. There the artifact still climbs steeply,
in a way that depends on the detector's pitch and the filter, so that climb is fitted to the slice.
"""

import numpy as np
import torch
from torch import Tensor

from ctfix.corrections.truncation.circle import Circle
from ctfix.corrections.truncation.networks import STACK_ANGLES, STACK_EDGES
from ctfix.corrections.truncation.polar import centres, polar_grid_radius

# In pixels.
_OVERLAP = 0.75  # of the polar grid, too close to the edge to be estimated well
_SHORTEST_CLIMB = 2.5
_NEAR_CIRCLE = 4  # pixels further outside the circle lie only in the slice's corners
_KNOTS_FROM_EDGE = np.concatenate([np.arange(0, 4, 0.5), 4 * 1.6 ** np.arange(20)])

_FITTED_PIXELS = 4000
_FAINTEST_CLIMB = 0.03  # of the slice's mean


class Rim:
    """The pixels beyond the models' last trusted radius.

    What is left there is fitted as one radial profile, which changes slowly around the circle and
    is scaled by how steeply the estimated artifact climbs. So few terms cannot follow a pore or
    a crack, and they vanish where the sample was not cut.
    """

    def __init__(self, circle: Circle, angle: np.ndarray, radius: np.ndarray, device: str) -> None:
        """``angle`` and ``radius`` are those of each pixel of a slice."""
        # The band of pixels to correct, and the knots of its piecewise linear profile.
        start = polar_grid_radius(circle.radius) - _OVERLAP
        edge = (circle.mask_radius or circle.radius) + 0.5
        end = edge if circle.mask_radius else radius.max()
        band = np.flatnonzero((radius > start) & (radius <= end))
        knots = np.unique([edge - _KNOTS_FROM_EDGE, edge + _KNOTS_FROM_EDGE])
        knots = np.array([start, *knots[(knots > start + 0.25) & (knots < end)], end])
        place = np.interp(radius.ravel()[band], knots, np.arange(len(knots)))
        knot = np.minimum(place.astype(int), len(knots) - 2)
        angle = angle.ravel()[band]
        # Around the circle, the profile varies by the first three Fourier orders.
        waves = np.array([f(n * angle) for n in range(3) for f in (np.cos, np.sin)[: n + 1]])

        # The profile is zero at the first knot, and so leaves no step. All corners share one.
        is_free = (knots <= circle.radius + _NEAR_CIRCLE) | (np.arange(len(waves)) == 0)[:, None]
        is_free[:, 0] = False
        # About equally many pixels at each knot, however close the knots are.
        priority = np.random.default_rng(0).random(len(band)) * np.bincount(knot)[knot]
        fitted = np.argsort(priority)[:_FITTED_PIXELS]
        radial = np.maximum(1 - np.abs(place[fitted, None] - np.arange(len(knots))), 0)
        terms = (waves.T[fitted, :, None] * radial[:, None] * is_free).reshape(len(fitted), -1)
        # Ridge regression keeps the fit off the sample's own structure where the climb is faint.
        ridge = np.diag(_FAINTEST_CLIMB**2 * np.square(terms).sum(0) + 1e-2)
        within = np.ravel_multi_index(circle.pixels(angle[fitted], start), radius.shape, "clip")
        spoke = np.rint(angle / (2 * np.pi) * STACK_ANGLES).astype(int) % STACK_ANGLES

        def upload(*arrays: np.ndarray) -> list[Tensor]:
            return [torch.from_numpy(array).to(device) for array in arrays]

        self._band, self._knot, self._spoke = upload(band, knot, spoke)
        self._fitted, self._within, self._terms, self._ridge = upload(fitted, within, terms, ridge)
        self._waves, self._fraction = upload(waves.astype("f4"), (place - knot).astype("f4"))
        radii = centres(STACK_EDGES) * polar_grid_radius(circle.radius)
        climb = max(_SHORTEST_CLIMB, edge - start)
        self._inner_radius = int(np.abs(radii - radii[-1] + climb).argmin())

    def flatten(self, images: Tensor, artifacts: Tensor, field: Tensor, levels: Tensor) -> None:
        """Take the rest of the climb out of corrected ``images``, in place.

        ``artifacts`` are the polar ones already subtracted, ``field`` is false for the filler,
        and ``levels`` are the slices' means above air.
        """
        values = images.view(len(images), -1)
        climbs = (artifacts[..., -1] - artifacts[..., self._inner_radius]).relu() / levels[:, None]
        scale = climbs[:, self._spoke] * field.flatten(1)[:, self._band]
        excess = values[:, self._band[self._fitted]] - values[:, self._within]
        design = self._terms * scale[:, self._fitted, None]
        normal = design.mT @ design + self._ridge
        fit = torch.linalg.solve(normal, design.mT @ excess[..., None].double())
        profiles = fit.float().view(len(images), len(self._waves), -1).unbind(1)
        for profile, weight in zip(profiles, self._waves, strict=True):
            radial = profile[:, self._knot].lerp(profile[:, self._knot + 1], self._fraction)
            values[:, self._band] -= scale * weight * radial
