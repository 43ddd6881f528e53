"""Options that several commands take, each declared once."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class EngineChoice(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    tigre = "tigre"


class InputChoice(StrEnum):
    projections = "projections"
    stack = "stack"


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
        help="The scanner's profile: a name from 'ctfix profiles', or a YAML file.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override one profile key. Repeatable."),
]
Output = Annotated[
    Path | None,
    Option("-o", "--output", metavar="DIR", help="The result folder.", show_default="NAME_ctfix"),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result. Other files are kept.")
]
Engine = Annotated[
    EngineChoice, Option("--engine", help="What computes; auto takes the fastest that works.")
]
Slices = Annotated[
    str | None, Option("--slices", metavar="A:B", help="Only slices A up to, not including, B.")
]
Binning = Annotated[
    int, Option("--bin", metavar="N", min=1, help="Average N x N pixels, for a quick look.")
]
Memory = Annotated[
    str | None,
    Option(
        "--memory",
        metavar="SIZE",
        help="Cap on resident memory, such as 4GB.",
        show_default="from what is free",
    ),
]
InputKind = Annotated[InputChoice | None, Option("--input", help="What bare TIFFs hold.")]
Weights = Annotated[
    Path | None,
    Option("--weights", metavar="FILE", dir_okay=False, help="A model from 'ctfix train'."),
]
