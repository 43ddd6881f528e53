"""``ctfix batch``, whose output is made for cron's mail."""

import os
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ctfix.cli.options import AnyMethod, CorrectionChoice, with_shared_options
from ctfix.cli.progress import showing_progress
from ctfix.pipeline.job import Job, Options

if TYPE_CHECKING:
    from ctfix.batch.night import BatchOutcome
    from ctfix.batch.plan import Entry

MAX_LINES = 20


@with_shared_options
def batch(
    inbox: Annotated[Path, Argument(metavar="INBOX", help="The folder that scans arrive in.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder for results and index.")
    ],
    options: Options,
    correct: Annotated[
        list[CorrectionChoice] | None,
        Option(metavar="NAME", help="truncation, metal, auto or none. Repeatable. Default: auto."),
    ] = None,
    method: AnyMethod = "auto",
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="Profiles and corrections by folder or name.")
    ] = None,
    settle: Annotated[
        float, Option(metavar="SECONDS", min=0, help="Skip scans that changed this recently.")
    ] = 600,
    time_limit: Annotated[
        float, Option(metavar="SECONDS", min=0, help="Stop a scan that takes longer.")
    ] = 43200,
    deadline: Annotated[
        datetime | None,
        Option(metavar="HH:MM", formats=["%H:%M"], help="Start no scan after this time of day."),
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Scans at once. Default: one for each GPU.")
    ] = None,
    threads: Annotated[
        int | None, Option(metavar="N", min=1, help="Threads over all scans. Default: all cores.")
    ] = None,
    nice: Annotated[
        int, Option(metavar="N", min=0, max=19, help="Lower the priority by this much.")
    ] = 10,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the scans on this Dask cluster.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan; write nothing.")] = False,
) -> None:
    """Reconstruct and correct every new scan in a folder, and write an index of the verdicts.

    Example: ctfix batch /data/inbox -o /data/results --deadline 06:30
    """
    from ctfix.batch.child import ResourceLimits
    from ctfix.batch.night import Batch, next_occurrence, preview, run_batch
    from ctfix.batch.rules import load_rules
    from ctfix.pipeline.destination import real_folder
    from ctfix.pipeline.steps import check_request

    template = Job(
        command="batch",
        source=Path(os.path.realpath(inbox)),
        output=real_folder(output),
        method=method,
        options=options.with_absolute_paths(),
        overwrite=True,
    ).with_corrections(correct or ["auto"])
    check_request(template.corrections, method, None)
    limits = ResourceLimits(time_limit_s=time_limit, threads=threads, niceness=nice)
    request = Batch(
        template=template,
        rules=load_rules(rules) if rules else (),
        settle_s=settle,
        limits=replace(limits, deadline=next_occurrence(deadline)) if deadline else limits,
        jobs=jobs,
        scheduler=scheduler,
    )
    if dry_run:
        for entry in preview(request):
            print(_describe_plan(entry))
        return
    with showing_progress() if sys.stderr.isatty() else nullcontext(lambda *_: None) as progress:
        outcome = run_batch(request, progress)
    if outcome is None:
        print(f"Another ctfix batch is still working on {output}.")
        return
    is_incomplete = _print_outcome(outcome, output / "index.html")
    if sys.stdout.isatty():  # cron would mail it, but a person should not be left guessing
        states = Counter(entry.state for entry in outcome.entries)
        print(f"{states['done']} done earlier, {states['waiting']} waiting to settle (--settle).")
    if is_incomplete:
        raise Exit(1)


def run_job(request: str) -> None:
    """One scan of a batch; started by the batch itself."""
    from ctfix.batch.child import serve

    serve(request)


def _describe_plan(entry: "Entry") -> str:
    line = f"{entry.state:8}{entry.scan}"
    if entry.state == "due" and entry.job:
        return f"{line} ({entry.reason})\n{'':8}{entry.job.command_line()}"
    return f"{line}: {entry.reason}" if entry.reason else line


def _print_outcome(outcome: "BatchOutcome", index: Path) -> bool:
    """Print nothing, one line, or a short list; return whether a settled scan lacks a result."""
    lacking = [entry for entry in outcome.entries if entry.state in ("error", "postponed")]
    lines = [f"{entry.state} {entry.scan}: {entry.reason}" for entry in lacking]
    for verdict in ("fail", "warn"):
        lines += [
            f"{verdict} {scan}: {report['findings'][0]['text']}"
            for scan, report in outcome.new_reports.items()
            if report["verdict"] == verdict
        ]
    if lines or outcome.new_reports:
        attention = f"{len(lines)} to look at" if lines else "all pass"
        print(f"ctfix batch: {len(outcome.new_reports)} new, {attention}. See {index}", flush=True)
    if len(lines) > MAX_LINES:
        lines[MAX_LINES:] = [f"and {len(lines) - MAX_LINES} more"]
    for line in lines:
        print(line, file=sys.stderr)
    return bool(lacking)
