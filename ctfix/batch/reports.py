"""Sets aside reports that were edited or damaged, so that one of them cannot stop a batch."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from ctfix.batch.index import VERDICT_ORDER, build_row
from ctfix.pipeline.job import Stamp

_STAMP = TypeAdapter(Stamp)


class _Companions(BaseModel):
    profile: str | None
    files: dict[str, str | None]


class _Input(BaseModel):
    """What the plan reads of a report's input. Early releases wrote less."""

    path: str | None = None
    path_sha256: str | None = None
    companions: _Companions | None = None


def usable_reports(reports: Mapping[Path, dict[str, Any]]) -> dict[Path, dict[str, Any]]:
    """Keep the reports that the plan and the index can read. The others' scans are made again."""
    return {folder: report for folder, report in reports.items() if _is_usable(folder, report)}


def _is_usable(folder: Path, report: dict[str, Any]) -> bool:
    """Check a report by building its row of the index, so that its needs are not listed twice."""
    try:
        made_from = _Input.model_validate(report["input"])
        if report["batch"]:
            _STAMP.validate_python(vars(Stamp(**report["batch"])))
        row = build_row(folder, Path(), report)
        datetime.fromisoformat(row.scanned)
        numbers = (row.axis_column, row.flux, row.noise)
        return (
            row.verdict in VERDICT_ORDER
            and bool(report["batch"] or made_from.path_sha256 or made_from.path)
            and all(isinstance(text, str) for text in (row.scanner, *row.reasons))
            and all(isinstance(number, int | float | None) for number in numbers)
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        return False
