"""How the three truncation models are trained."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctfix.corrections.truncation import networks
from ctfix.corrections.truncation.networks import FIELD_RADII, Prediction, SinogramModel, StackModel
from ctfix.errors import InputError
from ctfix.simulate.parts import PARTS, perforated
from ctfix.simulate.samples import SAMPLES, animal, rock
from ctfix.training.phantoms import BodyPool, Stacks
from ctfix.training.recipe import Comparison, Recipe
from ctfix.training.scores import log_error, mean_square
from ctfix.training.truncation.examples import (
    PolarPairs,
    simulate_truncated_sinograms,
    simulate_truncated_slices,
)
from ctfix.training.truncation.pidnet import PidnetGan

# Round, solid samples are the commonest in interior scans.
_FAMILIES = (*PARTS, *SAMPLES, animal, rock, perforated, perforated)
_FLOOR = 3e-3  # of the image's mean: errors below this are not worth chasing


class TruncationRecipe(Recipe[PolarPairs]):
    model_type: type[nn.Module]
    real_share: float  # of the examples, if there are real slices
    edges: np.ndarray = networks.STACK_EDGES  # of the radial bins inside the field

    def __init__(self, device: torch.device, stacks: Stacks = ()) -> None:
        super().__init__(device, stacks)
        self.model = self.model_type()
        self._bodies = BodyPool(_FAMILIES, stacks, self.real_share, device)
        self._areas = torch.from_numpy(np.diff(self.edges**2)).float().to(device)

    def _image_losses(
        self, errors: list[Tensor], truth: Tensor, prediction: Prediction
    ) -> dict[str, Tensor]:
        """Penalise each round's error, the last most, and a wrong estimate of that last error."""
        areas = self._areas
        level = ((truth.abs() * areas).mean(1).sum(1) / areas.sum()).clamp_min(1e-6)[:, None, None]
        *early, last = (error / level for error in errors)
        log_rms = torch.log(mean_square(last.detach(), areas) + 1e-6) / 2
        return {
            "image": log_error(last, _FLOOR, areas),
            "early rounds": 0.2 * log_error(torch.cat(early), _FLOOR, areas),
            "own error": 0.05 * functional.l1_loss(prediction.log_error, log_rms),
        }


class SinogramRecipe(TruncationRecipe):
    """Generated parts and samples, and real slices if given (45% of examples), turned, bent and
    projected, with 0 to 70% of their width cut off, noise, beam hardening and flux offsets."""

    name = "truncation-rays"
    preprocessing = "Rays rebinned to 192 angles by 48 rings and divided by their mean."
    gpu_batch = 48
    model: SinogramModel
    model_type, real_share = SinogramModel, 0.45
    edges = networks.SINOGRAM_EDGES[: FIELD_RADII + 1]

    def examples(self, rng: np.random.Generator) -> PolarPairs:
        return simulate_truncated_sinograms(self._bodies, self.random(rng))

    def losses(self, examples: PolarPairs) -> dict[str, Tensor]:
        prediction = self.model(examples.truncated, examples.extent)
        tail_errors = [tails - examples.truth[..., FIELD_RADII:] for tails in prediction.rounds]
        errors = [self._fbp(functional.pad(error, (FIELD_RADII, 0))) for error in tail_errors]
        scale = examples.truncated.mean((1, 2), keepdim=True).clamp_min(1e-6)
        losses = self._image_losses(errors, self._fbp(examples.truth), prediction)
        return {**losses, "tails": 0.3 * log_error(tail_errors[-1] / scale, 3e-3)}

    def compare(self, examples: PolarPairs) -> Comparison:
        measured, whole, extent = examples
        tails = self.model(measured, extent).rounds[-1]
        before, after = (self._fbp(torch.cat([measured, t], 2)) for t in (0 * tails, tails))
        return Comparison(before, after, self._fbp(whole), self._areas)

    def _fbp(self, sinogram: Tensor) -> Tensor:
        """Reconstruct a polar sinogram inside the field of view."""
        return self.model.fbp(sinogram)[..., :FIELD_RADII]


