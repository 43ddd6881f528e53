"""``ctfix inspect``: what was found, where each value came from, and what the work would need."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ctfix.cli import options
from ctfix.cli.progress import showing_progress

_SHOWN_AS_DEFAULTS = ("axis_column", "rotation", "size", "voxel_mm", "filter", "rings")


def inspect(
    source: options.Source,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every key.")] = False,
    profile: options.Profile = None,
    settings: options.Settings = None,
    input_kind: options.InputKind = None,
    binning: options.Binning = 1,
    memory: options.Memory = None,
    axis_sheet: Annotated[
        Path | None,
        Option(metavar="FILE.png", help="Draw one slice with the axis at nine positions."),
    ] = None,
    axis_step: Annotated[
        float, Option(metavar="COLUMNS", min=0.01, help="Between the sheet's positions.")
    ] = 1.0,
    sheet_slice: Annotated[
        int | None, Option("--slice", metavar="N", help="The sheet's slice.", show_default="middle")
    ] = None,
) -> None:
    """Show what ctfix would do with an input, from its metadata alone.

    Example: ctfix inspect scans/bracket --json
    """
    from ctfix.inspection.summary import summarise
    from ctfix.pipeline.inputs import open_sections

    chosen = options.gather_options(
        profile=profile, settings=settings, input_kind=input_kind, binning=binning, memory=memory
    )
    sections = list(open_sections(source, chosen))
    summary = summarise(sections, chosen)
    if axis_sheet:
        from ctfix.inspection.axis_sheet import write_axis_sheet
        from ctfix.pipeline.steps import create_backend

        with showing_progress() as progress:
            backend = create_backend(chosen, axis_sheet.parent, progress)
            write_axis_sheet(axis_sheet, sections[0], axis_step, sheet_slice, backend)
        summary["axis_sheet"] = str(axis_sheet)
    print(json.dumps(summary, indent=2) if as_json else "\n".join(_summary_lines(summary)))


def _summary_lines(summary: dict[str, Any]) -> list[str]:
    from rich.filesize import decimal

    is_scan, needs = summary["kind"] == "projections", summary["needs"]
    rows = [
        (key, _format_value(value), summary["sources"][key])
        for key, value in summary["geometry"].items()
        if value is not None
        and (summary["sources"][key] != "default" or (is_scan and key in _SHOWN_AS_DEFAULTS))
    ]
    for name in ("stored_axis_column", "flats", "darks", "unit", "spacing_mm"):
        if summary.get(name) is not None:
            rows.append((name, _format_value(summary[name]), "found"))
    slices, height, width = summary["volume_shape"]
    sections = f", the first of {summary['parts']} parts" if summary["parts"] > 1 else ""
    seconds = needs["cpu_seconds"]
    time = f"{seconds} s" if seconds < 120 else f"{seconds / 60:.0f} min"
    scratch = f", and {decimal(size)} of scratch" if (size := needs["scratch_bytes"]) else ""
    widest = max((len(value) for _, value, _ in rows), default=0)
    is_calibrated = summary["geometry"]["pixel_mm"] if is_scan else summary["spacing_mm"]
    size_key = "pixel_mm" if is_scan else "voxel_mm"
    return [
        f"{summary['path']}: {summary['format']}{sections}",
        *(f"  {key:<23}{value:<{widest}}  {source}" for key, value, source in rows),
        f"Result: {slices} slices of {width} x {height}, {decimal(needs['result_bytes'])}{scratch}",
        *([] if is_calibrated else [f"Uncalibrated: --set {size_key}=MM gives the result a scale"]),
        f"Needs: roughly {time} on this CPU before corrections, and "
        f"{decimal(needs['memory_bytes'])} of memory for the data (less with --memory)",
        *(f"Missing: {text}" for text in summary["missing"]),
        *(f"{finding['level']}: {finding['text']}" for finding in summary["findings"]),
        *([f"Axis sheet: {summary['axis_sheet']}"] if "axis_sheet" in summary else []),
    ]


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    return f"{value:.7g}" if isinstance(value, float) else json.dumps(value).strip('"')
