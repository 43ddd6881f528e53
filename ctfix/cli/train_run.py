"""Carrying out ``ctfix train``: from its options to a recipe, a plan and the run."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ctfix.cli.progress import showing_progress
from ctfix.cli.train import TrainingOptions
from ctfix.compute.probe import torch_problem
from ctfix.errors import InputError
from ctfix.networks.weights import Weights
from ctfix.physics.spectrum import check_beam
from ctfix.pipeline.simulation import described_scanner
from ctfix.settings.profile import load_user_settings
from ctfix.stopping import if_stopped
from ctfix.training.loop import Plan, checkpoint_of, train
from ctfix.training.metal import recipes as metal
from ctfix.training.metal.setup import ScanSetup
from ctfix.training.recipe import Recipe
from ctfix.training.truncation import recipes as truncation
from ctfix.training.user_data import read_polar_slices, read_whole_slices

_FINE_TUNING_RATE = 0.1  # small batches at the full rate would undo what the weights know


def truncation_recipe(
    model: str | None, truncated: Sequence[Path], clean: Sequence[Path], options: TrainingOptions
) -> Recipe:
    if not truncated and not clean:
        stacks = read_whole_slices(options.whole or (), options.profile)
        return truncation.RECIPES[model or "rays"](_choose_device(), stacks)
    if not truncated or not clean or model not in (None, "pidnet") or options.whole:
        raise InputError(
            "Unpaired training takes both --truncated and --clean, and trains the pidnet model. "
            "The other models learn from --whole."
        )
    sets = [read_polar_slices(paths, options.profile) for paths in (truncated, clean)]
    return truncation.UserPidnetRecipe(_choose_device(), *sets)


def metal_recipe(model: str, metals: Sequence[str], options: TrainingOptions) -> Recipe:
    if options.whole and model != "implants":
        raise InputError("Only --model implants learns from --whole. Parts are all generated.")
    setup = _read_setup(options.profile, tuple(metals) or None)
    check_beam(setup.kvp, metals)
    stacks = read_whole_slices(options.whole or (), options.profile)
    return metal.RECIPES[model](_choose_device(), stacks, setup)


def run_training(recipe: Recipe, options: TrainingOptions) -> None:
    plan = make_plan(recipe, options)
    verb = "Resuming" if plan.checkpoint.exists() else "Training"
    print(f"{verb} {recipe.name} on the {recipe.device.type}. Preview: {plan.preview}")
    if_stopped(f"No weights were written. The same command resumes from any {plan.checkpoint}.")
    with showing_progress() as progress:
        model_card = train(recipe, plan, lambda _, done: progress(verb, int(1e3 * done), 1000))
    print(f"Wrote {plan.output} after {model_card['training'][-1]['steps']} steps.")
    if scores := model_card["scores"]:
        print("{before_db} dB before and {after_db} dB after: {method}.".format(**scores))


def make_plan(recipe: Recipe, options: TrainingOptions) -> Plan:
    """Plan the run, and refuse one that would overwrite its input or an earlier result."""
    output = options.output or Path(f"{recipe.name}.safetensors")
    if output.suffix != ".safetensors" or not output.parent.is_dir():
        raise InputError(f"{output}: give a name ending in .safetensors, in a folder that exists.")
    start = None if options.from_scratch else Weights.for_model(recipe.name, options.start)
    if options.start and (start is None or start.path != options.start):
        needed = f"--start needs {recipe.name} weights"
        raise InputError(f"{options.start}: {needed}, not --from-scratch.")
    count = sum(map(len, recipe.stacks))
    real = f"Real slices: {count} from {len(recipe.stacks)} stacks." if count else ""
    plan = Plan(
        output=output,
        minutes=options.minutes,
        steps=options.steps or math.inf,
        start=start,
        rate_factor=options.rate or (_FINE_TUNING_RATE if start else 1.0),
        seed=options.seed,
        data_note=f"{real} {options.credit}",
    )
    existing = filter(Path.exists, (output, plan.checkpoint))
    if start and any(map(start.path.samefile, existing)):
        raise InputError(f"{start.path}: training starts from this file. Give another --output.")
    is_resumed = checkpoint_of(recipe, plan).open()
    if output.is_dir():
        raise InputError(f"{output}: is a folder. Give another --output.")
    for path in [output] if is_resumed else [output, plan.preview]:
        if path.exists() and not options.overwrite:
            raise InputError(f"{path}: exists. Give another --output, or add --overwrite.")
    return plan


def _choose_device() -> torch.device:
    if (problem := torch_problem()) and torch.cuda.is_available():
        logging.getLogger("ctfix").warning("The GPU is not used to train: %s.", problem)
    return torch.device("cpu" if problem else "cuda")


def _read_setup(profile: str | None, metals: tuple[str, ...] | None) -> ScanSetup:
    """Read the profile's voltage, and its scanner if it describes one in full."""
    if not profile:
        return ScanSetup(metals=metals)
    keys = load_user_settings(profile).keys
    if not (keys.columns and keys.views and keys.pixel_mm):
        return ScanSetup(keys.kvp, metals)
    A = described_scanner(keys)
    A = replace(A, grid=A.geometry.default_grid(voxel_mm=keys.voxel_mm))  # over the whole field
    return ScanSetup(keys.kvp, metals, A)
