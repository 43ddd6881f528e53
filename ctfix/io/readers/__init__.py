"""From a path to a `Scan` or a `Stack`. Opening reads metadata and at most an image or two."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ctfix.errors import InputError
from ctfix.io.readers import vendors
from ctfix.io.readers.dicom_files import dicom_files
from ctfix.io.readers.files import (
    HDF5,
    PICTURES,
    RAW,
    TIFF,
    child,
    files_in,
    fold_case,
    folders_in,
    is_dicom,
    reading,
)
from ctfix.io.readers.flat_dark.attach import complete_scan
from ctfix.io.readers.flat_dark.names import holds_nothing_else, views_below, views_folder
from ctfix.io.readers.sidecar import own_profile, yielding
from ctfix.scan import Scan, Stack
from ctfix.settings.profile import UserSettings

_FILES_THAT_ARE_SCANS = (*HDF5, ".txrm")


def open_input(
    path: Path,
    choices: UserSettings,
    tiffs: Literal["projections", "stack"] | None = "projections",
    insist: bool = False,
) -> tuple[Scan | Stack, ...]:
    """What lies at ``path``: one scan or stack, or the parts of a stacked scan.

    Parameters
    ----------
    tiffs
        What images without metadata hold; None refuses them.
    insist
        Keep to ``tiffs`` even where the images look like the other kind.
    """
    parts = read_input(path, choices, tiffs, insist)
    return tuple(complete_scan(part, choices) if isinstance(part, Scan) else part for part in parts)


def read_input(
    path: Path, choices: UserSettings, tiffs: Literal["projections", "stack"] | None, insist: bool
) -> tuple[Scan | Stack, ...]:
    """As `open_input`, but scans are as stored, and have yet to be `complete_scan`."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    with reading(path):
        if not path.is_dir() and path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty. Copy it again.")
        own, findings = own_profile(path)
        if own and choices.profile and choices.is_profile_first:
            own, findings = yielding(own, choices.profile)
        choices = replace(choices, own=own)
        parts = vendors.read(path) or (
            _open_standard(views_folder(path) or views_below(path) or path, choices, tiffs, insist),
        )
    return tuple(
        replace(one, own_profile=own, findings=(*findings, *one.findings)) for one in parts
    )


def _open_standard(
    path: Path, choices: UserSettings, tiffs: Literal["projections", "stack"] | None, insist: bool
) -> Scan | Stack:
    # Each branch imports its own format's library, and no other.
    files = files_in(path) if path.is_dir() else [path]
    suffixes = {file.suffix.lower() for file in files}
    if suffixes & set(HDF5) and not _are_references_of_images(files):
        from ctfix.io.readers import hdf5

        return hdf5.read(_master_file(path) if path.is_dir() else path, choices)
    if (".dcm" in suffixes or not suffixes & set(TIFF)) and (found := dicom_files(path, files)):
        from ctfix.io.readers import dicom

        return dicom.read(path, found, choices.keys.series)
    if suffixes & {*PICTURES, *RAW}:
        from ctfix.io.readers.images import reader

        return reader.read(path, choices, tiffs, insist)
    if path.is_dir() and child(path, "report.json"):
        raise InputError(f"{path}: is a result. Give its tiff or dicom folder as the input.")
    if inside := folders_in(path):
        raise InputError(
            f"{path}: holds no scan itself. Name a folder in it, such as {inside[0].name}, "
            "or use ctfix batch."
        )
    raise InputError(
        f"{path}: no scan found. ctfix reads HDF5, NeXus, TIFF, DICOM, raw frames, and folders "
        f"from {', '.join(vendors.NAMES)}."
    )


def _are_references_of_images(files: list[Path]) -> bool:
    """Whether the HDF5 files in a folder of images are only its flats and darks."""
    hdf5 = [file for file in files if file.suffix.lower() in HDF5]
    has_images = any(file.suffix.lower() in (*PICTURES, *RAW) for file in files)
    return has_images and all(map(is_flat_dark_file, hdf5))


def _master_file(folder: Path) -> Path:
    files = files_in(folder, HDF5)
    masters = {file for file in files if not is_flat_dark_file(file)}
    masters.difference_update(*map(linked_files, files))
    if len(masters) != 1:
        raise InputError(f"{folder}: holds {len(files)} HDF5 files. Name one, or use ctfix batch.")
    return masters.pop()


def scan_entries(folder: Path, names: Iterable[str]) -> list[Path]:
    """The inputs that a folder with these files holds: itself, some of its files, or none."""
    visible = sorted(name for name in names if not name.startswith("."))
    if vendors.claims(folder, visible):
        return [folder]
    if files := [folder / n for n in visible if fold_case(n).endswith(_FILES_THAT_ARE_SCANS)]:
        return files
    if any(
        fold_case(name).endswith((*TIFF, ".raw", ".dcm", ".ima", "dicomdir")) for name in visible
    ):
        return [folder]
    if views_folder(folder) and holds_nothing_else(folder):
        return [folder]
    # DICOM files are often named by a number or a UID, with no suffix.
    unnamed = [name for name in visible if not Path(name).suffix[1:].isalpha()]
    try:
        return [folder] if any(is_dicom(folder / name) for name in unnamed[:8]) else []
    except OSError:
        return []


def is_flat_dark_file(path: Path, is_named: bool = False) -> bool:
    """Whether an HDF5 file holds flats or darks and no scan; not if it cannot be read."""
    from ctfix.io.readers.hdf5.flat_dark import holds_only_references

    try:
        return holds_only_references(path, is_named)
    except InputError:
        return False


def linked_files(path: Path) -> set[Path]:
    """The files that hold an HDF5 master file's data; none if it cannot be read."""
    from ctfix.io.readers import hdf5

    try:
        return hdf5.linked_files(path)
    except InputError:
        return set()
