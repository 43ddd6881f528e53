"""HDF5: Data Exchange, NeXus NXtomo and its looser relatives, and a bare sinogram."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from posixpath import dirname
from typing import Any

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.files import missing_views
from ctfix.io.readers.hdf5 import acquisition, attributes, flat_dark, layout, nexus
from ctfix.io.readers.hdf5.arrays import Stored, find_dataset, open_file, open_frames, source_path
from ctfix.io.readers.hdf5.axis_order import find_axis_order
from ctfix.io.readers.hdf5.values import length_mm, to_python
from ctfix.scan import Scan, check_size
from ctfix.settings.profile import UserSettings


def read(path: Path, user: UserSettings) -> Scan:
    """Read a scan's metadata, and locate its frames, flats and darks."""
    keys = user.keys
    with open_file(path) as file:
        name = keys.frames_dataset or layout.find_frames(file, keys.series)
        array, group = find_dataset(path, file, name), file[dirname(name) or "/"]
        is_nexus = "image_key" in group
        view_counts = array.shape[: 1 if is_nexus else 3]
        angles_name = keys.angles_dataset or layout.find_angles(file, name, view_counts)
        count = find_dataset(path, file, angles_name).size if angles_name else None
        is_stated = is_nexus or to_python(array.attrs.get("axes")) in ("theta:y:x", "y:theta:x")
        order, order_findings = ("views", []) if is_stated else find_axis_order(array, count, user)
        stored = open_frames(file, name, order=order)
        if not stored.is_written.any():
            raise InputError(
                f"{path}: {name} was never written in full. Is the scan finished?\n"
                "If chunks were left out on purpose, write the array out whole."
            )
        views, rows, _ = shape = stored.frames.shape
        angles: np.ndarray | None
        findings: tuple[Finding, ...] = ()
        # Angles that the user replaces are not read, since they may be damaged.
        if angles_name and "angles_file" not in user.without_profile().values:
            angles, findings = layout.read_angles(file, angles_name, views)
        else:
            listed = attributes.read_angles(file, name, views)
            angles = acquisition.planned_angles(file, views) if listed is None else listed
        if is_nexus:
            entry = file[name.strip("/").split("/")[0]]
            fields = _nexus_fields(path, group, stored, angles)
            fields |= nexus.read_geometry(entry, group, shape)
            findings += nexus.check_stage_travel(path, entry, group, rows)
        else:
            hints, hint_findings = attributes.read_keys(file, name, rows)
            fields = {"format": "HDF5", "frames": stored.frames, "angles_deg": angles}
            fields |= {"hints": hints, **missing_views(range(views), stored.is_written)}
            if group == file.get("exchange"):
                fields |= _exchange_fields(file, shape[1:], hints)
            findings += (*hint_findings, *order_findings)
        if own := file.get("ctfix/geometry"):  # written by ctfix simulate
            fields["metadata"] = {key: to_python(value) for key, value in own.attrs.items()}
        return _add_other_flat_dark(Scan(path=path, findings=findings, **fields), file, name)


def _add_other_flat_dark(scan: Scan, file: h5py.File, frames_name: str) -> Scan:
    """Add flats and darks that are not where a standard puts them, or are given as numbers."""
    find = partial(flat_dark.find_in_scan, file, frames_name, size=scan.frames.shape[1:])
    unused, levels = {}, acquisition.stated_levels(file)
    if not scan.flats:
        flats, unused["flats"] = find("flats")
        scan = replace(scan, flats={0: flats} if flats else {})
    if "dark_level" in levels and scan.darks and not scan.darks[:1].any():  # only a placeholder
        scan = replace(scan, darks=None)
    elif not scan.darks:
        darks, unused["darks"] = find("darks")
        scan = replace(scan, darks=darks)
    is_wanted = {"white_level": not scan.flats, "dark_level": not scan.darks}
    metadata = {key: level for key, level in levels.items() if is_wanted[key]} | {**scan.metadata}
    unused_flat_dark = {kind: text for kind, text in unused.items() if text}
    return replace(scan, metadata=metadata, unused_flat_dark=unused_flat_dark)


def linked_files(path: Path) -> set[Path]:
    """The files that hold a master file's data, and so are no scans of their own."""
    linked = set()
    with open_file(path) as file:
        for name, item in layout.objects_in(file).items():
            if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                linked.add(path.parent / link.filename)
            if isinstance(item, h5py.Dataset) and item.is_virtual:
                linked |= {source_path(item, each.file_name) for each in item.virtual_sources()}
    return linked - {path}


def _exchange_fields(
    file: h5py.File, size: tuple[int, ...], hints: dict[str, Any]
) -> dict[str, Any]:
    """The `Scan` fields that the Data Exchange standard adds to a bare array."""
    flats, darks = (
        flat_dark.open_unless_blank(file, name, size)
        if name in file and getattr(file.get(name), "size", None) not in (0, 1)
        else None
        for name in ("exchange/data_white", "exchange/data_dark")
    )
    pixel = file.get("measurement/instrument/detection_system/objective/resolution")
    return {
        "format": "Data Exchange",
        "flats": {0: flats} if flats else {},
        "darks": darks,
        "flat_exposure": acquisition.exchange_flat_exposure(file),
        "hints": {"pixel_mm": length_mm(pixel, "um"), **hints},
    }


def _nexus_fields(
    path: Path, detector: h5py.Group, stored: Stored, angles: np.ndarray | None
) -> dict[str, Any]:
    """Sort a NeXus stack into the `Scan` fields of projections, flats and darks, by image key."""
    frames, kinds = stored.frames, flat_dark.read_image_keys(path, detector, stored)
    views = np.flatnonzero(kinds == layout.IMAGE_KEYS["views"])
    flats = np.flatnonzero((kinds == layout.IMAGE_KEYS["flats"]) & stored.is_written)
    darks = np.flatnonzero((kinds == layout.IMAGE_KEYS["darks"]) & stored.is_written)
    check_size(path, len(views), *frames.shape[1:])
    taken_at = np.searchsorted(views, flats) - 0.5
    return {
        "format": "NeXus",
        "frames": frames.take(views),
        "angles_deg": None if angles is None else angles[views],
        "flats": {float(at): frames.take(flats[taken_at == at]) for at in np.unique(taken_at)},
        "darks": frames.take(darks) if darks.size else None,
        "flat_exposure": acquisition.nexus_flat_exposure(detector, kinds),
        **missing_views(views.tolist(), stored.is_written[views]),
    }
