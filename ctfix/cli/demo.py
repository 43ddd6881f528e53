"""``ctfix demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ctfix.cli.options import Engine, EngineChoice, Overwrite
from ctfix.cli.progress import showing_progress
from ctfix.cli.reconstruct import print_summary
from ctfix.pipeline.job import Options


def demo(
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder for scans and results.")
    ] = Path("demo_ctfix"),
    engine: Engine = EngineChoice.auto,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a truncated scan and one with metal, correct both and write their reports.

    Example: ctfix demo -o first_look
    """
    from ctfix.pipeline.demo import run_demo

    with showing_progress() as progress:
        reports = run_demo(output, Options(engine=engine.value), overwrite, progress)
    for name, report in reports.items():
        print_summary(report, output / name)
    print(f"Open {output / 'report.html'} to see both.")
