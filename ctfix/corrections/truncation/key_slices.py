"""Running a model on few slices and blending between them, which also rules out steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.compute.backend import Backend
from ctfix.networks.blockwise import batch_length


@dataclass(frozen=True)
class KeySlices:
    """The slices between which all others change about linearly."""

    indices: np.ndarray

    @classmethod
    def choose(cls, rings: Tensor, tolerance: float) -> Self:
        """Douglas-Peucker on blurred copies; ``tolerance`` is a share of the strongest slice."""
        outline = functional.avg_pool2d(rings, 8).flatten(1).cpu().numpy()
        allowed = tolerance * np.linalg.norm(outline, axis=1).max()
        chosen, gaps = {0, len(outline) - 1}, [(0, len(outline) - 1)]
        while gaps:
            start, stop = gaps.pop()
            blend = np.linspace(outline[start], outline[stop], stop - start + 1)
            miss = np.linalg.norm(outline[start : stop + 1] - blend, axis=1)[1:-1]
            if miss.max(initial=0) > allowed:
                chosen.add(worst := start + 1 + int(miss.argmax()))
                gaps += (start, worst), (worst, stop)
        return cls(np.array(sorted(chosen)))

    @torch.no_grad()
    def apply(
        self, model: Callable[[Tensor], tuple[Tensor, ...]], rings: Tensor, backend: Backend
    ) -> list[Tensor]:
        """Each of the model's outputs, for all key slices."""
        batches = backend.steps(
            "Estimating truncation", len(self.indices), batch_length(4 * rings[0].numel(), backend)
        )
        outputs = [model(rings[self.indices[batch]].to(backend.model_device)) for batch in batches]
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    def blend(self, at_keys: Callable[[slice], Tensor], wanted: slice) -> Tensor:
        """The slices ``wanted``, given a function that gives a range of the key slices."""
        slices = np.arange(wanted.start, wanted.stop)
        position = np.interp(slices, self.indices, np.arange(len(self.indices)))
        first, stop = int(position[0]), int(np.ceil(position[-1])) + 1
        weights = np.maximum(1 - np.abs(position[:, None] - np.arange(first, stop)), 0)
        values = at_keys(slice(first, stop))
        return torch.tensordot(torch.from_numpy(weights).to(values), values, 1)
