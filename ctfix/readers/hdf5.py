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
from ctfix.readers import nexus
from ctfix.readers.files import reading
from ctfix.scan import MAX_VIEWS, Frames, Scan, check_size

MAX_DEPTH = 6
MAX_OBJECTS = 20_000
_PROJECTION, _FLAT, _DARK = 0, 1, 2
_ANGLE_NAME = re.compile("theta|angle|rot", re.IGNORECASE)


def read(path: Path, keys: Keys) -> Scan:
    with reading(path):
        file = h5py.File(path, "r", locking=False)  # closes with the last `Frames` that uses it
        name = keys.frames_dataset or _find_frames(path, file, keys.series)
        frames, group = _frames(path, _dataset(path, file, name)), file[dirname(name) or "/"]
        angles, findings = _angles(path, file, name, len(frames), keys.angles_dataset)
        if "image_key" in group:
            entry = file[name.strip("/").split("/")[0]]
            fields = _nexus_views(path, group, frames, angles)
            fields |= nexus.geometry(entry, group, frames.shape)
            findings += nexus.travel(path, entry, group, frames.shape[1])
        else:
            fields = _exchange(path, file, group, frames) | {"frames": frames, "angles_deg": angles}
        if own := file.get("ctfix/geometry"):
            fields["metadata"] = {key: nexus.plain(value) for key, value in own.attrs.items()}
        return Scan(path=path, findings=findings, **fields)


def linked_files(path: Path) -> set[Path]:
    """The files that hold a master file's data, and so are no scans of their own."""
    names = set()
    with reading(path), h5py.File(path, "r", locking=False) as file:
        for name, item in _objects(file).items():
            if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                names.add(link.filename)
            if isinstance(item, h5py.Dataset) and item.is_virtual:
                names |= {source.file_name for source in item.virtual_sources()}
    return {path.parent / name for name in names - {"."}} - {path}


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


def _dataset(path: Path, group: h5py.Group, name: str) -> h5py.Dataset:
    dataset = group.get(name)
    if not isinstance(dataset, h5py.Dataset):
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise InputError(f"{path}: {name} lies in {link.filename}, which is missing. Copy it.")
        raise InputError(f"{path}: has no array {name}.")
    # HDF5 itself would read zeros for a missing part of a virtual dataset.
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        home = Path(dataset.file.filename).parent
        if not any((home / n).exists() for n in (source.file_name, basename(source.file_name))):
            raise InputError(f"{path}: {name} needs {source.file_name}, which is missing. Copy it.")
    if dataset.is_virtual or dataset.compression not in (None, "gzip", "lzf"):
        import hdf5plugin  # noqa: F401 - registers Blosc, LZ4, bitshuffle and the like
    return dataset


def _frames(path: Path, dataset: h5py.Dataset, one_frame: tuple[int, ...] = ()) -> Frames:
    """A 2-D array is a sinogram, unless it has the shape ``one_frame``."""
    if dataset.shape in (one_frame, one_frame[1:]) and dataset.ndim:
        image = dataset[()].reshape(1, *one_frame).astype(dataset.dtype.newbyteorder("="))
        return Frames(image.shape, lambda indices, rows: image[indices, rows])
    if dataset.ndim not in (2, 3) or dataset.dtype.kind not in "uif":
        raise InputError(
            f"{path}: {dataset.name} is {dataset.dtype} of shape {dataset.shape}, "
            "but projections are numbers [view, row, column] or [view, column]."
        )
    by_rows = dataset.ndim == 3 and nexus.plain(dataset.attrs.get("axes")) == "y:theta:x"
    shape = dataset.shape if dataset.ndim == 3 else (dataset.shape[0], 1, dataset.shape[1])
    shape = (shape[1], shape[0], shape[2]) if by_rows else shape
    check_size(path, *shape)
    if not dataset.is_virtual and dataset.id.get_storage_size() == 0:
        raise InputError(f"{path}: {dataset.name} was never written. Is the scan finished?")

    @reading(path)
    def read_part(indices: np.ndarray, rows: slice) -> np.ndarray:
        runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        parts = [read_run(slice(int(run[0]), int(run[-1]) + 1), rows) for run in runs]
        block = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return np.ascontiguousarray(block, block.dtype.newbyteorder("="))

    def read_run(views: slice, rows: slice) -> np.ndarray:
        if dataset.ndim == 2:
            return dataset[views][:, None][:, rows]
        return dataset[rows, views].swapaxes(0, 1) if by_rows else dataset[views, rows]

    grain, rows = dataset.chunks[:2][:: -1 if by_rows else 1] if dataset.chunks else (1, 0)
    is_slow = dataset.compression == "gzip" and grain * rows > shape[1] / 4
    return Frames(shape, read_part, grain, is_slow)


def _angles(
    path: Path, file: h5py.File, frames_name: str, count: int, name: str | None
) -> tuple[np.ndarray | None, tuple[Finding, ...]]:
    name = name or _find_angles(file, frames_name, count)
    if name is None:
        return None, ()
    dataset = _dataset(path, file, name)
    if not count <= dataset.size <= MAX_VIEWS:
        raise InputError(f"{path}: has {count} frames, but {dataset.size} angles in {name}.")
    angles = np.asarray(dataset, np.float64).ravel()[:count]
    unit = nexus.unit_of(dataset)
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


def _exchange(path: Path, file: h5py.File, group: h5py.Group, frames: Frames) -> dict[str, Any]:
    if group.name != "/exchange":
        return {"format": "HDF5"}
    flats, darks = (
        _frames(path, _dataset(path, group, name), frames.shape[1:])
        if name in group and getattr(group.get(name), "size", None) != 0
        else None
        for name in ("data_white", "data_dark")
    )
    pixel = file.get("measurement/instrument/detection_system/objective/resolution")
    return {
        "format": "Data Exchange",
        "flats": {0: flats} if flats else {},
        "darks": darks,
        "hints": {"pixel_mm": nexus.length_mm(pixel, "um")},
    }


def _nexus_views(
    path: Path, detector: h5py.Group, frames: Frames, angles: np.ndarray | None
) -> dict[str, Any]:
    """Sort the one stack into projections, flats and darks; alignment views have key -1."""
    name = "image_key_control" if "image_key_control" in detector else "image_key"
    if (count := _dataset(path, detector, name).size) != len(frames):
        raise InputError(f"{path}: has {len(frames)} frames, but {count} values in {name}.")
    kinds = np.ravel(detector[name])
    views, flats, darks = (np.flatnonzero(kinds == kind) for kind in (_PROJECTION, _FLAT, _DARK))
    check_size(path, len(views), *frames.shape[1:])
    taken_at = np.searchsorted(views, flats) - 0.5
    return {
        "format": "NeXus",
        "frames": frames.take(views),
        "angles_deg": None if angles is None else angles[views],
        "flats": {float(at): frames.take(flats[taken_at == at]) for at in np.unique(taken_at)},
        "darks": frames.take(darks) if darks.size else None,
    }
