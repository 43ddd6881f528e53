"""The training loop: it spends a budget of time or steps, and writes weights and previews."""

import inspect
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ctfix.errors import CtfixError
from ctfix.networks import weights
from ctfix.stopping import written_whole
from ctfix.training.checkpoint import Checkpoint, Optimisers, content_digest
from ctfix.training.recipe import Comparison, Examples, Recipe
from ctfix.training.scores import psnr

CHECKPOINT_SECONDS = 60
_WARM_UP_STEPS, _DECAY_SHARE = 60, 0.7  # the learning rate rises, holds, then falls linearly to 0
_HELD_OUT_SEED = 1 << 40  # no training step's seed reaches this

OnStep = Callable[[int, float], None]  # gets the step's number and the share of the budget spent


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One training run. It ends after ``steps`` or ``minutes``, whichever comes first."""

    output: Path
    minutes: float = math.inf
    steps: float = math.inf
    start: weights.Weights | None = None
    rate_factor: float = 1.0
    seed: int = 0
    data_note: str = ""  # which real data were used, for the model card

    @property
    def checkpoint(self) -> Path:
        return self.output.with_suffix(".checkpoint")

    @property
    def preview(self) -> Path:
        return self.output.with_suffix(".png")

    def share_done(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / self.steps, seconds / 60 / self.minutes))


def train(recipe: Recipe, plan: Plan, on_step: OnStep = lambda *_: None) -> dict[str, Any]:
    """Train, resuming from any checkpoint; write the weights and return their model card."""
    checkpoint = checkpoint_of(recipe, plan)
    with checkpoint.locked():
        steps, seconds = _optimise(recipe, plan, checkpoint, on_step)
        held_out = _compare_held_out(recipe, 8 if recipe.device.type == "cuda" else 2)
        if not all(batch.after.isfinite().all() for batch in held_out):
            raise CtfixError(f"{plan.output}: training diverged. Try again with a lower --rate.")
        _write_preview(held_out[0], plan.preview)
        model_card = _describe_training(recipe, plan, steps, seconds) | {"scores": _score(held_out)}
        tensors = {name: value.half() for name, value in recipe.model.state_dict().items()}
        weights.save(plan.output, tensors, model_card, is_result=True)
        plan.checkpoint.unlink(missing_ok=True)
    return model_card


def checkpoint_of(recipe: Recipe, plan: Plan) -> Checkpoint:
    """The run's checkpoint. A run stays the same one if only its budget or its device changes."""
    run = {
        "model": recipe.name,
        "start weights": list(plan.start.fingerprint().values()) if plan.start else None,
        "data or scanner": content_digest(recipe.user_data()),
        "--seed": plan.seed,
        "--rate": plan.rate_factor,
    }
    return Checkpoint(plan.checkpoint, run)


def _optimise(
    recipe: Recipe, plan: Plan, checkpoint: Checkpoint, on_step: OnStep
) -> tuple[int, float]:
    """Spend the plan's budget, and return the steps and seconds spent in all."""
    if plan.start:
        plan.start.load_into(recipe.model)
    recipe.model.to(recipe.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    if recipe.device.type == "cuda":
        torch.backends.cudnn.benchmark = recipe.has_fixed_shapes
        for network in recipe.networks_to_compile():
            network.compile(dynamic=False)
    optimisers = recipe.optimisers()
    step, seconds = checkpoint.resume(recipe, optimisers)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    peak_rates = [group["lr"] * plan.rate_factor for group in groups]
    began, saved = time.monotonic() - seconds, seconds
    while (done := plan.share_done(step, seconds)) < 1:
        for group, peak in zip(groups, peak_rates, strict=True):
            group["lr"] = peak * min((step + 1) / _WARM_UP_STEPS, 1, (1 - done) / _DECAY_SHARE)
        with torch.no_grad():
            examples = recipe.examples(np.random.default_rng([plan.seed, step]))
        _take_step(recipe, optimisers, examples)
        step, seconds = step + 1, time.monotonic() - began
        if seconds - saved > CHECKPOINT_SECONDS:
            checkpoint.save(recipe, optimisers, step, seconds)
            _write_preview(_compare_held_out(recipe, 1)[0], plan.preview)
            saved = seconds
        on_step(step, plan.share_done(step, seconds))
    return step, seconds


def _take_step(recipe: Recipe[Examples], optimisers: Optimisers, examples: Examples) -> None:
    recipe.model.zero_grad()
    torch.stack(list(recipe.losses(examples).values())).sum().backward()
    # A batch whose gradient is not finite is skipped, or it would ruin the weights.
    if torch.nn.utils.clip_grad_norm_(recipe.model.parameters(), 1.0).isfinite():
        for optimiser in optimisers:
            optimiser.step()


@torch.no_grad()
@torch.compiler.set_stance("force_eager")
def _compare_held_out(recipe: Recipe, batches: int) -> list[Comparison]:
    rngs = (np.random.default_rng([_HELD_OUT_SEED, index]) for index in range(batches))
    return [recipe.compare(recipe.examples(rng)) for rng in rngs]


def _describe_training(recipe: Recipe, plan: Plan, steps: int, seconds: float) -> dict[str, Any]:
    on_gpu = recipe.device.type == "cuda"
    run = {
        "data": " ".join(f"{inspect.getdoc(recipe)} {plan.data_note}".split()),
        "steps": steps,
        "batch": recipe.batch,
        "minutes": round(seconds / 60, 1),
        "device": torch.cuda.get_device_name(recipe.device) if on_gpu else "CPU",
    }
    return {
        "model": recipe.name,
        "preprocessing": recipe.preprocessing,
        "parameters": sum(p.numel() for p in recipe.model.parameters()),
        "training": [*(plan.start.model_card.get("training", []) if plan.start else []), run],
    }


def _score(batches: list[Comparison]) -> dict[str, Any] | None:
    pairs = [(batch, batch.truth) for batch in batches if batch.truth is not None]
    if not pairs:
        return None
    before = torch.cat([psnr(batch.before, truth, batch.weights) for batch, truth in pairs])
    after = torch.cat([psnr(batch.after, truth, batch.weights) for batch, truth in pairs])
    return {
        "method": f"median PSNR over {len(after)} fresh examples from the training stream",
        "before_db": round(float(before.median()), 2),
        "after_db": round(float(after.median()), 2),
    }


def _write_preview(batch: Comparison, path: Path) -> None:
    """Draw one example a row: before and after, then the truth and ten times the error if known."""
    panels = [batch.before, batch.after]
    peak = batch.after.amax((1, 2), keepdim=True).clamp_min(1e-9)
    if batch.truth is not None:
        counted = 1 if batch.weights is None else batch.weights > 0
        panels += [batch.truth, 10 * (batch.after - batch.truth) * counted + peak / 2]
    grey = (torch.cat(panels, 2) / peak)[:6].flatten(0, 1).nan_to_num().clamp(0, 1) * 255
    with written_whole(path) as partial:
        Image.fromarray(grey.byte().cpu().numpy()).save(partial, "PNG")
