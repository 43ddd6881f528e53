"""How the three truncation models are trained."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.corrections.truncation.networks import (
    FIELD_RADII,
    SINOGRAM_EDGES,
    STACK_EDGES,
    Prediction,
    SinogramModel,
    StackModel,
)
from ctfix.corrections.truncation.pidnet import Pidnet
from ctfix.errors import InputError
from ctfix.networks.scores import log_error, mean_square
from ctfix.simulate.objects import Dice
from ctfix.training.recipe import Recipe, Trial
from ctfix.training.truncation.examples import Pairs, cut_sinograms, cut_slices, training_bodies

_FLOOR = 3e-3  # of the image's mean: errors below this are not worth chasing


def _areas(edges: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.diff(edges**2)).float().to(device)


def _image_losses(
    errors: list[Tensor], truth: Tensor, areas: Tensor, estimate: Prediction
) -> dict[str, Tensor]:
    """Every round's error counts, the last most; and the model learns how wrong it is."""
    level = ((truth.abs() * areas).mean(1).sum(1) / areas.sum()).clamp_min(1e-6)[:, None, None]
    *early, last = (error / level for error in errors)
    left = torch.log(mean_square(last.detach(), areas) + 1e-6) / 2
    return {
        "image": log_error(last, _FLOOR, areas),
        "early rounds": 0.2 * log_error(torch.cat(early), _FLOOR, areas),
        "own error": 0.05 * functional.l1_loss(estimate.log_error, left),
    }


class RayRecipe(Recipe):
    """Generated parts and samples, and real slices if given (45% of examples), turned, bent and
    projected, with 0 to 70% of their width cut off, noise, beam hardening and flux offsets."""

    name = "truncation-rays"
    preprocessing = "Rays rebinned to 192 angles by 48 rings and divided by their mean."
    gpu_batch = 48
    model: SinogramModel

    def __init__(self, device: torch.device, slices: Sequence[np.ndarray] = ()) -> None:
        super().__init__(device, slices)
        self.model = SinogramModel()
        self._bodies = training_bodies(slices, 0.45, device)
        self._areas = _areas(SINOGRAM_EDGES[: FIELD_RADII + 1], device)

    def examples(self, rng: np.random.Generator) -> Pairs:
        return cut_sinograms(self._bodies, Dice(rng, self.batch, self.device))

    def losses(self, examples: Pairs) -> dict[str, Tensor]:
        estimate = self.model(examples.given, examples.extent)
        misses = [tails - examples.truth[..., FIELD_RADII:] for tails in estimate.rounds]
        errors = [self._field(functional.pad(miss, (FIELD_RADII, 0))) for miss in misses]
        scale = examples.given.mean((1, 2), keepdim=True).clamp_min(1e-6)
        losses = _image_losses(errors, self._field(examples.truth), self._areas, estimate)
        return {**losses, "tails": 0.3 * log_error(misses[-1] / scale, 3e-3)}

    def trial(self, examples: Pairs) -> Trial:
        tails = self.model(examples.given, examples.extent).rounds[-1]
        before, after = (self._field(torch.cat([examples.given, t], 2)) for t in (0 * tails, tails))
        return Trial(before, after, self._field(examples.truth), self._areas)

    def _field(self, sinogram: Tensor) -> Tensor:
        return self.model.fbp(sinogram)[..., :FIELD_RADII]


