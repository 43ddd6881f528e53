"""HDF5: Data Exchange, NeXus NXtomo and its looser relatives, and a bare sinogram."""

from dataclasses import replace
from pathlib import Path
from posixpath import dirname
from typing import Any

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.files import absences, reading
from ctfix.io.readers.hdf5 import nexus
from ctfix.io.readers.hdf5.acquisition import (
    exchange_flat_exposure,
    nexus_flat_exposure,
    stated_angles,
    stated_levels,
)
from ctfix.io.readers.hdf5.arrays import Stored, find_dataset, open_file, source_path, stored_frames
from ctfix.io.readers.hdf5.attributes import noted_angles, noted_keys
from ctfix.io.readers.hdf5.axis_order import axis_order
from ctfix.io.readers.hdf5.flat_dark import image_keys, is_placeholder, own_references
from ctfix.io.readers.hdf5.layout import (
    IMAGE_KEYS,
    find_angles,
    find_frames,
    objects_in,
    read_angles,
)
from ctfix.io.readers.hdf5.values import length_mm, plain
from ctfix.scan import Scan, check_size
from ctfix.settings.profile import UserSettings


def read(path: Path, choices: UserSettings) -> Scan:
    keys = choices.keys
    with reading(path), open_file(path) as file:
        name = keys.frames_dataset or find_frames(path, file, keys.series)
        array, group = find_dataset(path, file, name), file[dirname(name) or "/"]
        is_nexus = "image_key" in group
        listed = keys.angles_dataset or find_angles(file, name, array.shape[: 1 if is_nexus else 3])
        count = find_dataset(path, file, listed).size if listed else None
        is_stated = is_nexus or plain(array.attrs.get("axes")) in ("theta:y:x", "y:theta:x")
        order, on_order = ("views", []) if is_stated else axis_order(array, count, choices)
        stored = stored_frames(path, file, name, order=order)
        if not stored.is_written.any():
            raise InputError(
                f"{path}: {name} was never written in full. Is the scan finished?\n"
                "If chunks were left out on purpose, write the array out whole."
            )
        if "angles_file" in replace(choices, profile=None).values:
            listed = None  # they are replaced, perhaps because they are damaged
        angles, findings = _angles(path, file, name, listed, len(stored.frames))
        if is_nexus:
            entry = file[name.strip("/").split("/")[0]]
            fields = _nexus_views(path, group, stored, angles)
            fields |= nexus.geometry(entry, group, stored.frames.shape)
            findings += nexus.travel(path, entry, group, stored.frames.shape[1])
        else:
            hints, on_notes = noted_keys(file, name, stored.frames.shape[1])
            fields = _exchange(path, file, group, stored.frames.shape[1:], hints)
            fields |= {"frames": stored.frames, "angles_deg": angles}
            fields |= absences(range(len(stored.frames)), stored.is_written)
            findings += (*on_notes, *on_order)
        if own := file.get("ctfix/geometry"):
            fields["metadata"] = {key: plain(value) for key, value in own.attrs.items()}
        return _with_other_references(Scan(path=path, findings=findings, **fields), file, name)


def _angles(
    path: Path, file: h5py.File, frames_name: str, listed: str | None, count: int
) -> tuple[np.ndarray | None, tuple[Finding, ...]]:
    if listed:
        return read_angles(path, file, listed, count)
    noted = noted_angles(file, frames_name, count)
    return stated_angles(file, count) if noted is None else noted, ()


def _with_other_references(scan: Scan, file: h5py.File, frames_name: str) -> Scan:
    """With flats and darks that are not where a standard puts them, or are given as numbers."""
    unused, levels, shape = {}, stated_levels(file), scan.frames.shape
    if not scan.flats:
        flats, unused["flats"] = own_references(scan.path, file, frames_name, "flats", shape)
        scan = replace(scan, flats={0: flats} if flats else {})
    if "dark_level" in levels and scan.darks and not scan.darks[:1].any():
        scan = replace(scan, darks=None)
    elif not scan.darks:
        darks, unused["darks"] = own_references(scan.path, file, frames_name, "darks", shape)
        scan = replace(scan, darks=darks)
    is_wanted = {"white_level": not scan.flats, "dark_level": not scan.darks}
    return replace(
        scan,
        metadata={key: level for key, level in levels.items() if is_wanted[key]}
        | {**scan.metadata},
        unused_references={kind: text for kind, text in unused.items() if text},
    )


def linked_files(path: Path) -> set[Path]:
    """The files that hold a master file's data, and so are no scans of their own."""
    linked = set()
    with reading(path), open_file(path) as file:
        for name, item in objects_in(file).items():
            if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                linked.add(path.parent / link.filename)
            if isinstance(item, h5py.Dataset) and item.is_virtual:
                linked |= {source_path(item, each.file_name) for each in item.virtual_sources()}
    return linked - {path}


def _exchange(
    path: Path, file: h5py.File, group: h5py.Group, size: tuple[int, ...], hints: dict[str, Any]
) -> dict[str, Any]:
    if group != file.get("exchange"):
        return {"format": "HDF5", "hints": hints}
    flats, darks = (
        stored_frames(path, file, f"exchange/{name}", size).written()
        if name in group and getattr(group.get(name), "size", None) not in (0, 1)
        else None
        for name in ("data_white", "data_dark")
    )
    flats, darks = (None if not some or is_placeholder(some) else some for some in (flats, darks))
    pixel = file.get("measurement/instrument/detection_system/objective/resolution")
    return {
        "format": "Data Exchange",
        "flats": {0: flats} if flats else {},
        "darks": darks,
        "flat_exposure": exchange_flat_exposure(file),
        "hints": {"pixel_mm": length_mm(pixel, "um"), **hints},
    }


def _nexus_views(
    path: Path, detector: h5py.Group, stored: Stored, angles: np.ndarray | None
) -> dict[str, Any]:
    """Sort the one stack into projections, flats and darks; alignment views have key -1."""
    frames = stored.frames
    kinds = image_keys(path, detector, stored)
    views = np.flatnonzero(kinds == IMAGE_KEYS["views"])
    flats, darks = (
        np.flatnonzero((kinds == IMAGE_KEYS[kind]) & stored.is_written)
        for kind in ("flats", "darks")
    )
    check_size(path, len(views), *frames.shape[1:])
    taken_at = np.searchsorted(views, flats) - 0.5
    return {
        "format": "NeXus",
        "frames": frames.take(views),
        "angles_deg": None if angles is None else angles[views],
        "flats": {float(at): frames.take(flats[taken_at == at]) for at in np.unique(taken_at)},
        "darks": frames.take(darks) if darks.size else None,
        "flat_exposure": nexus_flat_exposure(detector, kinds),
        **absences(views.tolist(), stored.is_written[views]),
    }
