"""``ctfix evaluate``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def evaluate(
    result: Annotated[Path, Argument(metavar="RESULT", help="A result's folder, or a stack.")],
    reference: Annotated[
        Path, Argument(metavar="REFERENCE", help="The same, or a scan from 'ctfix simulate'.")
    ],
    match_level: Annotated[
        bool, Option("--match-level", help="Scale the result first: for another energy.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with line profiles.")] = False,
) -> None:
    """Score a result against a reference: PSNR, SSIM, RMSE and line profiles.

    Example: ctfix evaluate sino_ctfix sino.h5 --match-level
    """
    from ctfix.pipeline import evaluation

    scores = evaluation.evaluate(result, reference, match_level)
    unit = "" if scores["unit"] == "unknown" else f" {scores['unit']}"
    line = "PSNR {psnr_db:.2f} dB, SSIM {ssim:.4f}, RMSE {rmse:.4g}".format(**scores) + unit
    print(json.dumps(scores) if as_json else line)
