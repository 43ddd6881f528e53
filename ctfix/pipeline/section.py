"""The whole pipeline for one scan or stack. Start reading ctfix here."""

from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.corrections import Subject
from ctfix.data import Outcome, Projections, Volume
from ctfix.io.writers.sink import Description
from ctfix.pipeline import record, steps
from ctfix.pipeline.companions import companions_of
from ctfix.pipeline.export import WriteThroughStore, export
from ctfix.pipeline.inputs import Section
from ctfix.pipeline.job import Job, name_of, path_digest
from ctfix.prepare import Prepared, prepare
from ctfix.qa.advice import RunDetails
from ctfix.qa.assess import Comparison, assess, measure_change
from ctfix.qa.report import report_page, thumbnail
from ctfix.qa.summary import VolumeSummary, read_slice, summarise_volume
from ctfix.qa.verdict import limits_in
from ctfix.scan import Scan, Stack

THUMBNAIL = "thumbnail.jpg"


def process_section(job: Job, section: Section, folder: Path, backend: Backend) -> dict[str, Any]:
    """Prepare, correct, reconstruct, measure and write into ``folder``; return the report."""
    options, stopwatch = job.options, record.Stopwatch()
    slices = slice(*options.slices) if options.slices else None
    prepared = prepare(
        section.input, section.settings, backend, slices, options.binning, section.findings
    )
    keys = prepared.settings.keys
    stopwatch.lap("read")

    corrected, outcomes = steps.correct(
        prepared.subject, backend, keys, job.corrections, job.method, options.weights, job.automatic
    )
    stopwatch.lap("correct")
    store = None
    if isinstance(corrected, Projections):
        store = WriteThroughStore(corrected, folder, options, backend)
    volume = steps.as_volume(corrected, backend, store)
    del corrected  # frees its memory or scratch file
    stopwatch.lap("reconstruct")

    summary = store.summary() if store else summarise_volume(volume.data, backend)
    limits = limits_in(keys)
    original = prepared.subject
    comparisons = [
        Comparison(at, _uncorrected_slice(original, at, backend), read_slice(volume.data, at))
        for at in _slices_to_compare(summary, outcomes)
    ]
    details = RunDetails(
        keys=keys,
        outcomes=outcomes,
        geometry=original.geometry if isinstance(original, Projections) else None,
        automatic=job.automatic,
        binning=options.binning,
    )
    assessment = assess(
        volume, summary, original, prepared.measures, limits, details, comparisons, backend
    )
    del original
    stopwatch.lap("measure")

    description = _describe_volume(job, prepared, volume, summary, outcomes)
    prepared = replace(prepared, subject=volume)  # frees the input's memory or scratch file
    filled = store.sinks if store else {}
    written, export_findings = export(folder, volume, description, options, backend, filled)
    files = ["report.html"]
    if job.command == "batch":
        files.append(THUMBNAIL)
        (folder / THUMBNAIL).write_bytes(thumbnail(volume, summary))
    stopwatch.lap("write")

    outcome_findings = [finding for outcome in outcomes for finding in outcome.findings]
    findings = [*prepared.findings, *outcome_findings, *assessment.findings, *export_findings]
    report = record.to_json_types(
        {
            **record.heading(job, findings),
            "input": _input_entry(job, section.input, prepared),
            "geometry": prepared.settings.as_json(),
            "sources": prepared.settings.all_sources(),
            "preparation": prepared.measures,
            "corrections": [asdict(outcome) for outcome in outcomes],
            "change": measure_change(comparisons) if comparisons else None,
            "measures": assessment.measures,
            "limits": limits,
            "output": {**written, "first_slice": prepared.first_slice, "files": files},
            "engine": backend.engine,
            "seconds": stopwatch.seconds,
        }
    )
    if prepared.headers:  # DICOM folders are often named after the patient, so no path is kept
        series = prepared.headers[0].get("SeriesNumber") or "without a number"
        report["input"] |= {"name": f"Series {series}", "path": None}
        report["command"] = job.command_line(paths=("INPUT", "OUT"))
    page = report_page(report, volume, summary, comparisons, assessment.sinogram)
    record.write_report(folder, report, page)
    return report


def _slices_to_compare(summary: VolumeSummary, outcomes: list[Outcome]) -> list[int]:
    """The slices that the report shows before and after correction; none if nothing was done."""
    applied = {outcome.correction for outcome in outcomes if outcome.applied}
    with_metal = [summary.brightest_slice] if "metal" in applied else []
    return list(dict.fromkeys([*with_metal, summary.middle_slice])) if applied else []


def _uncorrected_slice(original: Subject, index: int, backend: Backend) -> np.ndarray:
    return read_slice(steps.as_volume(original.take_slices(index, index + 1), backend).data, 0)


def _describe_volume(
    job: Job, prepared: Prepared, volume: Volume, summary: VolumeSummary, outcomes: list[Outcome]
) -> Description:
    applied = [
        f"{'noise' if one.correction == 'denoise' else one.correction} ({one.method})"
        for one in outcomes
        if one.applied
    ]
    return Description(
        name=name_of(job.source),
        derivation=f"corrected for {' and '.join(applied)}" if applied else "not corrected",
        unit=volume.unit,
        value_range=(summary.low, summary.high),
        display_range=summary.display_range,
        kvp=prepared.settings.keys.kvp,
        water_per_mm=prepared.settings.keys.water_per_mm,
        sources=prepared.headers,
    )


def _input_entry(job: Job, opened: Scan | Stack, prepared: Prepared) -> dict[str, Any]:
    modified = datetime.fromtimestamp(opened.path.stat().st_mtime).astimezone()
    return {
        "name": name_of(job.source),
        "path": str(job.source.absolute()),
        "path_sha256": path_digest(job.source),
        "kind": "projections" if isinstance(opened, Scan) else "stack",
        "format": opened.format,
        "scanner": prepared.settings.keys.description or opened.format,
        "modified": modified.isoformat(timespec="seconds"),
        "companions": companions_of(job.source, opened),
    }
