"""Running a model on a few key slices and interpolating, which is quick and leaves no steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctfix.compute.backend import Backend
from ctfix.corrections.truncation.parameters import KeySlices
from ctfix.networks.blockwise import batch_length


def choose_keys(polar: Tensor, tolerance: float) -> np.ndarray:
    """The slices between which all others change about linearly, by Douglas-Peucker.

    ``polar`` is ``[slice, angle, radius]``, and ``tolerance`` a share of the strongest slice.
    """
    coarse = functional.avg_pool2d(polar, 8).flatten(1).cpu().numpy()
    allowed = tolerance * np.linalg.norm(coarse, axis=1).max()
    chosen, gaps = {0, len(coarse) - 1}, [(0, len(coarse) - 1)]
    while gaps:
        start, stop = gaps.pop()
        line = np.linspace(coarse[start], coarse[stop], stop - start + 1)
        errors = np.linalg.norm(coarse[start : stop + 1] - line, axis=1)[1:-1]
        if errors.max(initial=0) > allowed:
            chosen.add(worst := start + 1 + int(errors.argmax()))
            gaps += (start, worst), (worst, stop)
    return np.array(sorted(chosen))


@torch.no_grad()
def run_model(
    model: Callable[[Tensor], tuple[Tensor, ...]], polar: Tensor, backend: Backend
) -> list[Tensor]:
    """Run the model on the slices in batches, and gather each of its outputs on the CPU."""
    step = batch_length(4 * polar[0].numel(), backend)
    batches = backend.steps("Estimating truncation", len(polar), step)
    outputs = [model(polar[batch].to(backend.model_device)) for batch in batches]
    return [torch.cat(output).cpu() for output in zip(*outputs, strict=True)]


def interpolate(
    keys: KeySlices,
    z_mm: np.ndarray,
    device: torch.device,
    resample: Callable[[Tensor], Tensor] = lambda values: values,
) -> Tensor:
    """The values at the heights ``z_mm``, top first. The key slices go through ``resample``."""
    position = np.interp(-z_mm, -keys.z_mm, np.arange(len(keys.z_mm)))
    first, stop = int(position[0]), int(np.ceil(position[-1])) + 1
    weights = np.maximum(1 - np.abs(position[:, None] - np.arange(first, stop)), 0)
    values = resample(torch.tensor(keys.values[first:stop], device=device))
    return torch.tensordot(torch.from_numpy(weights).to(values), values, 1)
