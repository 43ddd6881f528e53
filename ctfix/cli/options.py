"""Options that several commands take, each declared once."""

import inspect
import math
import re
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Argument, BadParameter, Option

from ctfix.cli import completion
from ctfix.pipeline import job
from ctfix.pipeline.job import CORRECTIONS, Format, Options, Span

Command = Callable[..., None]


EngineChoice = StrEnum("EngineChoice", ["auto", "cpu", "cuda", "tigre"])
InputChoice = StrEnum("InputChoice", ["projections", "stack"])
FormatChoice = StrEnum("FormatChoice", ["tiff", "tiff16", "dicom"])
CorrectionChoice = StrEnum("CorrectionChoice", ["truncation", "metal", "auto", "none"])

Source = Annotated[
    Path,
    Argument(
        metavar="INPUT",
        help="Projections (HDF5, a vendor's folder, TIFFs) or a stack (DICOM, TIFF).",
        show_default=False,
    ),
]
Profile = Annotated[
    str | None,
    Option(
        "--profile",
        metavar="NAME|FILE",
        envvar="CTFIX_PROFILE",
        autocompletion=completion.profile_names,
        help="The scanner's profile: a name from 'ctfix profiles', or a YAML file.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        autocompletion=completion.profile_keys,
        help="Override one profile key. Repeatable.",
    ),
]
Output = Annotated[
    Path | None,
    Option("-o", "--output", metavar="DIR", help="The result's folder. Default: NAME_ctfix."),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result. Other files are kept.")
]
Engine = Annotated[
    EngineChoice, Option("--engine", help="What computes; auto takes the fastest that works.")
]
Binning = Annotated[
    int, Option("--bin", metavar="N", min=1, help="Average N x N pixels, for a quick look.")
]
Memory = Annotated[
    str | None,
    Option(
        "--memory",
        metavar="SIZE",
        help="Cap on resident memory, such as 4GB. Default: from what is free.",
    ),
]
InputKind = Annotated[InputChoice | None, Option("--input", help="What bare TIFFs hold.")]
_FORMAT_HELP = "tiff, tiff16 or dicom. Repeatable. Default: tiff and dicom."
_METHOD_HELP = "A method of 'ctfix truncation' or 'ctfix metal', which is then always applied."
_WINDOW_HELP = "The values of the lowest and highest level of tiff16. Default: the whole range."


def method_option(help_text: str, *corrections: job.CorrectionName) -> Any:
    """Declare ``--method``, which the shell completes to the methods of these corrections."""

    def methods() -> list[str]:
        from ctfix.pipeline.steps import methods_of

        return methods_of(corrections)

    return Option(metavar="NAME", autocompletion=methods, help=help_text)


AnyMethod = Annotated[str, method_option(_METHOD_HELP, *CORRECTIONS)]


def with_options_of(gather: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command the parameters of ``gather``, whose result it receives as ``options``."""
    shared = inspect.signature(gather).parameters

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command).parameters)
        del own["options"]

        @wraps(command)
        def gathering(**arguments: Any) -> None:
            options = gather(**{name: arguments.pop(name) for name in shared})
            command(options=options, **arguments)

        parameters = [*own.values(), *shared.values()]
        cast(Any, gathering).__signature__ = inspect.Signature(parameters)
        gathering.__annotations__ = {one.name: one.annotation for one in parameters}
        return gathering

    return decorate


def gather_options(
    *,
    profile: Profile = None,
    settings: Settings = None,
    formats: Annotated[
        list[FormatChoice] | None, Option("--format", metavar="NAME", help=_FORMAT_HELP)
    ] = None,
    window: Annotated[str | None, Option(metavar="LOW:HIGH", help=_WINDOW_HELP)] = None,
    engine: Engine = EngineChoice.auto,
    slices: Annotated[
        str | None, Option(metavar="A:B", help="Only slices A up to, not including, B.")
    ] = None,
    region: Annotated[
        str | None, Option(metavar="A:B,C:D", help="Write only rows A to B and columns C to D.")
    ] = None,
    binning: Binning = 1,
    memory: Memory = None,
    input_kind: InputKind = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="A model from 'ctfix train'.")
    ] = None,
    denoise: Annotated[
        bool, Option("--denoise", help="Remove noise, which is otherwise kept.")
    ] = False,
) -> Options:
    if window and FormatChoice.tiff16 not in (formats or ()):
        raise BadParameter("it needs --format tiff16.", param_hint="--window")
    chosen = tuple(name for name in get_args(Format) if name in (formats or ()))
    return Options(
        profile=profile,
        settings=(*(settings or ()), *["denoise=true"] * denoise),
        formats=chosen or Options.formats,
        window=_parse_window(window) if window else None,
        engine=engine.value,
        slices=_parse_span(slices, "--slices") if slices else None,
        region=_parse_region(region) if region else None,
        binning=binning,
        memory=memory,
        input_kind=cast(job.InputKind, input_kind.value) if input_kind else None,
        weights=weights,
    )


with_shared_options = with_options_of(gather_options)


def _parse_span(text: str, option: str) -> Span:
    """Parse ``A:B``, where either may be left out, or a single index."""
    match = re.fullmatch(r"(\d*)(:?)(\d*)", text.replace(" ", ""))
    if match and match[1] and not match[2]:
        return int(match[1]), int(match[1]) + 1
    if match and match[2]:
        start, stop = int(match[1] or 0), int(match[3]) if match[3] else None
        if stop is None or start < stop:
            return start, stop
    raise BadParameter(f"{text!r} is not A:B with A below B, such as 40:41.", param_hint=option)


def _parse_region(text: str) -> tuple[Span, Span]:
    rows, comma, columns = text.partition(",")
    if not comma:
        raise BadParameter("give rows and columns, such as 100:300,50:250.", param_hint="--region")
    return _parse_span(rows, "--region"), _parse_span(columns, "--region")


def _parse_window(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        low, high = map(float, text.split(":"))
        if -math.inf < low < high < math.inf:
            return low, high
    raise BadParameter(f"{text!r} is not LOW:HIGH, such as 0:0.05.", param_hint="--window")
