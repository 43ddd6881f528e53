"""Gives a scan the flats and darks that a key names, or that lie among or beside its files."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import FRAME_FILES, HDF5, files_in, folded_stem, images_in, is_hdf5_file
from ctfix.io.readers.flat_dark import names
from ctfix.io.readers.flat_dark.beside import find_beside
from ctfix.io.readers.flat_dark.content import is_plausible, views_lack_pattern
from ctfix.io.readers.flat_dark.names import KINDS, Kind
from ctfix.io.readers.images.frames import frames_in_files
from ctfix.io.readers.images.raw import RawLayout, raw_layout
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys, UserSettings, split_dataset_path

# A vendor's folder is complete in itself; these formats' flats may lie beside them.
_LOOSE_FORMATS = ("Data Exchange", "NeXus", "HDF5", "TIFF projections", "raw projections")


def attach_flats_and_darks(scan: Scan, user: UserSettings) -> Scan:
    """Use the frames that a key names, or else the scan's own, or else those found beside it."""
    if user.profile and not user.describes(user.profile, scan.frames.shape):
        user = user.without_profile()
    keys = user.keys
    if keys.values not in (None, "counts"):
        note = f"The flats were not used, since the key values says {keys.values}."
        return scan.with_finding("info", note) if scan.flats or keys.flats else scan
    if keys.dark_level and scan.darks and not scan.darks[:1].any():  # only a placeholder
        scan = replace(scan, darks=None)
    sources: list[Path] = []
    for kind in KINDS:
        found = {}
        if text := getattr(keys, kind):
            if getattr(scan, kind):
                scan = scan.with_finding("info", f"The {kind} in {text} replaced the scan's own.")
            found[split_dataset_path(text)[0]] = _load_from_key(scan, kind, keys)
        elif _lacks(scan, kind, keys) and scan.format in _LOOSE_FORMATS:
            scan, found = _load_beside(scan, kind, keys)
        if found:
            scan = _attach(scan, kind, found)
            sources += found
    for kind in KINDS:
        if _lacks(scan, kind, keys):
            scan = _attach_from_same_source(scan, kind, sources, keys)
    for kind in KINDS:
        if not getattr(scan, kind) and (unused := scan.unused_flat_dark.get(kind)):
            note = f"{unused} may hold {kind}, but was not used. If it does, name it with the key"
            scan = scan.with_finding("warn", f"{note} {kind}.")
    return scan


def attach_among_images(
    scan: Scan, first: Path, others: list[Path], raw: RawLayout | None, keys: Keys
) -> Scan:
    """Add the flats and darks of a series of images: ``others`` in its folder, or in subfolders."""
    flats, darks = defaultdict[float, list[Path]](list), []
    for file, name in names.name_other_images(scan.path, first, others).items():
        if (kind := names.kind_in_name(name)) == "flats":
            flats[names.flat_position(name, len(scan.frames))].append(file)
        elif kind:
            darks.append(file)
    if others and not (flats or keys.flats or find_beside(scan.path, "flats").own):
        note = f"No flats were found. If {others[0].name} is one, put the word flat in its name."
        scan = scan.with_finding("info", note)
    hdf5_kinds = {f.name: names.kind_in_name(folded_stem(f)) for f in files_in(scan.path, HDF5)}
    return replace(
        scan,
        flats={view: frames_in_files(flats[view], raw) for view in sorted(flats)},
        darks=frames_in_files(darks, raw) if darks else None,
        unused_flat_dark={kind: name for name, kind in hdf5_kinds.items() if kind},
    )


def _lacks(scan: Scan, kind: Kind, keys: Keys) -> bool:
    has_level = kind == "darks" and (keys.dark_level is not None or "dark_level" in scan.metadata)
    return not (getattr(scan, kind) or has_level)


def _load_beside(scan: Scan, kind: Kind, keys: Keys) -> tuple[Scan, dict[Path, Frames]]:
    """Load the plausible flats or darks beside the scan, and record in it what was passed over."""
    views = scan.frames.take(np.setdiff1d(np.arange(len(scan.frames)), scan.absent_views))
    if not views:
        return scan, {}
    own, unclaimed = find_beside(scan.path, kind)
    found, unused = {}, []
    for path in own or unclaimed:
        try:
            frames = _load_frames(path, scan, kind, keys) if _holds_no_scan(path) else None
            is_usable = (
                frames and len(frames) < len(scan.frames) and is_plausible(frames, views, kind)
            )
        except InputError as error:
            if own:
                unused.append(f"{path.name} ({str(error).split(': ', 1)[-1].split('. ')[0]})")
            continue
        if frames and is_usable and own:
            found[path] = frames
        elif is_usable:
            unused.append(path.name)
        elif own:
            scan = scan.with_finding("info", f"{path.name} does not look like this scan's {kind}.")
    scan = replace(scan, sought={**scan.sought, kind: tuple(own)})
    if not found:
        doubts: dict[str, str] = {kind: unused[0]} if unused else {}
        return replace(scan, unused_flat_dark={**doubts, **scan.unused_flat_dark}), {}
    listed = ", ".join(path.name for path in list(found)[:3]) + " and more" * (len(found) > 3)
    note = f"The {kind} were read from {listed}, beside the scan."
    if kind == "flats" and views_lack_pattern(views, Frames.joined(list(found.values()))):
        found = {}
        note = (
            f"The flats in {listed} were not used: the views lack their pattern, so they are "
            "corrected already or from another detector. The key flats would insist on them."
        )
    return scan.with_finding("info", note), found


