"""What the training loop needs to know about a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ctfix.networks.unet import UNet
from ctfix.training.muon import Muon


@dataclass(frozen=True)
class Trial:
    """A batch of images before and after correction, the truth, and where they count."""

    before: Tensor
    after: Tensor
    truth: Tensor | None  # unpaired data has none
    weights: Tensor | None = None


class Recipe(ABC):
    """A model, its stream of examples and its losses. The docstring goes on the model's card."""

    name: ClassVar[str]
    preprocessing: ClassVar[str]
    gpu_batch: ClassVar[int]
    learning_rate: ClassVar[float] = 2e-3
    momentum: ClassVar[float] = 0.95
    has_fixed_shapes: ClassVar[bool] = True
    model: nn.Module

    def __init__(self, device: torch.device, slices: Sequence[np.ndarray] = ()) -> None:
        """``slices`` are real stacks relative to water, for the recipes that can use them."""
        self.device, self.slices = device, slices
        self.batch = self.gpu_batch if device.type == "cuda" else max(2, self.gpu_batch // 8)

    @abstractmethod
    def examples(self, rng: np.random.Generator) -> Any:
        """A fresh batch."""

    @abstractmethod
    def losses(self, examples: Any) -> dict[str, Tensor]:
        """The weighted terms whose sum is minimised."""

    @abstractmethod
    def trial(self, examples: Any) -> Trial: ...

    def material(self) -> list[object]:
        """What the user gave that the examples are made from."""
        return list(self.slices)

    def worth_compiling(self) -> list[nn.Module]:
        return [module for module in self.model.modules() if isinstance(module, UNet)]

    def optimisers(self) -> list[torch.optim.Optimizer]:
        named = dict(self.model.named_parameters())
        hidden = {n for n, p in named.items() if p.ndim == 4 and ".head." not in f".{n}"}
        others = [p for n, p in named.items() if n not in hidden]
        return [
            Muon([p for n, p in named.items() if n in hidden], self.learning_rate, self.momentum),
            torch.optim.Adam(others, self.learning_rate / 4, betas=(0.9, 0.99)),
        ]
