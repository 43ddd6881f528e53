"""The list of commands."""

from typing import Annotated

import typer

from ctfix import __version__
from ctfix.cli.batch import batch, run_job
from ctfix.cli.demo import demo
from ctfix.cli.doctor import doctor
from ctfix.cli.evaluate import evaluate
from ctfix.cli.inspect import inspect
from ctfix.cli.profiles import app as profiles
from ctfix.cli.reconstruct import metal, reconstruct, truncation
from ctfix.cli.simulate import simulate
from ctfix.cli.train import app as train

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (reconstruct, truncation, metal, batch, inspect, demo, doctor, simulate, evaluate):
    # Left to itself, the list of commands would cut each summary off after one line.
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)
app.add_typer(profiles, name="profiles")
app.add_typer(train, name="train")
app.command(hidden=True)(run_job)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ctfix {__version__}")
        raise typer.Exit


@app.callback()
def ctfix(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """CT reconstruction with truncation and metal artifact correction.

    Example: ctfix demo
    """