def _attach_from_same_source(scan: Scan, kind: Kind, sources: list[Path], keys: Keys) -> Scan:
    """Take darks from the file or folder that the flats came from, or the other way round."""
    for path in sources:
        with suppress(InputError):  # they do not fit the scan
            if path != scan.path and _marks_frames_as(path, kind):
                scan = _attach(scan, kind, {path: _load_frames(path, scan, kind, keys)})
                return scan.with_finding("info", f"The {kind} were read from {path.name} too.")
    return scan


def _marks_frames_as(path: Path, kind: Kind) -> bool:
    """Whether something in an HDF5 file or a folder is labelled as that kind."""
    if is_hdf5_file(path):
        from ctfix.io.readers.hdf5.flat_dark import marks_frames_as

        return marks_frames_as(path, kind)
    return path.is_dir() and kind in map(names.kind_in_name, map(folded_stem, images_in(path)))


def _holds_no_scan(path: Path) -> bool:
    """Whether a file named like a flat or dark is one, and not a scan of, say, a flat bar."""
    if is_hdf5_file(path):
        from ctfix.io.readers.hdf5.flat_dark import holds_only_flat_dark

        return holds_only_flat_dark(path)
    return 0 < len(images_in(path)) <= names.MAX_FLAT_DARK_FRAMES


def _attach(scan: Scan, kind: Kind, found: dict[Path, Frames]) -> Scan:
    scan = replace(scan, companions=(*scan.companions, *filter(Path.exists, found)))
    if kind == "darks":
        return replace(scan, darks=Frames.joined(list(found.values())))
    by_view: dict[float, list[Frames]] = {}
    for path, frames in found.items():
        view = names.flat_position(folded_stem(path), len(scan.frames))
        by_view.setdefault(view, []).append(frames)
    flats = {view: Frames.joined(some) for view, some in by_view.items()}
    return replace(scan, flats=flats, flat_exposure=_flat_exposure(scan, next(iter(found))))


def _flat_exposure(scan: Scan, path: Path) -> float:
    """The exposure time of the flats at ``path`` over the views'; 1 unless both are stated."""
    if not (is_hdf5_file(scan.path) and is_hdf5_file(path)):
        # A path that does not exist is a dataset in the scan's own file.
        return scan.flat_exposure if not (scan.flats or path.exists()) else 1.0
    from ctfix.io.readers.hdf5.acquisition import flat_exposure_between

    return flat_exposure_between(path, scan.path)


def _load_from_key(scan: Scan, kind: Kind, keys: Keys) -> Frames:
    """Load the frames that the key ``flats`` or ``darks`` names."""
    path, dataset = split_dataset_path(getattr(keys, kind))
    if path.exists():
        return _load_frames(path, scan, kind, keys, dataset)
    if path.name.replace(".", "", 1).isdigit():
        level = "dark_level" if kind == "darks" else "white_level"
        raise InputError(f"{kind} names a file. For a number, use --set {level}={path.name}")
    if dataset or path.suffix.lower() in FRAME_FILES or not is_hdf5_file(scan.path):
        raise InputError(f"{path}: no such file or folder. Check the key {kind}.")
    from ctfix.io.readers.hdf5.arrays import open_file

    with open_file(scan.path) as file:
        if path.as_posix() not in file:
            raise InputError(
                f"{path}: no such file or folder, and no such array in {scan.path}.\n"
                "The keys flats and darks take a file, a folder, FILE:/dataset or /dataset."
            )
    return _load_frames(scan.path, scan, kind, keys, path.as_posix())


def _load_frames(path: Path, scan: Scan, kind: Kind, keys: Keys, dataset: str = "") -> Frames:
    """Load flats or darks from a file or a folder. They must be the size of the scan's views."""
    size = scan.frames.shape[1:]
    files = _files_of_kind(path, kind) if path.is_dir() else [path]
    if files[0].suffix.lower() in HDF5 or dataset:
        from ctfix.io.readers.hdf5.flat_dark import frames_in_file

        frames = Frames.joined([frames_in_file(file, dataset, kind, size) for file in files])
    elif files[0].suffix.lower() in FRAME_FILES:
        frames = frames_in_files(files, raw_layout(files[0], keys))
    else:
        raise InputError(f"{path}: {kind} must be HDF5, TIFF, PNG, BMP or raw frames.")
    if size[0] == 1 and frames.shape[1] > 1 and frames.shape[2] == size[1] and len(frames) == 1:
        # A sinogram's flats are one image too, with one exposure in each row.
        frames = Frames.of(frames.read(np.arange(1), slice(None)).swapaxes(0, 1))
    if frames.shape[1:] != size:
        raise InputError(
            f"{path}: these {kind} are {frames.shape[2]} x {frames.shape[1]} pixels, but the "
            f"scan's views are {size[1]} x {size[0]}. Name {kind} of that size."
        )
    return frames


def _files_of_kind(folder: Path, kind: Kind) -> list[Path]:
    """The files named like that kind, or else like neither: flats and darks may share a folder."""
    files = images_in(folder) or files_in(folder, HDF5)
    for wanted in (kind, None):
        if chosen := [file for file in files if names.kind_in_name(folded_stem(file)) == wanted]:
            return chosen
    raise InputError(f"{folder}: holds no {kind}. Name their file, or a folder of them alone.")
