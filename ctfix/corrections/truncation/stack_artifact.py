"""Estimating the truncation artifact in reconstructed slices, and subtracting it.

Only the smooth artifact is resampled from the polar grid, so the slices keep their resolution.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ctfix.compute.arrays import write
from ctfix.compute.backend import Backend
from ctfix.corrections.truncation import key_slices
from ctfix.corrections.truncation.circle import Circle
from ctfix.corrections.truncation.networks import STACK_ANGLES, STACK_EDGES, StackModel
from ctfix.corrections.truncation.parameters import Diagnosis, KeySlices, StackArtifact
from ctfix.corrections.truncation.pidnet import Pidnet
from ctfix.corrections.truncation.polar import PolarSampler, polar_grid_radius, to_polar
from ctfix.corrections.truncation.rim import Rim
from ctfix.data import Volume
from ctfix.networks.blockwise import batch_length, read_tensor
from ctfix.networks.weights import Weights

_OUTER_RADII = 12  # of the polar grid: the last 6% of the field's radius
_MIDDLE_RADII = 20  # the first half of it


class PolarStack:
    """A stack's field of view as ``polar[slice, angle, radius]``, with air at 0."""

    def __init__(self, volume: Volume, circle: Circle, air: float, backend: Backend) -> None:
        self._volume, self._circle, self._backend = volume, circle, backend
        slices, rows, columns = volume.data.shape
        step = min(backend.block_length(8 * rows * columns + (2 << 20)), 64)
        spans = backend.steps("Measuring truncation", slices, step)
        blocks = (read_tensor(volume.data, span, backend) for span in spans)
        grid = circle.centre, polar_grid_radius(circle.radius), STACK_ANGLES, STACK_EDGES
        self.polar = torch.cat([to_polar(one, *grid, circle.stretch) for one in blocks]) - air
        self._keys = key_slices.choose_keys(self.polar, tolerance=0.02)
        self._key_images = self.polar[self._keys].cpu()
        self._levels = self.polar.abs().mean((1, 2)).clamp_min(1e-30).cpu().numpy()

    def diagnose(self, weights: Weights, diameter_mm: float | None) -> Diagnosis:
        """Estimate the artifact with the default model, with its size and the confidence in it."""
        model = weights.load_into(StackModel(), self._backend.model_device)
        spacing_mm, extent = self._volume.spacing_mm, 0.0
        if diameter_mm and spacing_mm:
            extent = diameter_mm / 2 / (self._circle.radius * max(spacing_mm[1:]))

        def predict(polar: Tensor) -> tuple[Tensor, ...]:
            output = model(polar, polar.new_full((1, 1, 1), extent))
            assert output.artifact_logit is not None
            return output.rounds[-1], output.log_error.exp(), output.artifact_logit.sigmoid()

        images, level = self._key_images, float(self._levels.max())
        artifacts, errors, confidences = key_slices.run_model(predict, images, self._backend)
        power = artifacts.square().mean((1, 2)).numpy() + 1e-30
        cupping = (artifacts[..., -1] - artifacts[..., :_MIDDLE_RADII].mean(2)).relu()
        estimated, seen = _rise_at_edge(artifacts).relu(), _rise_at_edge(images)
        return Diagnosis(
            artifact=self._place(artifacts),
            confidence=float(np.average(confidences, weights=power)),
            cupping=float(cupping.mean(1).max()) / level,
            is_rise_seen=bool((estimated * seen).sum() > 0.5 * estimated.square().sum()),
            peak=float(artifacts.abs().amax(2).mean(1).max()) / level,
            rms=float(np.sqrt(power.max())) / level,
            expected_error=float(np.average(errors, weights=power)),
        )

    def estimate_by_pidnet(self, weights: Weights) -> StackArtifact:
        model = weights.load_into(Pidnet(), self._backend.model_device)
        images = self._key_images
        (corrected,) = key_slices.run_model(lambda polar: (model(polar),), images, self._backend)
        return self._place(images - corrected)

    def _place(self, artifacts: Tensor) -> StackArtifact:
        """Give the key slices' artifacts their place in the volume."""
        z_mm = self._volume.grid.slice_z_mm()
        at_keys = KeySlices(z_mm[self._keys], artifacts.numpy())
        return StackArtifact(self._circle, at_keys, KeySlices(z_mm, self._levels))


def _rise_at_edge(polar: Tensor) -> Tensor:
    """How much brighter the field's edge is than a little way in, ``[slice, angle]``."""
    return polar[..., -3:].mean(2) - polar[..., -_OUTER_RADII - 3 : -_OUTER_RADII].mean(2)


def subtract(volume: Volume, artifact: StackArtifact, backend: Backend) -> Volume:
    """The volume without the artifact. The filler outside its field of view stays as it is."""
    (slices, rows, columns), device = volume.data.shape, backend.model_device
    angle, radius = artifact.circle.polar(*np.indices((rows, columns)))
    grid_radius = polar_grid_radius(artifact.circle.radius)
    sample = PolarSampler(angle, radius / grid_radius, STACK_EDGES, device)
    rim = Rim(artifact.circle, angle, radius, device)
    is_on_grid = torch.from_numpy(radius < grid_radius).to(device)
    result = backend.allocate(volume.data.shape, device)
    step = batch_length(max(rows * columns, 1 << 17), backend)  # the rim's fit needs that much
    for batch in backend.steps("Removing truncation", slices, step):
        images, z_mm = read_tensor(volume.data, batch, backend), volume.grid.slice_z_mm()[batch]
        polar = key_slices.interpolate(artifact.artifacts, z_mm, images.device)
        if volume.field_of_view:
            field = is_on_grid | torch.from_numpy(volume.field_mask(batch)).to(device)
        else:  # as `Volume.field_mask` guesses, without reading the slices again
            field = is_on_grid | (images != images[:, :1, :1])
        corrected = (images - sample(polar) * field).contiguous()
        levels = key_slices.interpolate(artifact.levels, z_mm, images.device)
        rim.flatten(corrected, polar, field, levels)
        write(result, batch, corrected)
    return replace(volume, data=result)
