"""The whole pipeline: prepare, correct, reconstruct, measure, write and report.

Start reading ctfix here. It works on one *section*: a whole scan or stack, or one of the pieces
of a stacked scan, in which a tall sample was scanned at several heights.
"""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ctfix.compute.backend import Backend
from ctfix.corrections import Subject
from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.io.writers.sink import Description
from ctfix.pipeline import record, steps
from ctfix.pipeline.companions import companions_of
from ctfix.pipeline.export import WriteThroughStore, export
from ctfix.pipeline.job import Job, path_digest
from ctfix.prepare import Prepared, prepare
from ctfix.qa.advice import RunDetails
from ctfix.qa.assess import Comparison, assess, measure_change
from ctfix.qa.report import report_page, thumbnail
from ctfix.qa.summary import VolumeSummary, read_slice, summarise_volume
from ctfix.qa.verdict import limits_in
from ctfix.scan import Scan, Stack
from ctfix.settings.resolve import Settings

THUMBNAIL = "thumbnail.jpg"


def process_section(
    job: Job,
    opened: Scan | Stack,
    settings: Settings,
    settings_findings: list[Finding],
    folder: Path,
    backend: Backend,
) -> dict[str, Any]:
    """Write the slices and the report of an opened input into ``folder``, and return the report."""
    options, watch = job.options, record.Stopwatch()
    slices = slice(*options.slices) if options.slices else None
    prepared = prepare(opened, settings, backend, slices, options.binning, settings_findings)
    keys = prepared.settings.keys
    watch.lap("read")

    corrected, outcomes = steps.correct(
        prepared.subject, backend, keys, job.corrections, job.method, options.weights, job.automatic
    )
    watch.lap("correct")
    store = None
    if isinstance(corrected, Projections):
        store = WriteThroughStore(corrected, folder, options, backend)
    volume = steps.as_volume(corrected, backend, store)
    del corrected  # frees its memory or scratch file
    watch.lap("reconstruct")

    summary = store.summary() if store else summarise_volume(volume.data, backend)
    limits = limits_in(keys)
    comparisons = _compare(prepared.subject, volume, summary, outcomes, backend)
    original = prepared.subject
    case = RunDetails(
        keys=keys,
        outcomes=outcomes,
        geometry=original.geometry if isinstance(original, Projections) else None,
        automatic=job.automatic,
        binning=options.binning,
    )
    assessment = assess(
        volume, summary, original, prepared.measures, limits, case, comparisons, backend
    )
    del original
    watch.lap("measure")

    description = _describe(job, prepared, volume, summary, outcomes)
    prepared = replace(prepared, subject=volume)  # the files can have the input's memory or disk
    filled = store.sinks if store else {}
    written, on_writing = export(folder, volume, description, options, backend, filled)
    files = ["report.html"]
    if job.command == "batch":
        files.append(THUMBNAIL)
        (folder / THUMBNAIL).write_bytes(thumbnail(volume, summary))
    watch.lap("write")

    on_correcting = [finding for outcome in outcomes for finding in outcome.findings]
    findings = [*prepared.findings, *on_correcting, *assessment.findings, *on_writing]
    report = record.to_json_types(
        {
            **record.heading(job, findings),
            "input": _input(job, opened, prepared),
            "geometry": prepared.settings.as_json(),
            "sources": prepared.settings.all_sources(),
            "preparation": prepared.measures,
            "corrections": [record.correction_entry(outcome) for outcome in outcomes],
            "change": measure_change(comparisons) if comparisons else None,
            "measures": assessment.measures,
            "limits": limits,
            "output": {**written, "first_slice": prepared.first_slice, "files": files},
            "engine": backend.engine,
            "seconds": watch.seconds,
        }
    )
    if prepared.headers:
        report = _without_paths(report, job, prepared)
    page = report_page(report, volume, summary, comparisons, assessment.sinogram)
    record.write_report(folder, report, page)
    return report


def _compare(
    original: Subject,
    volume: Volume,
    summary: VolumeSummary,
    outcomes: list[Outcome],
    backend: Backend,
) -> list[Comparison]:
    """A slice or two as they would have been without correction."""
    applied = {outcome.correction for outcome in outcomes if outcome.applied}
    indices = [summary.brightest_slice] if "metal" in applied else []
    comparisons = []
    for index in dict.fromkeys([*indices, summary.middle_slice] if applied else []):
        before = steps.as_volume(original.take_slices(index, index + 1), backend)
        after = read_slice(volume.data, index)
        comparisons.append(Comparison(index, read_slice(before.data, 0), after))
    return comparisons


def _describe(
    job: Job, prepared: Prepared, volume: Volume, summary: VolumeSummary, outcomes: list[Outcome]
) -> Description:
    done = [
        f"{'noise' if one.correction == 'denoise' else one.correction} ({one.method})"
        for one in outcomes
        if one.applied
    ]
    return Description(
        name=job.name,
        derivation=f"corrected for {' and '.join(done)}" if done else "not corrected",
        unit=volume.unit,
        value_range=(summary.low, summary.high),
        display_range=summary.display_range,
        kvp=prepared.settings.keys.kvp,
        water_per_mm=prepared.settings.keys.water_per_mm,
        sources=prepared.headers,
    )


def _input(job: Job, opened: Scan | Stack, prepared: Prepared) -> dict[str, Any]:
    modified = datetime.fromtimestamp(opened.path.stat().st_mtime).astimezone()
    return {
        "name": job.name,
        "path": str(job.source.absolute()),
        "path_sha256": path_digest(job.source),
        "kind": "projections" if isinstance(opened, Scan) else "stack",
        "format": opened.format,
        "scanner": prepared.settings.keys.description or opened.format,
        "modified": modified.isoformat(timespec="seconds"),
        "companions": companions_of(job.source, opened),
    }


def _without_paths(report: dict[str, Any], job: Job, prepared: Prepared) -> dict[str, Any]:
    """A DICOM source's folders are often named after the patient, in any spelling."""
    name = f"Series {prepared.headers[0].get('SeriesNumber') or 'without a number'}"
    command = job.command_line(paths=("INPUT", "OUT"))
    return report | {"input": report["input"] | {"name": name, "path": None}, "command": command}
