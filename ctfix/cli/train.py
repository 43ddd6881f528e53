"""``ctfix train``."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ctfix.cli.options import Profile
from ctfix.cli.progress import showing_progress

if TYPE_CHECKING:
    from ctfix.learning.recipe import Recipe
    from ctfix.training.session import Wishes

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Train or adapt a model, on a GPU if there is one.\n\n"
    "Example: ctfix train metal --profile industrial --minutes 30",
)


class TruncationModel(StrEnum):
    rays = "rays"
    stack = "stack"
    pidnet = "pidnet"


class MetalModel(StrEnum):
    parts = "parts"
    implants = "implants"
    dual_domain = "dual-domain"


def _paths(name: str, text: str) -> Any:
    return Option(name, metavar="PATH", exists=True, help=f"{text} Repeatable.")


Output = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Default: MODEL.safetensors.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier weight file.")]
Minutes = Annotated[float, Option(min=0.01, help="How long to train, interrupted runs included.")]
Steps = Annotated[int | None, Option(min=1, help="Stop after this many steps if that is sooner.")]
Start = Annotated[Path | None, Option(metavar="FILE", help="Default: the shipped weights.")]
FromScratch = Annotated[bool, Option("--from-scratch", help="Start from random weights.")]
Rate = Annotated[
    float | None,
    Option(min=1e-6, help="Scales the learning rate. Default: 0.1, or 1 from scratch."),
]
Seed = Annotated[int, Option(min=0, help="Chooses the stream of examples.")]
Whole = Annotated[
    list[Path] | None,
    _paths("--whole", "Scans or stacks without truncation or metal, to make exact pairs from."),
]
Credit = Annotated[str, Option(metavar="TEXT", help="Whose data these are, for the model's card.")]


@app.command()
def truncation(
    model: Annotated[
        TruncationModel | None, Option(help="Default: pidnet with --truncated, else rays.")
    ] = None,
    truncated: Annotated[list[Path] | None, _paths("--truncated", "Truncated stacks.")] = None,
    clean: Annotated[list[Path] | None, _paths("--clean", "Clean stacks, unpaired.")] = None,
    whole: Whole = None,
    profile: Profile = None,
    output: Output = None,
    overwrite: Overwrite = False,
    minutes: Minutes = 30,
    steps: Steps = None,
    start: Start = None,
    from_scratch: FromScratch = False,
    rate: Rate = None,
    seed: Seed = 0,
    credit: Credit = "",
) -> None:
    """Train a truncation model. Run it again to resume after an interruption.

    Example: ctfix train truncation --truncated cut/ --clean whole/ -o lab.safetensors
    """
    options = locals()
    from ctfix.training.session import truncation_recipe

    _train(lambda wishes: truncation_recipe(model, truncated or (), clean or (), wishes), options)


@app.command()
def metal(
    model: Annotated[MetalModel, Option(help="Which model to train.")] = MetalModel.parts,
    metals: Annotated[
        list[str] | None, Option("--metal", metavar="NAME", help="A metal scanned. Repeatable.")
    ] = None,
    whole: Whole = None,
    profile: Profile = None,
    output: Output = None,
    overwrite: Overwrite = False,
    minutes: Minutes = 30,
    steps: Steps = None,
    start: Start = None,
    from_scratch: FromScratch = False,
    rate: Rate = None,
    seed: Seed = 0,
    credit: Credit = "",
) -> None:
    """Train a metal model on simulated scans with the profile's voltage and geometry.

    Example: ctfix train metal --profile industrial --metal titanium -o lab.safetensors
    """
    options = locals()
    from ctfix.training.session import metal_recipe

    _train(lambda wishes: metal_recipe(model, metals or (), wishes), options)


def _train(make_recipe: Callable[["Wishes"], "Recipe"], options: dict[str, Any]) -> None:
    from ctfix.learning.loop import train
    from ctfix.training.session import Wishes, plan

    shared = {name: options[name] for name in Wishes.__dataclass_fields__}
    wishes = Wishes(**{**shared, "whole": options["whole"] or ()})
    recipe = make_recipe(wishes)
    planned = plan(recipe, wishes)
    verb = "Resuming" if planned.checkpoint.exists() else "Training"
    print(f"{verb} {recipe.name} on the {recipe.device.type}. Preview: {planned.preview}")
    with showing_progress() as progress:
        card = train(recipe, planned, lambda _, done, __: progress(verb, int(1e3 * done), 1000))
    print(f"Wrote {planned.output} after {card['training'][-1]['steps']} steps.")
    if scores := card["scores"]:
        print("{before_db} dB before and {after_db} dB after: {method}.".format(**scores))
