"""Builds the entries of report.json that describe the run itself, and writes the report."""

import json
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from ctfix.data import Finding
from ctfix.pipeline.job import Job
from ctfix.pipeline.results import REPORT
from ctfix.qa.html import render
from ctfix.qa.verdict import verdict_of, worst_first

FORMAT_VERSION = 1
LIBRARIES = ("ctfix", "numpy", "numba", "scipy", "torch", "triton", "h5py", "tifffile", "pydicom")


@dataclass
class Stopwatch:
    seconds: dict[str, float] = field(default_factory=dict)
    last: float = field(default_factory=time.perf_counter)

    def lap(self, name: str) -> None:
        now = time.perf_counter()
        self.seconds[name], self.last = round(now - self.last, 2), now


def heading(job: Job, findings: Iterable[Finding]) -> dict[str, Any]:
    """The entries that every report opens with: verdict, findings, command and versions."""
    used = (name for name in LIBRARIES if name in sys.modules)
    return {
        "format_version": FORMAT_VERSION,
        "written_by": "ctfix",
        **_verdict_and_findings(findings),
        "command": job.command_line(),
        "batch": job.stamp and asdict(job.stamp),
        "finished": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": {name: str(sys.modules[name].__version__) for name in used},
    }


def to_json_types(report: dict[str, Any]) -> dict[str, Any]:
    """Turn NumPy's types and tuples into JSON's own, and NaN and infinity into None."""
    text = json.dumps(report, default=lambda array: array.tolist())
    return json.loads(text, parse_constant=lambda _: None)


def write_report(folder: Path, report: dict[str, Any], page: bytes) -> None:
    (folder / "report.html").write_bytes(page)
    (folder / REPORT).write_text(json.dumps(report, indent=1) + "\n")


def write_summary(
    folder: Path, title: str, sections: dict[str, dict[str, Any]], other_files: Iterable[str] = ()
) -> dict[str, Any]:
    """Write one report over results in subfolders: the first one's, with all findings and files."""
    findings, files, series = [], ["report.html", *other_files], []
    for name, report in sections.items():
        findings += [Finding(one["level"], f"{name}: {one['text']}") for one in report["findings"]]
        files += [f"{name}/{file}" for file in (REPORT, *report["output"]["files"])]
        series += [s | {"folder": f"{name}/{s['folder']}"} for s in report["output"]["series"]]
    first = next(iter(sections.values()))
    output = first["output"] | {"files": files, "series": series, "parts": list(sections)}
    report = first | _verdict_and_findings(findings) | {"output": output}
    page = render("parts.html", title=title, verdict=report["verdict"], parts=sections)
    write_report(folder, report, page)
    return report


def _verdict_and_findings(findings: Iterable[Finding]) -> dict[str, Any]:
    ordered = worst_first(dict.fromkeys(findings))
    return {"verdict": verdict_of(ordered), "findings": [asdict(finding) for finding in ordered]}
