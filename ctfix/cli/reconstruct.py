"""The commands that turn one input into one result."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ctfix.cli.options import (
    AnyMethod,
    CorrectionChoice,
    Output,
    Overwrite,
    Source,
    method_option,
    with_shared_options,
)
from ctfix.cli.progress import showing_progress
from ctfix.pipeline.job import Command, Job, Options, name_of

MetalMethod = Annotated[str, method_option("auto, dual-domain, linearise, nmar or li.", "metal")]


@with_shared_options
def reconstruct(
    source: Source,
    options: Options,
    correct: Annotated[
        list[CorrectionChoice] | None,
        Option(metavar="NAME", help="truncation, metal, or auto: on clear evidence. Repeatable."),
    ] = None,
    method: AnyMethod = "auto",
    output: Output = None,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct a scan, with no correction unless asked.

    Example: ctfix reconstruct scan.h5 --slices 100:101 -o try
    """
    job = _job("reconstruct", source, output, options)
    _run(replace(job, method=method, overwrite=overwrite).with_corrections(correct or ()))


@with_shared_options
def truncation(
    source: Source,
    options: Options,
    method: Annotated[str, method_option("auto, pidnet or extrapolate.", "truncation")] = "auto",
    output: Output = None,
    overwrite: Overwrite = False,
) -> None:
    """Correct the bright rim and cupping of a sample that is wider than the field of view.

    Example: ctfix truncation scan.h5 --format tiff
    """
    job = _job("truncation", source, output, options)
    _run(replace(job, method=method, overwrite=overwrite, corrections=("truncation",)))


@with_shared_options
def metal(
    source: Source,
    options: Options,
    method: MetalMethod = "auto",
    output: Output = None,
    overwrite: Overwrite = False,
) -> None:
    """Correct the streaks and cupping of metal parts and implants.

    Example: ctfix metal dicom_folder --format dicom
    """
    job = _job("metal", source, output, options)
    _run(replace(job, method=method, overwrite=overwrite, corrections=("metal",)))


def print_summary(report: dict[str, Any], output: Path) -> None:
    slices, rows, columns = report["output"]["shape"]
    size = f"{columns} x {rows} x {slices} voxels"
    print(f"{report['input']['name']}: {report['verdict']} ({size}, engine {report['engine']})")
    for finding in report["findings"]:
        print(f"  {finding['level']}: {finding['text']}")
    print(f"Report: {output / 'report.html'}")


def _job(command: Command, source: Path, output: Path | None, options: Options) -> Job:
    output = output or Path(f"{name_of(source)}_ctfix")
    return Job(command=command, source=source, output=output, options=options)


def _run(job: Job) -> None:
    from ctfix.pipeline.run import run

    with showing_progress() as progress:
        report = run(job, progress)
    print_summary(report, job.output)
