"""Muon (Jordan et al., 2024) for convolutions: momentum, orthogonalised per layer.

PyTorch's own takes matrices only, one at a time. Here kernels of one shape form a batch, which
keeps the step short beside a small network's.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_WEIGHT_DECAY = 0.02


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, then scaled to the typical size of Adam's updates."""

    def __init__(self, kernels: Iterable[nn.Parameter], lr: float, momentum: float) -> None:
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels = group["params"]
            gradient = torch.stack([kernel.grad for kernel in kernels]).flatten(2)
            state = self.state[kernels[0]]
            if not state:
                state["average"] = torch.zeros_like(gradient)
            state["average"].lerp_(gradient, 1 - group["momentum"])
            update = orthogonalise(gradient.lerp(state["average"], group["momentum"]))
            rate = group["lr"] * 0.2 * max(gradient.shape[1:]) ** 0.5
            torch._foreach_mul_(kernels, 1 - group["lr"] * _WEIGHT_DECAY)
            torch._foreach_add_(
                kernels, update.unflatten(2, kernels[0].shape[1:]).unbind(), alpha=-rate
            )


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push all singular values towards 1 by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if result.is_cuda:
        result = result.bfloat16()
    for _ in range(5):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        result = torch.baddbmm(result, polynomial, result, beta=3.4445)
    return result.float()
