"""HDF5: Data Exchange, NeXus NXtomo and its looser relatives, and a bare sinogram."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.profile import Keys
from ctfix.readers.files import absences, reading
from ctfix.readers.hdf5 import nexus
from ctfix.readers.hdf5.arrays import Stored, find_dataset, open_file, source_path, stored_frames
from ctfix.readers.hdf5.values import length_mm, plain, unit_of
from ctfix.scan import MAX_VIEWS, Scan, check_size

MAX_DEPTH = 6
MAX_OBJECTS = 20_000
_PROJECTION, _FLAT, _DARK = 0, 1, 2
_ANGLE_NAME = re.compile("theta|angle|rot", re.IGNORECASE)


def read(path: Path, keys: Keys) -> Scan:
    with reading(path), open_file(path) as file:
        name = keys.frames_dataset or _find_frames(path, file, keys.series)
        stored = stored_frames(path, file, name)
        if not stored.is_written.any():
            raise InputError(
                f"{path}: {name} was never written in full. Is the scan finished?\n"
                "If chunks were left out on purpose, write the array out whole."
            )
        frames, group = stored.frames, file[dirname(name) or "/"]
        angles, findings = _angles(path, file, name, len(frames), keys.angles_dataset)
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
        for name, item in _objects(file).items():
            if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                linked.add(path.parent / link.filename)
            if isinstance(item, h5py.Dataset) and item.is_virtual:
                linked |= {source_path(item, each.file_name) for each in item.virtual_sources()}
    return linked - {path}


def _objects(group: h5py.Group) -> dict[str, Any]:
    """Everything below, by path. Unlike h5py's visit, this follows links; broken ones are None."""

    def walk(parent: h5py.Group, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        for name in parent:
            yield prefix + name, (item := parent.get(name))
            if isinstance(item, h5py.Group) and depth < MAX_DEPTH:
                yield from walk(item, f"{prefix}{name}/", depth + 1)

    return dict(islice(walk(group, "", 1), MAX_OBJECTS))


def _find_frames(path: Path, file: h5py.File, series: str | None) -> str:
    if "data" in file.get("exchange", ()):
        return "exchange/data"
    objects = _objects(file)
    keyed = [
        name
        for name in objects
        if basename(name) == "data" and name.removesuffix("data") + "image_key" in objects
    ]
    # An entry often shows its frames twice; the detector's group has the geometry beside them.
    keyed.sort(key=lambda name: ("instrument/" in name, "detector/" in name))
    entries = {name.split("/")[0]: name for name in keyed}
    if series in entries or len(entries) == 1:
        return entries.get(series or "", keyed[-1])
    if entries:
        raise InputError(
            f"{path}: holds several scans: {', '.join(entries)}.\n"
            f"Choose one, as in --set series={next(iter(entries))}"
        )
    arrays = [name for name, item in objects.items() if getattr(item, "ndim", 0) in (2, 3)]
    if len(arrays) != 1:
        raise InputError(
            f"{path}: is neither Data Exchange nor NXtomo, and holds {len(arrays)} arrays"
            f"{': ' if arrays else ''}{', '.join(arrays[:6])}.\n"
            "Name the projections with --set frames_dataset=/path/in/the/file"
        )
    return arrays[0]


def _angles(
    path: Path, file: h5py.File, frames_name: str, count: int, name: str | None
) -> tuple[np.ndarray | None, tuple[Finding, ...]]:
    name = name or _find_angles(file, frames_name, count)
    if name is None:
        return None, ()
    dataset = find_dataset(path, file, name)
    if not count <= dataset.size <= MAX_VIEWS:
        raise InputError(f"{path}: has {count} frames, but {dataset.size} angles in {name}.")
    angles = np.asarray(dataset, np.float64).ravel()[:count]
    unit = unit_of(dataset)
    finite = angles[np.isfinite(angles)]
    if unit.startswith("rad") or (not unit and finite.size and np.ptp(finite) < 7):
        angles = np.degrees(angles)
    if dataset.size == count:
        return angles, ()
    note = f"The file has {dataset.size} angles for {count} frames; the first {count} were used."
    return angles, (Finding("warn", note),)


def _find_angles(file: h5py.File, frames_name: str, count: int) -> str | None:
    beside = f"{dirname(frames_name)}/theta"
    if beside in file:
        return beside
    entry = dirname(frames_name.strip("/")).split("/")[0]
    lists = {
        name: item
        for name, item in _objects(file[entry or "/"]).items()
        if _ANGLE_NAME.search(basename(name)) and isinstance(item, h5py.Dataset)
    }
    standard = [name for name in lists if basename(name) == "rotation_angle"]
    turning = [n for n, item in lists.items() if item.shape == (count,) and np.ptp(item[()]) != 0]
    return next((f"{entry}/{name}" for name in standard + turning), None)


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
    name = "image_key_control" if "image_key_control" in detector else "image_key"
    if (count := find_dataset(path, detector, name).size) != len(frames):
        raise InputError(f"{path}: has {len(frames)} frames, but {count} values in {name}.")
    kinds = np.ravel(detector[name])
    views = np.flatnonzero(kinds == _PROJECTION)
    flats, darks = (np.flatnonzero((kinds == kind) & stored.is_written) for kind in (_FLAT, _DARK))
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