class StackRecipe(TruncationRecipe):
    """Generated parts and samples, and real slices if given (60% of examples), reconstructed from
    fan or parallel rays cut by up to 70%: unpadded, padded as scanners do, or not cut at all."""

    name = "truncation-stack"
    preprocessing = "The field resampled to 256 angles by 64 rings and divided by its mean."
    gpu_batch = 36
    model_type, real_share = StackModel, 0.6

    def examples(self, rng: np.random.Generator) -> PolarPairs:
        # Two geometries a step, since a batch shares one.
        rands = (self.random(rng, 0.5) for _ in range(2))
        halves = [simulate_truncated_slices(self._bodies, rand, 0.5) for rand in rands]
        return PolarPairs(*map(torch.cat, zip(*halves, strict=True)))

    def losses(self, examples: PolarPairs) -> dict[str, Tensor]:
        truncated, truth, extent = examples
        prediction, artifact = self.model(truncated, extent), truncated - truth
        errors = [guess - artifact for guess in prediction.rounds]
        present = (mean_square(artifact) > 1e-5 * mean_square(truth)).float()
        presence = functional.binary_cross_entropy_with_logits(prediction.artifact_logit, present)
        return {**self._image_losses(errors, truth, prediction), "presence": 0.4 * presence}

    def compare(self, examples: PolarPairs) -> Comparison:
        truncated, truth, extent = examples
        artifact = self.model(truncated, extent).rounds[-1]
        return Comparison(truncated, truncated - artifact, truth, self._areas)


class PidnetRecipe(TruncationRecipe):
    """Unpaired: unpadded reconstructions of cut rays, and clean fields of other objects.
    Generated parts and samples, and real slices if given (80% of examples)."""

    name = "pidnet"
    preprocessing = StackRecipe.preprocessing
    gpu_batch = 16
    learning_rate, momentum = 8e-4, 0.7  # generators and discriminators must react to each other
    model: PidnetGan
    model_type, real_share = PidnetGan, 0.8

    def examples(self, rng: np.random.Generator) -> PolarPairs:
        return simulate_truncated_slices(self._bodies, self.random(rng), 0.0)

    def losses(self, examples: PolarPairs) -> dict[str, Tensor]:
        return self.model.losses(examples.truncated, examples.truth.roll(1, 0))  # unpairs them

    def compare(self, examples: PolarPairs) -> Comparison:
        truncated, truth, _ = examples
        return Comparison(truncated, self.model(truncated), truth, self._areas)


class UserPidnetRecipe(PidnetRecipe):
    """Unpaired truncated and clean slices of a lab's own, turned and mirrored."""

    def __init__(self, device: torch.device, truncated: Tensor, clean: Tensor) -> None:
        super().__init__(device)
        self._sets = truncated.to(device), clean.to(device)
        self._clean_profile = self._sets[1].mean((0, 1))
        self._excess = torch.zeros_like(self._clean_profile)
        # Truncation hardly changes fine detail, so unlike detail means unlike units.
        details = [polar[..., :24].diff(dim=1).abs().mean() for polar in self._sets]
        if not details[1] / 20 < details[0] < details[1] * 20:
            raise InputError("--truncated and --clean differ in unit or kind. Give stacks alike.")

    def user_data(self) -> list[object]:
        return list(self._sets)

    def examples(self, rng: np.random.Generator) -> PolarPairs:
        def sample(polar: Tensor) -> Tensor:
            chosen = polar[rng.integers(len(polar), size=self.batch)]
            turned = chosen.roll(int(rng.integers(chosen.shape[1])), 1)
            return turned.flip(1) if rng.random() < 0.5 else turned

        return PolarPairs(sample(self._sets[0]), sample(self._sets[1]), torch.zeros(()))

    def losses(self, examples: PolarPairs) -> dict[str, Tensor]:
        """Add a loss that pulls the corrected slices' mean radial profile to the clean ones'.

        The discriminators cannot see the level, which would otherwise swing from step to step.
        """
        excess = self.model(examples.truncated).mean((0, 1)) - self._clean_profile
        excess = excess / self._clean_profile.abs().mean()
        self._excess = self._excess.lerp(excess.detach(), 0.15)  # a running mean
        level = 2 * (torch.tanh(10 * self._excess) * excess).mean()
        return {**super().losses(examples), "level": level}

    def compare(self, examples: PolarPairs) -> Comparison:
        return super().compare(examples)._replace(truth=None)


RECIPES: dict[str, type[Recipe]]  # by ``--model``
RECIPES = {"rays": SinogramRecipe, "stack": StackRecipe, "pidnet": PidnetRecipe}
