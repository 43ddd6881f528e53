"""A job, from its input to a published result."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctfix.compute.backend import Progress
from ctfix.errors import InputError
from ctfix.io.readers import open_input
from ctfix.pipeline import record, steps
from ctfix.pipeline.destination import real_folder
from ctfix.pipeline.disk_space import check_space, needed_bytes
from ctfix.pipeline.job import Job
from ctfix.pipeline.publish import staged
from ctfix.pipeline.results import REPORT, entries_written
from ctfix.pipeline.section import process_section
from ctfix.pipeline.watch import watch_inputs
from ctfix.prepare.value_kind import resolve_fully
from ctfix.settings.profile import load_user_settings


def run(
    job: Job, progress: Progress, before_publishing: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    """Write the job's result, and return its report."""
    options = job.options
    steps.check_request(job.corrections, job.method, options.weights)
    choices = load_user_settings(options.profile, options.settings, is_batch=job.command == "batch")
    _protect_input(job.source, job.output)
    sections = open_input(job.source, choices, job.bare_tiffs, insist=bool(options.input_kind))
    plans = [(section, *resolve_fully(section, choices)) for section in sections]

    stacked = [f"part_{index:02d}" for index in range(len(sections))] if len(sections) > 1 else []
    names = [REPORT, "report.html", *(stacked or options.formats)]
    durable = job.command == "batch"
    watch = watch_inputs(*sections)
    with staged(job.output, names, overwrite=job.overwrite, durable=durable) as stage, watch:
        backend = steps.workspace(options, stage.scratch, progress, bool(job.corrections))
        needs = [needed_bytes(*plan[:2], options, backend) for plan in plans]
        check_space(job.source, stage.result, needs)
        if stacked:
            reports = {
                name: process_section(job, *plan, stage.result / name, backend)
                for name, plan in zip(stacked, plans, strict=True)
            }
            report = record.write_summary(stage.result, job.name, reports)
        else:
            report = process_section(job, *plans[0], stage.result, backend)
        before_publishing()
    if options.memory and (taken := backend.memory_use.peak_bytes) > 1.1 * backend.memory_bytes:
        logging.getLogger("ctfix").warning(
            "--memory %s is less than the libraries and one slice need: this run took over %d MB.",
            *(options.memory, taken // 10**6),
        )
    return report


def _protect_input(source: Path, output: Path) -> None:
    source, target = Path(os.path.realpath(source)), real_folder(output)
    if target.is_relative_to(source):
        raise InputError(f"{output} lies in the input, which ctfix never changes. Give another -o.")
    if any(source.is_relative_to(target / name) for name in entries_written(target)):
        raise InputError(f"{source} is part of the result in {output}. Give another -o.")
