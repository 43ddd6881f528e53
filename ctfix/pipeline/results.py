"""Reads a result's report, to learn which files in its folder ctfix wrote."""

import json
from pathlib import Path
from typing import Any

from ctfix.io.writers.sink import slice_name
from ctfix.scan import MAX_VIEWS

REPORT = "report.json"


def read_report(folder: Path) -> dict[str, Any] | None:
    """The report in ``folder``; None if it is missing, not ctfix's, or its file list is damaged."""
    path = folder / REPORT
    try:
        report: dict[str, Any] = json.loads(path.read_bytes()) if path.is_file() else {}
    except (OSError, ValueError, RecursionError):
        return None
    match report:
        case {"written_by": "ctfix", "output": {"files": [*files], "series": [*series]}}:
            is_valid = all(isinstance(name, str) for name in files) and all(map(_is_series, series))
            return report if is_valid else None
    return None


def _is_series(series: object) -> bool:
    match series:
        case {"folder": str(), "suffix": str(), "slices": int(count)}:
            return count <= MAX_VIEWS
    return False


def entries_written(folder: Path) -> list[str]:
    """The files and folders directly in ``folder`` that a new result there would replace."""
    report = read_report(folder)
    return entries_in(report) if report else []


def entries_in(report: dict[str, Any]) -> list[str]:
    """The names directly under a result that are ctfix's, the report itself first."""
    output = report["output"]
    paths = (REPORT, *output["files"], *(series["folder"] for series in output["series"]))
    names = dict.fromkeys(path.partition("/")[0] for path in paths)
    return [name for name in names if name not in ("", ".", "..")]


def files_written(folder: Path) -> list[str]:
    """The files that the report in ``folder`` says are ctfix's."""
    report = read_report(folder)
    if not report:
        return []
    slices = (
        f"{series['folder']}/{slice_name(index, series['suffix'])}"
        for series in report["output"]["series"]
        for index in range(series["slices"])
    )
    return [REPORT, *report["output"]["files"], *slices]
