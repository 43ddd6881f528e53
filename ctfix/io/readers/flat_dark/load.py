"""The flats or darks that a key names: a file, a folder, ``FILE:/dataset`` or ``/dataset``."""

from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import HDF5, PICTURES, RAW, files_in, fold_case
from ctfix.io.readers.flat_dark.names import Kind, kind_in_name
from ctfix.io.readers.images.frames import file_frames, reference_frames
from ctfix.io.readers.images.raw import raw_layout
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys, split_dataset_path

_SUFFIXES = (*HDF5, *PICTURES, *RAW)


def named_frames(scan: Scan, kind: Kind, keys: Keys) -> Frames:
    """The frames that the key ``kind`` names, which must be the size of the scan's."""
    path, dataset = split_dataset_path(getattr(keys, kind))
    is_hdf5 = scan.path.suffix.lower() in HDF5
    if path.name.replace(".", "", 1).isdigit() and not path.exists():
        level = "dark_level" if kind == "darks" else "white_level"
        raise InputError(f"{kind} names a file. For a number, use --set {level}={path.name}")
    if is_hdf5 and not dataset and not path.exists() and path.suffix.lower() not in _SUFFIXES:
        path, dataset = scan.path, _dataset_name(scan.path, path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the key {kind}.")
    return frames_at(path, dataset, kind, scan, keys)


def frames_at(path: Path, dataset: str | None, kind: Kind, scan: Scan, keys: Keys) -> Frames:
    """The scan's flats or darks in a file or a folder."""
    size = scan.frames.shape[1:]
    files = _chosen(path, kind) if path.is_dir() else [path]
    if files[0].suffix.lower() in HDF5 or dataset:
        from ctfix.io.readers.hdf5.flat_dark import frames_in_file

        frames = Frames.joined([frames_in_file(file, dataset, kind, size) for file in files])
    elif files[0].suffix.lower() in _SUFFIXES:
        raw = raw_layout(files[0], keys) if files[0].suffix.lower() in RAW else None
        frames = reference_frames(files, raw) or file_frames(files[0], raw)
    else:
        raise InputError(f"{path}: {kind} must be HDF5, TIFF, PNG, BMP or raw frames.")
    if size[0] == 1 and frames.shape[1] > 1 and frames.shape[2] == size[1] and len(frames) == 1:
        frames = Frames.of(frames.read(np.arange(1), slice(None)).swapaxes(0, 1))  # a sinogram's
    if frames.shape[1:] != size:
        raise InputError(
            f"{path}: these {kind} are {frames.shape[2]} x {frames.shape[1]} pixels, but the "
            f"scan's views are {size[1]} x {size[0]}. Name {kind} of that size."
        )
    return frames


def _dataset_name(scan: Path, path: Path) -> str:
    """``/dataset`` cannot be told from the path of a folder until one of them is found."""
    from ctfix.io.readers.hdf5.flat_dark import has_array

    if not has_array(scan, path.as_posix()):
        raise InputError(
            f"{path}: no such file or folder, and no such array in {scan}.\n"
            "The keys flats and darks take a file, a folder, FILE:/dataset or /dataset."
        )
    return path.as_posix()


def _chosen(folder: Path, kind: Kind) -> list[Path]:
    """The files named like that kind if there are any, since flats and darks may share a folder."""
    files = files_in(folder, PICTURES) or files_in(folder, RAW) or files_in(folder, HDF5)
    kinds = {file: kind_in_name(fold_case(file.stem)) for file in files}
    chosen = [file for file in files if kinds[file] == kind]
    if chosen := chosen or [file for file in files if kinds[file] is None]:
        return chosen
    raise InputError(f"{folder}: holds no {kind}. Name their file, or a folder of them alone.")
