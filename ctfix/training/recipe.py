"""What the training loop needs to know about a model."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ctfix.networks.unet import UNet
from ctfix.training.muon import Muon
from ctfix.training.phantoms import BatchRandom, Stacks

Examples = TypeVar("Examples")


class Comparison(NamedTuple):
    """A batch of images before and after correction, for scores and previews."""

    before: Tensor
    after: Tensor
    truth: Tensor | None  # unpaired data has none
    weights: Tensor | None = None  # how much each pixel counts


class Recipe(ABC, Generic[Examples]):
    """A model, its examples and its losses. A subclass's docstring goes on the model card."""

    name: ClassVar[str]  # of the model, in weight files
    preprocessing: ClassVar[str]  # for the model card
    gpu_batch: ClassVar[int]
    learning_rate: ClassVar[float] = 2e-3
    momentum: ClassVar[float] = 0.95
    has_fixed_shapes: ClassVar[bool] = True  # so cuDNN may search for its fastest kernels
    model: nn.Module

    def __init__(self, device: torch.device, stacks: Stacks = ()) -> None:
        self.device, self.stacks = device, stacks
        self.batch = self.gpu_batch if device.type == "cuda" else max(2, self.gpu_batch // 8)

    @abstractmethod
    def examples(self, rng: np.random.Generator) -> Examples:
        """Make a fresh batch."""

    @abstractmethod
    def losses(self, examples: Examples) -> dict[str, Tensor]:
        """The weighted terms whose sum is minimised."""

    @abstractmethod
    def compare(self, examples: Examples) -> Comparison: ...

    def random(self, rng: np.random.Generator, share: float = 1.0) -> BatchRandom:
        """The random numbers for that share of a batch."""
        return BatchRandom(rng, max(1, int(self.batch * share)), self.device)

    def user_data(self) -> list[object]:
        """What the user gave to make examples from. A checkpoint resumes only with the same."""
        return list(self.stacks)

    def networks_to_compile(self) -> list[nn.Module]:
        return [module for module in self.model.modules() if isinstance(module, UNet)]

    def optimisers(self) -> list[torch.optim.Optimizer]:
        """Muon for the hidden convolution kernels; Adam for biases and output layers."""
        named = dict(self.model.named_parameters())
        hidden = {n: p for n, p in named.items() if p.ndim == 4 and ".head." not in f".{n}"}
        others = [p for n, p in named.items() if n not in hidden]
        return [
            Muon(hidden.values(), self.learning_rate, self.momentum),
            torch.optim.Adam(others, self.learning_rate / 4, betas=(0.9, 0.99)),
        ]
