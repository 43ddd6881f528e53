"""From a command's options to a recipe and a plan."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ctfix.compute.probe import torch_problem
from ctfix.errors import InputError
from ctfix.networks.weights import Weights
from ctfix.physics.spectrum import check_beam
from ctfix.training.loop import Plan, checkpoint_of
from ctfix.training.material import polar_slices, whole_slices
from ctfix.training.metal.part_examples import Lab
from ctfix.training.metal.recipes import DualDomainRecipe, ImplantRecipe, MetalRecipe, PartRecipe
from ctfix.training.recipe import Recipe
from ctfix.training.truncation.recipes import LabPidnetRecipe, PidnetRecipe, RayRecipe, StackRecipe

_TRUNCATION: dict[str, type[Recipe]] = {
    "rays": RayRecipe,
    "stack": StackRecipe,
    "pidnet": PidnetRecipe,
}
_METAL: dict[str, type[MetalRecipe]] = {
    "parts": PartRecipe,
    "implants": ImplantRecipe,
    "dual-domain": DualDomainRecipe,
}
_FINE_TUNING_RATE = 0.1  # small batches at the full rate would undo what the weights know


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """The options that every training command takes."""

    output: Path | None
    overwrite: bool
    minutes: float
    steps: int | None
    start: Path | None
    from_scratch: bool
    rate: float | None
    seed: int
    whole: Sequence[Path]
    credit: str
    profile: str | None


def truncation_recipe(
    model: str | None, truncated: Sequence[Path], clean: Sequence[Path], wishes: Wishes
) -> Recipe:
    if not truncated and not clean:
        return _TRUNCATION[model or "rays"](_device(), whole_slices(wishes.whole, wishes.profile))
    if not truncated or not clean or model not in (None, "pidnet") or wishes.whole:
        raise InputError(
            "Unpaired training takes both --truncated and --clean, and trains the pidnet model. "
            "The other models learn from --whole."
        )
    spoiled, intact = (polar_slices(paths, wishes.profile) for paths in (truncated, clean))
    return LabPidnetRecipe(_device(), spoiled, intact)


def metal_recipe(model: str, metals: Sequence[str], wishes: Wishes) -> Recipe:
    if wishes.whole and model != "implants":
        raise InputError("Only --model implants learns from --whole. Parts are all generated.")
    lab = replace(_lab(wishes.profile) if wishes.profile else Lab(), metals=tuple(metals) or None)
    check_beam(lab.kvp, metals)
    return _METAL[model](_device(), whole_slices(wishes.whole, wishes.profile), lab)


def plan(recipe: Recipe, wishes: Wishes) -> Plan:
    output = wishes.output or Path(f"{recipe.name}.safetensors")
    if output.suffix != ".safetensors" or not output.parent.is_dir():
        raise InputError(f"{output}: give a name ending in .safetensors, in a folder that exists.")
    start = None if wishes.from_scratch else Weights.for_model(recipe.name, wishes.start)
    if wishes.start and (start is None or start.path != wishes.start):
        raise InputError(
            f"{wishes.start}: --start needs {recipe.name} weights, not --from-scratch."
        )
    count = sum(map(len, recipe.slices))
    real = f"Real slices: {count} from {len(recipe.slices)} stacks." if count else ""
    made = Plan(
        output=output,
        minutes=wishes.minutes,
        steps=wishes.steps or math.inf,
        start=start,
        rate_factor=wishes.rate or (_FINE_TUNING_RATE if start else 1.0),
        seed=wishes.seed,
        data=f"{real} {wishes.credit}",
    )
    if start and any(
        path.exists() and path.samefile(start.path) for path in (output, made.checkpoint)
    ):
        raise InputError(f"{start.path}: training starts from this file. Give another --output.")
    is_resumed = checkpoint_of(recipe, made).check()
    if output.is_dir():
        raise InputError(f"{output}: is a folder. Give another --output.")
    for path in [output] if is_resumed else [output, made.preview]:
        if path.exists() and not wishes.overwrite:
            raise InputError(f"{path}: exists. Give another --output, or add --overwrite.")
    return made


def _device() -> torch.device:
    if (problem := torch_problem()) and torch.cuda.is_available():
        logging.getLogger("ctfix").warning("The GPU is not used to train: %s.", problem)
    return torch.device("cpu" if problem else "cuda")


def _lab(profile: str) -> Lab:
    """The profile's voltage, and its rays if it describes them in full."""
    from ctfix.pipeline.simulation import described_geometry
    from ctfix.settings.profile import load_user_settings

    keys = load_user_settings(profile).keys
    described = keys.columns and keys.views and keys.pixel_mm
    return Lab(
        keys.kvp,
        geometry=described_geometry(keys).with_grid(None, keys.voxel_mm) if described else None,
    )
