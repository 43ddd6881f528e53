"""Runs one job: opens its input, processes each section, and publishes the result."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctfix.compute.backend import Progress
from ctfix.errors import InputError
from ctfix.pipeline import record, steps
from ctfix.pipeline.destination import real_folder
from ctfix.pipeline.disk_space import check_space, needed_bytes
from ctfix.pipeline.inputs import open_sections, watch_inputs
from ctfix.pipeline.job import Job, name_of
from ctfix.pipeline.publish import staged
from ctfix.pipeline.results import REPORT, entries_written
from ctfix.pipeline.section import process_section


def run(
    job: Job, progress: Progress, before_publishing: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    """Write the job's result, and return its report."""
    options = job.options
    steps.check_request(job.corrections, job.method, options.weights)
    _protect_input(job.source, job.output)
    is_batch = job.command == "batch"
    sections = list(open_sections(job.source, options, job.bare_tiffs, is_batch))

    folders = [f"part_{index:02d}" for index in range(len(sections))] if len(sections) > 1 else []
    names = [REPORT, "report.html", *(folders or options.formats)]
    watch = watch_inputs(*sections)
    with staged(job.output, names, overwrite=job.overwrite, durable=is_batch) as stage, watch:
        backend = steps.create_backend(options, stage.scratch, progress, bool(job.corrections))
        needs = [needed_bytes(section, options, backend) for section in sections]
        check_space(job.source, stage.result, needs)
        reports = {
            name: process_section(job, section, stage.result / name, backend)
            for name, section in zip(folders or [""], sections, strict=True)
        }
        title = name_of(job.source)
        report = record.write_summary(stage.result, title, reports) if folders else reports[""]
        before_publishing()
    if options.memory and (peak := backend.memory_use.peak_bytes) > 1.1 * backend.memory_bytes:
        logging.getLogger("ctfix").warning(
            "--memory %s is less than the libraries and one slice need: this run took over %d MB.",
            *(options.memory, peak // 10**6),
        )
    return report


def _protect_input(source: Path, output: Path) -> None:
    source, target = Path(os.path.realpath(source)), real_folder(output)
    if target.is_relative_to(source):
        raise InputError(f"{output} lies in the input, which ctfix never changes. Give another -o.")
    if any(source.is_relative_to(target / name) for name in entries_written(target)):
        raise InputError(f"{source} is part of the result in {output}. Give another -o.")
