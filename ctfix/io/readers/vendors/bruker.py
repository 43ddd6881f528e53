"""Bruker SkyScan: ``PREFIX.log`` and ``PREFIX0000.tif`` upwards, or NRecon's slices."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.data import Finding, Volume
from ctfix.errors import InputError
from ctfix.io.readers.files import PICTURES, find_child, find_series, unsupported_scan
from ctfix.io.readers.images.frames import stack_frames
from ctfix.io.readers.vendors.metadata import MetadataFile, note_unapplied, only_file
from ctfix.scan import Scan, Stack
from ctfix.settings.text_files import read_text

MAX_SECTIONS = 100
_SECTION_SUFFIX = re.compile(r"~[0-9]{2}$")
_SHIFT = r"[ \t]*,[ \t]*([-+]?[0-9]{1,9}(?:\.[0-9]*)?)"
_DRIFT_ROW = re.compile(rf"^[ \t]*[0-9]+{_SHIFT}{_SHIFT}[\s,]*?$", re.MULTILINE)
_VOLTAGE = "Acquisition/Source Voltage (kV)"
_DIRECTIONS = {"cc": "counterclockwise", "cw": "clockwise"}


def read(files: list[Path]) -> Iterator[Scan | Stack]:
    logs = {path: MetadataFile.from_ini(path) for path in files}
    scans = [path for path, log in logs.items() if not _slices_prefix(log)]
    if not scans:
        yield _read_stack(logs[only_file(files)])
        return
    # A stacked scan has a log for each section, NAME~00.log and so on, and a parent NAME.log.
    log = logs[only_file(list({_SECTION_SUFFIX.sub("", p.stem): p for p in scans}.values()))]
    prefix = log.text("Acquisition/Filename Prefix")
    count = round(log.get("Acquisition/Number of connected scans") or 1)
    is_one_section = len(files) == 1 and _SECTION_SUFFIX.search(log.path.stem)
    if is_one_section or not (_SECTION_SUFFIX.search(prefix) and 1 < count <= MAX_SECTIONS):
        yield _read_scan(log, prefix, log.path.stem)
        return
    for section in range(count):
        stem = f"{_SECTION_SUFFIX.sub('', log.path.stem)}~{section:02}"
        own = find_child(log.path.parent, f"{stem}.log")
        section_log = MetadataFile.from_ini(own) if own else log
        yield _read_scan(section_log, f"{prefix[:-2]}{section:02}", stem)


def _read_scan(log: MetadataFile, *prefixes: str) -> Scan:
    if re.search("spiral|helic", log.text("Acquisition/Scanning Trajectory"), re.IGNORECASE):
        raise unsupported_scan(log.path, "helical")
    if (log.get("Acquisition/Number Of Horizontal Offset Positions") or 1) > 1:
        raise unsupported_scan(log.path, "tiled")
    views, rows, columns = log.shape(
        *(f"Acquisition/Number of {name}" for name in ("Files", "Rows", "Columns"))
    )
    found = find_series(log.path.parent, *prefixes)
    # Some models count a reference image among the files.
    if views - 1 not in found and find_child(log.path.parent, *(f"{p}_arc.tif" for p in prefixes)):
        views -= 1
    to_axis = log.length("Acquisition/Object to Source (mm)")
    to_detector = log.length("Acquisition/Camera to Source (mm)")
    # The camera's nominal pitch is off by up to 8%; the calibrated voxel is not. Some models
    # round it, and then NRecon's figure has the other digits.
    voxel_um = log.length("Acquisition/Image Pixel Size (um)")
    exact_um = log.get("Reconstruction/Pixel Size (um)") or 0
    if voxel_um == round(exact_um, 2):
        voxel_um = exact_um
    keys = log.pick(white_level="Acquisition/Reference Intensity", kvp=_VOLTAGE) | {
        "source_to_axis_mm": to_axis,
        "source_to_detector_mm": to_detector,
        "pixel_mm": voxel_um / 1000 * to_detector / to_axis,
        "description": log.text("System/Scanner"),
    }
    section = int(prefixes[0][-2:]) if _SECTION_SUFFIX.search(prefixes[0]) else 0
    shift = log.get(f"Reconstruction/Sub-scan post alignment [{section}]")
    shift = log.get("Reconstruction/Postalignment") if shift is None else shift
    line = log.get("Acquisition/Optical Axis (line)")  # NRecon counts lines from the bottom
    # What CC and CW mean seen from above is unsettled, so clear data may overrule the log.
    direction = _DIRECTIONS.get(log.text("Acquisition/Rotation Direction").lower(), "clockwise")
    drift = find_child(log.path.parent, *(f"{prefix}_TS.csv" for prefix in prefixes))
    scan = log.cone_scan("Bruker SkyScan", found, 0, (views, rows, columns), keys)
    return replace(
        scan,
        angles_deg=np.arange(views) * log["Acquisition/Rotation Step (deg)"],
        findings=(_drift_findings(log, drift) if drift else ()) + scan.findings,
        hints={"rotation": direction, "centre_row": rows - 0.5 - line if line else None},
        stored_axis_column=None if shift is None else (columns - 1) / 2 + shift,
    )


def _drift_findings(log: MetadataFile, table: Path) -> tuple[Finding, ...]:
    """How far the source drifted, by the scanner's table of each view's shift in unbinned pixels.

    The shifts are not applied: their sign is unconfirmed, and a wrong one would double the drift.
    """
    if any(key.endswith("/ts modified at") for key in log.values):
        note = f"The log says that NRecon has corrected the frames by {table.name}."
        return (Finding("info", note),)
    rows = [match.groups() for match in _DRIFT_ROW.finditer(read_text(table))]
    if not rows:
        return note_unapplied(f"drift table ({table.name})", table)
    binning = re.match("[1-9]", log.text("Acquisition/Camera binning"))
    pixels = np.ptp(np.array(rows, float), axis=0).max() / (int(binning[0]) if binning else 1)
    note = f"{table.name} records a drift of {pixels:.1f} pixels, which was not corrected."
    if pixels <= 1:
        return (Finding("info", note),)
    remedy = "Fine detail is blurred. Apply NRecon's thermal correction to the frames first."
    return (Finding("warn", f"{note} {remedy}"),)


def _slices_prefix(log: MetadataFile) -> str:
    """The prefix of the slices' file names in a reconstruction's log; empty in a scan's log."""
    named = log.path.stem if log.path.stem.lower().endswith("_rec") else ""
    return log.text("File name convention/Filename Prefix") or named


def _read_stack(log: MetadataFile) -> Stack:
    prefix = _slices_prefix(log)
    found = find_series(log.path.parent, prefix, log.path.stem, suffixes=PICTURES)
    if not found:
        raise InputError(f"{log.path}: describes slices, but no {prefix}* images lie beside it.")
    voxel_mm = log.length("Reconstruction/Pixel Size (um)") / 1000
    step = log.get("Reconstruction/Section to Section Step") or 1
    return Stack(
        path=log.path,
        format="Bruker SkyScan slices",
        volume=Volume.of(stack_frames(log.path, found), (step * voxel_mm, voxel_mm, voxel_mm)),
        metadata=log.pick(kvp=_VOLTAGE),
    )