class StackRecipe(Recipe):
    """Generated parts and samples, and real slices if given (60% of examples), reconstructed from
    fan or parallel rays cut by up to 70%: unpadded, padded as scanners do, or not cut at all."""

    name = "truncation-stack"
    preprocessing = "The field resampled to 256 angles by 64 rings and divided by its mean."
    gpu_batch = 36
    model: StackModel

    def __init__(self, device: torch.device, slices: Sequence[np.ndarray] = ()) -> None:
        super().__init__(device, slices)
        self.model = StackModel()
        self._bodies = training_bodies(slices, 0.6, device)
        self._areas = _areas(STACK_EDGES, device)

    def examples(self, rng: np.random.Generator) -> Pairs:
        # Two geometries a step, since a batch shares one.
        one, other = (
            cut_slices(self._bodies, Dice(rng, self.batch // 2, self.device), 0.5) for _ in range(2)
        )
        return Pairs(*map(torch.cat, zip(one, other, strict=True)))

    def losses(self, examples: Pairs) -> dict[str, Tensor]:
        estimate = self.model(examples.given, examples.extent)
        artifact = examples.given - examples.truth
        errors = [guess - artifact for guess in estimate.rounds]
        present = mean_square(artifact) > 1e-5 * mean_square(examples.truth)
        assert estimate.artifact_logit is not None
        doubt = functional.binary_cross_entropy_with_logits(
            estimate.artifact_logit, present.float()
        )
        return {
            **_image_losses(errors, examples.truth, self._areas, estimate),
            "presence": 0.4 * doubt,
        }

    def trial(self, examples: Pairs) -> Trial:
        artifact = self.model(examples.given, examples.extent).rounds[-1]
        return Trial(examples.given, examples.given - artifact, examples.truth, self._areas)


class PidnetRecipe(Recipe):
    """Unpaired: unpadded reconstructions of cut rays, and clean fields of other objects.
    Generated parts and samples, and real slices if given (80% of examples)."""

    name = "pidnet"
    preprocessing = StackRecipe.preprocessing
    gpu_batch = 16
    learning_rate, momentum = 8e-4, 0.7  # generators and discriminators must react to each other
    model: Pidnet

    def __init__(self, device: torch.device, slices: Sequence[np.ndarray] = ()) -> None:
        super().__init__(device, slices)
        self.model = Pidnet()
        self._bodies = training_bodies(slices, 0.8, device)
        self._areas = _areas(STACK_EDGES, device)

    def examples(self, rng: np.random.Generator) -> Pairs:
        return cut_slices(self._bodies, Dice(rng, self.batch, self.device), 0.0)

    def losses(self, examples: Pairs) -> dict[str, Tensor]:
        return self.model.losses(examples.given, examples.truth.roll(1, 0))

    def trial(self, examples: Pairs) -> Trial:
        return Trial(examples.given, self.model(examples.given), examples.truth, self._areas)


class LabPidnetRecipe(PidnetRecipe):
    """Unpaired truncated and clean slices of a lab's own, turned and mirrored."""

    def __init__(self, device: torch.device, truncated: Tensor, clean: Tensor) -> None:
        super().__init__(device)
        self._sets = truncated.to(device), clean.to(device)
        self._clean_profile = self._sets[1].mean((0, 1))
        self._excess = torch.zeros_like(self._clean_profile)
        # Detail is much the same with and without the artifact.
        details = [rings[..., :24].diff(dim=1).abs().mean() for rings in self._sets]
        if not details[1] / 20 < details[0] < details[1] * 20:
            raise InputError("--truncated and --clean differ in unit or kind. Give stacks alike.")

    def material(self) -> list[object]:
        return list(self._sets)

    def examples(self, rng: np.random.Generator) -> Pairs:
        def some(rings: Tensor) -> Tensor:
            chosen = rings[rng.integers(len(rings), size=self.batch)]
            turned = chosen.roll(int(rng.integers(chosen.shape[1])), 1)
            return turned.flip(1) if rng.random() < 0.5 else turned

        return Pairs(some(self._sets[0]), some(self._sets[1]), torch.zeros(()))

    def losses(self, examples: Pairs) -> dict[str, Tensor]:
        """One scanner's stacks share a unit, so on average they must reach the same level.

        The discriminators cannot see that, and without it the level swings from step to step.
        """
        excess = self.model(examples.given).mean((0, 1)) - self._clean_profile
        excess = excess / self._clean_profile.abs().mean()
        self._excess = self._excess.lerp(excess.detach(), 0.15)
        level = 2 * (torch.tanh(10 * self._excess) * excess).mean()
        return {**super().losses(examples), "level": level}

    def trial(self, examples: Pairs) -> Trial:
        return Trial(examples.given, self.model(examples.given), None, self._areas)
