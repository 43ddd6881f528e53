"""index.html and index.csv: every result and every scan without one, worst first."""

import csv
import io
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ctfix.batch.plan import INDEX_PAGE, INDEX_TABLE, Entry
from ctfix.pipeline.results import read_report
from ctfix.qa.charts import Chart, chart
from ctfix.qa.html import render

VERDICT_ORDER = ("error", "fail", "warn", "waiting", "pass")
TRENDS = {"axis_column": "Axis column", "flux": "Flux, counts", "noise": "Noise, of the contrast"}
SECONDS_PER_DAY = 86400
RECENT_DAYS = 4  # a long weekend
# Their metal correction removed noise unasked, and took bone, rock and batteries for metal.
HARMFUL_RELEASES = ("0.1.", "0.2.", "0.3.")
REDO = (
    "Made by the metal correction of an old release, which could erase fine structure and draw "
    "pores. To redo it, move its folder out of the results and run the batch with the scan in the "
    "inbox."
)


@dataclass(frozen=True, kw_only=True)
class Row:
    verdict: str
    scan: str
    reasons: tuple[str, ...]
    scanned: str = ""
    scanner: str = ""
    corrections: str = ""
    axis_column: float | None = None
    flux: float | None = None
    noise: float | None = None
    result: str = ""  # its folder, under the output folder
    redo: bool = False  # whether an old release's metal correction touched it
    thumbnail: str = ""
    is_recent: bool = True


def write_index(
    output: Path, staging: Path, entries: Iterable[Entry], reports: Mapping[Path, dict[str, Any]]
) -> None:
    """Write the page and the CSV. Results stay listed after their scans leave the inbox."""
    rows = [
        build_row(output, folder.relative_to(output), report) for folder, report in reports.items()
    ]
    for entry in entries:
        if entry.state not in ("done", "made"):
            verdict = "waiting" if entry.state in ("waiting", "due") else "error"
            rows.append(Row(verdict=verdict, scan=entry.scan, reasons=(entry.reason,)))
    rows.sort(key=lambda row: (VERDICT_ORDER.index(row.verdict), -_timestamp(row), row.scan))
    page = render(
        "index.html",
        rows=rows,
        recent_days=RECENT_DAYS,
        order=VERDICT_ORDER,
        trends=_trend_charts(rows),
        link=lambda path: quote(os.fsencode(path)),
        now=time.strftime("%Y-%m-%d %H:%M"),
    )
    for name, content in ((INDEX_PAGE, page), (INDEX_TABLE, _as_csv(rows))):
        (staging / name).write_bytes(content)
        (staging / name).replace(output / name)


def _timestamp(row: Row) -> float:
    return datetime.fromisoformat(row.scanned).timestamp() if row.scanned else 0


def build_row(output: Path, folder: Path, report: dict[str, Any]) -> Row:
    geometry, scanner = report["geometry"], report["input"]["scanner"]
    is_scan = report["input"]["kind"] == "projections"
    thumbnail = next((name for name in report["output"]["files"] if name.endswith(".jpg")), None)
    age_s = time.time() - datetime.fromisoformat(report["finished"]).timestamp()
    redo = _needs_redoing(output / folder, report)
    reasons = [one["text"] for one in report["findings"] if one["level"] != "info"]
    return Row(
        verdict="warn" if redo and report["verdict"] == "pass" else report["verdict"],
        redo=redo,
        scan=report["batch"]["scan"] if report["batch"] else folder.as_posix(),
        reasons=(*[REDO] * redo, *reasons),
        scanned=report["input"]["modified"],
        # A binned detector has another axis and flux, so it gets trends of its own.
        scanner=f"{scanner}, {geometry['columns']} columns" if is_scan else scanner,
        corrections=" ".join(one["correction"] for one in report["corrections"] if one["applied"]),
        axis_column=geometry["axis_column"] if is_scan else None,
        flux=report["preparation"].get("flux"),
        # A correction may smooth the slices, and the trend is about the scanner.
        noise=report["measures"].get("noise_before") or report["measures"]["noise"],
        result=folder.as_posix(),
        thumbnail=(folder / thumbnail).as_posix() if thumbnail else "",
        is_recent=age_s < RECENT_DAYS * SECONDS_PER_DAY,
    )


def _needs_redoing(folder: Path, report: dict[str, Any]) -> bool:
    """Whether an old release corrected metal in the result, or in any section of it."""
    if not report["versions"]["ctfix"].startswith(HARMFUL_RELEASES):
        return False
    sections = (read_report(folder / name) for name in report["output"].get("parts", ()))
    return any(
        one["correction"] == "metal" and one["applied"]
        for each in (report, *filter(None, sections))
        for one in each["corrections"]
    )


def _trend_charts(rows: list[Row]) -> dict[str, list[Chart]]:
    now, trends = time.time(), defaultdict(list)
    by_scanner: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=_timestamp):
        by_scanner[row.scanner].append(row)
    for scanner, history in sorted(by_scanner.items()):
        for name, title in TRENDS.items():
            known = [row for row in history if getattr(row, name) is not None]
            if len(known) > 1:
                days = [(_timestamp(row) - now) / SECONDS_PER_DAY for row in known]
                values = {name: [getattr(row, name) for row in known]}
                trends[scanner].append(chart(title, "days from now", days, values, -1, 0))
    return trends


def _as_csv(rows: list[Row]) -> bytes:
    text = io.StringIO()
    columns = [field.name for field in fields(Row) if field.name not in ("thumbnail", "is_recent")]
    writer = csv.DictWriter(text, columns, extrasaction="ignore")
    writer.writeheader()
    for row in rows:
        cells = vars(row) | {"reasons": " ".join(row.reasons)}
        for name, cell in cells.items():  # a spreadsheet would run a name like =cmd() as a formula
            if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
                cells[name] = f"'{cell}"
        writer.writerow(cells)
    return text.getvalue().encode("utf-8-sig", "replace")  # with a BOM, so Excel reads UTF-8
