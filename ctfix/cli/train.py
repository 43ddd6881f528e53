"""``ctfix train``."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ctfix.cli.completion import materials
from ctfix.cli.options import Profile, with_options_of

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Train or adapt a model, on a GPU if there is one.\n\n"
    "Example: ctfix train metal --profile industrial --minutes 30",
)
TruncationModel = StrEnum("TruncationModel", ["rays", "stack", "pidnet"])
MetalModel = StrEnum("MetalModel", ["parts", "implants", "dual-domain"])


def _paths(name: str, text: str) -> Any:
    return Option(name, metavar="PATH", exists=True, help=f"{text} Repeatable.")


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options that every training command takes."""

    whole: Annotated[
        list[Path] | None,
        _paths("--whole", "Scans or stacks without truncation or metal, to make exact pairs from."),
    ] = None
    profile: Profile = None
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: MODEL.safetensors.")
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier weights.")] = False
    minutes: Annotated[float, Option(min=0.01, help="How long, interrupted runs included.")] = 30
    steps: Annotated[int | None, Option(min=1, help="Stop sooner, after so many steps.")] = None
    start: Annotated[Path | None, Option(metavar="FILE", help="Default: shipped weights.")] = None
    from_scratch: Annotated[bool, Option("--from-scratch", help="Start at random.")] = False
    rate: Annotated[
        float | None,
        Option(min=1e-6, help="Scales the learning rate. Default: 0.1, or 1 from scratch."),
    ] = None
    seed: Annotated[int, Option(min=0, help="Chooses the stream of examples.")] = 0
    credit: Annotated[str, Option(metavar="TEXT", help="Whose data, for the model card.")] = ""


@app.command()
@with_options_of(TrainingOptions)
def truncation(
    options: TrainingOptions,
    model: Annotated[
        TruncationModel | None, Option(help="Default: pidnet with --truncated, else rays.")
    ] = None,
    truncated: Annotated[list[Path] | None, _paths("--truncated", "Truncated stacks.")] = None,
    clean: Annotated[list[Path] | None, _paths("--clean", "Clean stacks, unpaired.")] = None,
) -> None:
    """Train a truncation model. Run it again to resume after an interruption.

    Example: ctfix train truncation --truncated cut/ --clean clean/ -o lab.safetensors
    """
    from ctfix.cli.train_run import run_training, truncation_recipe

    run_training(truncation_recipe(model, truncated or (), clean or (), options), options)


@app.command()
@with_options_of(TrainingOptions)
def metal(
    options: TrainingOptions,
    model: Annotated[MetalModel, Option(help="Which model to train.")] = MetalModel.parts,
    metals: Annotated[
        list[str] | None,
        Option(
            "--metal", metavar="NAME", autocompletion=materials, help="A metal scanned. Repeatable."
        ),
    ] = None,
) -> None:
    """Train a metal model on simulated scans with the profile's voltage and geometry.

    Example: ctfix train metal --profile industrial --metal titanium -o lab.safetensors
    """
    from ctfix.cli.train_run import metal_recipe, run_training

    run_training(metal_recipe(model, metals or (), options), options)
