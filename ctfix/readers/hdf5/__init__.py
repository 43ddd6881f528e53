"""HDF5: Data Exchange, NeXus NXtomo and its looser relatives, and a bare sinogram."""

from pathlib import Path
from posixpath import dirname
from typing import Any

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.profile import Keys
from ctfix.readers.files import absences, reading
from ctfix.readers.hdf5 import nexus
from ctfix.readers.hdf5.arrays import Stored, open_file, source_path, stored_frames
from ctfix.readers.hdf5.layout import find_angles, find_frames, objects_in, read_angles
from ctfix.readers.hdf5.references import IMAGE_KEYS, image_keys
from ctfix.readers.hdf5.values import length_mm, plain
from ctfix.scan import Scan, check_size


def read(path: Path, keys: Keys) -> Scan:
    with reading(path), open_file(path) as file:
        name = keys.frames_dataset or find_frames(path, file, keys.series)
        stored = stored_frames(path, file, name)
        if not stored.is_written.any():
            raise InputError(
                f"{path}: {name} was never written in full. Is the scan finished?\n"
                "If chunks were left out on purpose, write the array out whole."
            )
        frames, group = stored.frames, file[dirname(name) or "/"]
        angles, findings = None, tuple[Finding, ...]()
        if listed := keys.angles_dataset or find_angles(file, name, (len(frames),)):
            angles, findings = read_angles(path, file, listed, len(frames))
        if "image_key" in group:
            entry = file[name.strip("/").split("/")[0]]
            fields = _nexus_views(path, group, stored, angles)
            fields |= nexus.geometry(entry, group, frames.shape)
            findings += nexus.travel(path, entry, group, frames.shape[1])
        else:
            fields = _exchange(path, file, group, frames.shape[1:])
            fields |= {"frames": frames, "angles_deg": angles}
            fields |= absences(range(len(frames)), stored.is_written)
        if own := file.get("ctfix/geometry"):
            fields["metadata"] = {key: plain(value) for key, value in own.attrs.items()}
        return Scan(path=path, findings=findings, **fields)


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
    path: Path, file: h5py.File, group: h5py.Group, size: tuple[int, ...]
) -> dict[str, Any]:
    if group != file.get("exchange"):
        return {"format": "HDF5"}
    flats, darks = (
        stored_frames(path, file, f"exchange/{name}", size).written()
        if name in group and getattr(group.get(name), "size", None) != 0
        else None
        for name in ("data_white", "data_dark")
    )
    pixel = file.get("measurement/instrument/detection_system/objective/resolution")
    return {
        "format": "Data Exchange",
        "flats": {0: flats} if flats else {},
        "darks": darks,
        "hints": {"pixel_mm": length_mm(pixel, "um")},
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
        **absences(views.tolist(), stored.is_written[views]),
    }
