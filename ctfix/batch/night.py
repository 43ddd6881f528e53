"""One run of the batch: lock, tidy, plan, run, index."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ctfix.batch.child import SECONDS_TO_STOP, ResourceLimits
from ctfix.batch.cluster import run_on_cluster
from ctfix.batch.discover import find_results
from ctfix.batch.index import write_index
from ctfix.batch.local import run_locally
from ctfix.batch.plan import INDEX_PAGE, INDEX_TABLE, LOG, Entry, plan
from ctfix.batch.refresh import refreshing
from ctfix.batch.reports import usable_reports
from ctfix.batch.rules import Rule
from ctfix.compute.backend import Progress
from ctfix.errors import CtfixError, InputError
from ctfix.pipeline.destination import real_folder
from ctfix.pipeline.job import Job
from ctfix.pipeline.memory import memory_bytes
from ctfix.pipeline.publish import clear_leftovers
from ctfix.pipeline.results import read_report
from ctfix.pipeline.steps import check_request
from ctfix.settings.profile import load_user_settings
from ctfix.stopping import if_stopped

OWN_FOLDER = ".ctfix"


@dataclass(frozen=True, kw_only=True)
class Batch:
    template: Job  # its source is the inbox, and its output the folder of all results
    rules: Sequence[Rule] = ()
    settle_s: float
    limits: ResourceLimits
    jobs: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class BatchOutcome:
    entries: list[Entry]
    new_reports: dict[str, dict[str, Any]]  # by scan


def next_occurrence(clock: datetime) -> float:
    """When the time of day is next that of ``clock``, in seconds since the epoch."""
    now = datetime.now()
    today = datetime.combine(now.date(), clock.time())
    # Within its own minute, the deadline has just passed rather than being a day away.
    is_tomorrow = today + timedelta(minutes=1) <= now
    return (today + timedelta(days=is_tomorrow)).timestamp()


def preview(batch: Batch) -> list[Entry]:
    """Return the plan without writing anything, for ``--dry-run``."""
    _check_batch(batch)
    reports = usable_reports(find_results(batch.template.output).reports)
    return plan(batch.template, batch.rules, batch.settle_s, reports)


def run_batch(batch: Batch, progress: Progress) -> BatchOutcome | None:
    """Run every scan that is due and write the index. Returns None if another run has the lock."""
    _check_batch(batch)
    own = batch.template.output / OWN_FOLDER
    try:
        own.mkdir(parents=True, exist_ok=True)
        lock = FileLock(own / "lock", blocking=False).acquire()
    except Timeout:
        return None
    except OSError as error:
        raise InputError(f"cannot write {own.parent}: {error.strerror}. Give another -o.") from None
    if_stopped("The results that are finished stay, and the next run does the rest.")
    with lock:
        return _run_locked(batch, progress)


def _run_locked(batch: Batch, progress: Progress) -> BatchOutcome:
    output = batch.template.output
    reports = _recover_interrupted(output)
    entries = {one.scan: one for one in plan(batch.template, batch.rules, batch.settle_s, reports)}
    due = [entry for entry in entries.values() if entry.state == "due"]
    _log(output, f"started: {len(entries)} scans, {len(due)} to do")
    for entry in entries.values():
        if entry.state == "error":
            _log(output, f"error {entry.scan}: {entry.reason}")
    entries |= {one.scan: replace(one, reason="not done yet") for one in due}
    new_reports, ended = {}, []

    def finished(entry: Entry) -> None:
        entries[entry.scan] = entry
        if entry.state == "made" and entry.job and (report := read_report(entry.job.output)):
            new_reports[entry.scan] = report
            found = find_results(entry.job.output).reports  # and earlier ones kept inside it
            reports.update(usable_reports(found))
            _log(output, f"{report['verdict']} {entry.scan}")
        else:
            _log(output, f"{entry.state} {entry.scan}: {entry.reason}")
        ended.append(entry)
        progress("Scans", len(ended), len(due))
        if len(ended) < len(due):
            mark_stale()

    def update_index() -> None:
        """Write the index during the run, for whoever looks before the last scan has ended."""
        with suppress(OSError):
            write_index(output, output / OWN_FOLDER, entries.copy().values(), reports.copy())

    try:
        if due:
            progress("Scans", 0, len(due))
            with refreshing(update_index) as mark_stale:
                mark_stale()
                if batch.scheduler:
                    run_on_cluster(due, batch.limits, batch.scheduler, finished)
                else:
                    run_locally(due, batch.limits, batch.jobs, finished)
    finally:
        _log(output, f"ended: {len(new_reports)} of {len(due)} made")
        try:
            write_index(output, output / OWN_FOLDER, entries.values(), reports)
        except OSError as error:  # on a full disk the scans' own errors should still be told
            entries[INDEX_PAGE] = Entry(INDEX_PAGE, "error", f"not written: {error.strerror}.")
    return BatchOutcome(list(entries.values()), new_reports)


def _check_batch(batch: Batch) -> None:
    """Refuse at once what would otherwise fail every scan, or harm a file."""
    template = batch.template
    inbox, output, options = template.source, template.output, template.options
    if not inbox.is_dir():
        raise InputError(f"{inbox}: no such folder. Is its share mounted?")
    if output.is_relative_to(inbox) or inbox.is_relative_to(output):
        raise InputError(f"{inbox} and {output} must not lie within each other. Give another -o.")
    real_folder(output)
    for path in (output / name for name in (INDEX_PAGE, INDEX_TABLE)):
        if path.exists() and not (output / OWN_FOLDER).exists():
            raise InputError(f"{path} was not written by ctfix. Move it, or give another -o.")
    load_user_settings(options.profile, options.settings)
    memory_bytes(options.memory)
    if options.weights and not batch.rules:
        check_request(template.corrections, template.method, options.weights)


def _recover_interrupted(output: Path) -> dict[Path, dict[str, Any]]:
    """Finish or clear what killed runs left, and return the reports of all results."""
    results = find_results(output)
    for folder in results.interrupted:
        with suppress(CtfixError, OSError):  # another run holds it, or it is write-protected
            clear_leftovers(folder, patience_s=2 * SECONDS_TO_STOP)
    return usable_reports((find_results(output) if results.interrupted else results).reports)


def _log(output: Path, text: str) -> None:
    with suppress(OSError), (output / LOG).open("a", encoding="utf-8", errors="replace") as log:
        log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {' '.join(text.splitlines())}\n")
