"""The one training loop: a budget of time or steps, checkpoints, previews, and a card."""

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
from ctfix.networks.scores import psnr
from ctfix.networks.weights import Weights
from ctfix.stopping import written_whole
from ctfix.training.checkpoint import Checkpoint, content_digest
from ctfix.training.recipe import Recipe, Trial

CHECKPOINT_SECONDS = 60
_SCORED_BATCHES = 8
_HELD_OUT = 1 << 40  # no training step's seed reaches this


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Training ends after ``steps`` or ``minutes``, whichever comes first."""

    output: Path
    minutes: float = math.inf
    steps: float = math.inf
    start: Weights | None = None
    rate_factor: float = 1.0
    seed: int = 0
    data: str = ""  # the real data used, for the card

    @property
    def checkpoint(self) -> Path:
        return self.output.with_suffix(".checkpoint")

    @property
    def preview(self) -> Path:
        return self.output.with_suffix(".png")

    def share_done(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / self.steps, seconds / 60 / self.minutes))


# Called after each step with its number and the share of the budget spent.
Watcher = Callable[[int, float], None]


def train(recipe: Recipe, plan: Plan, watch: Watcher = lambda *_: None) -> dict[str, Any]:
    """Train, resuming from this run's checkpoint if there is one; write and return the card."""
    checkpoint = checkpoint_of(recipe, plan)
    with checkpoint.held():
        card = _card(recipe, plan, *_optimise(recipe, plan, checkpoint, watch))
        halves = {name: value.half() for name, value in recipe.model.state_dict().items()}
        weights.save(plan.output, halves, card, is_result=True)
        plan.checkpoint.unlink(missing_ok=True)
    return card


def checkpoint_of(recipe: Recipe, plan: Plan) -> Checkpoint:
    """A run stays the same one if only its budget or its device changes."""
    run = {
        "model": recipe.name,
        "start weights": list(plan.start.fingerprint().values()) if plan.start else None,
        "data or scanner": content_digest(recipe.material()),
        "--seed": plan.seed,
        "--rate": plan.rate_factor,
    }
    return Checkpoint(plan.checkpoint, run)


def _optimise(
    recipe: Recipe, plan: Plan, checkpoint: Checkpoint, watch: Watcher
) -> tuple[int, float]:
    """Spend the plan's budget, and return the steps and seconds spent in all."""
    model = recipe.model
    if plan.start:
        plan.start.load_into(model)
    model.to(recipe.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    if recipe.device.type == "cuda":
        torch.backends.cudnn.benchmark = recipe.has_fixed_shapes
        for network in recipe.worth_compiling():
            network.compile(dynamic=False)
    optimisers = recipe.optimisers()
    step, seconds = checkpoint.resume(recipe, optimisers)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    peak_rates = [group["lr"] * plan.rate_factor for group in groups]
    began, saved = time.monotonic() - seconds, seconds
    while (done := plan.share_done(step, seconds)) < 1:
        for group, peak in zip(groups, peak_rates, strict=True):
            group["lr"] = peak * min((step + 1) / 60, 1, (1 - done) / 0.7)
        with torch.no_grad():
            examples = recipe.examples(np.random.default_rng([plan.seed, step]))
        _learn(recipe, optimisers, examples)
        step, seconds = step + 1, time.monotonic() - began
        if seconds - saved > CHECKPOINT_SECONDS:
            checkpoint.save(recipe, optimisers, step, seconds)
            _write_preview(_trials(recipe, 1)[0], plan.preview)
            saved = seconds
        watch(step, plan.share_done(step, seconds))
    return step, seconds


def _learn(recipe: Recipe, optimisers: list[torch.optim.Optimizer], examples: Any) -> None:
    losses = recipe.losses(examples)
    recipe.model.zero_grad()
    torch.stack(list(losses.values())).sum().backward()
    # One freak example must not poison the weights.
    if torch.nn.utils.clip_grad_norm_(recipe.model.parameters(), 1.0).isfinite():
        for optimiser in optimisers:
            optimiser.step()


@torch.no_grad()
@torch.compiler.set_stance("force_eager")
def _trials(recipe: Recipe, batches: int) -> list[Trial]:
    seeds = (np.random.default_rng([_HELD_OUT, index]) for index in range(batches))
    return [recipe.trial(recipe.examples(rng)) for rng in seeds]


def _card(recipe: Recipe, plan: Plan, step: int, seconds: float) -> dict[str, Any]:
    trials = _trials(recipe, _SCORED_BATCHES if recipe.device.type == "cuda" else 2)
    if not all(trial.after.isfinite().all() for trial in trials):
        raise CtfixError(f"{plan.output}: training diverged. Try again with a lower --rate.")
    _write_preview(trials[0], plan.preview)
    on_gpu = recipe.device.type == "cuda"
    run = {
        "data": " ".join(f"{inspect.getdoc(recipe)} {plan.data}".split()),
        "steps": step,
        "batch": recipe.batch,
        "minutes": round(seconds / 60, 1),
        "device": torch.cuda.get_device_name(recipe.device) if on_gpu else "CPU",
    }
    return {
        "model": recipe.name,
        "preprocessing": recipe.preprocessing,
        "parameters": sum(p.numel() for p in recipe.model.parameters()),
        "training": [*(plan.start.card.get("training", []) if plan.start else []), run],
        "scores": _scores(trials),
    }


def _scores(trials: list[Trial]) -> dict[str, Any] | None:
    pairs = [(trial, trial.truth) for trial in trials if trial.truth is not None]
    if not pairs:
        return None
    before = torch.cat([psnr(trial.before, truth, trial.weights) for trial, truth in pairs])
    after = torch.cat([psnr(trial.after, truth, trial.weights) for trial, truth in pairs])
    return {
        "method": f"median PSNR over {len(after)} fresh examples from the training stream",
        "before_db": round(float(before.median()), 2),
        "after_db": round(float(after.median()), 2),
    }


def _write_preview(trial: Trial, path: Path) -> None:
    """One example a row: before and after, then the truth and ten times the error if known."""
    panels = [trial.before, trial.after]
    peak = trial.after.amax((1, 2), keepdim=True).clamp_min(1e-9)
    if trial.truth is not None:
        counted = 1 if trial.weights is None else trial.weights > 0
        panels += [trial.truth, 10 * (trial.after - trial.truth) * counted + peak / 2]
    grey = (torch.cat(panels, 2) / peak)[:6].flatten(0, 1).nan_to_num().clamp(0, 1) * 255
    with written_whole(path) as partial:
        Image.fromarray(grey.byte().cpu().numpy()).save(partial, "PNG")
