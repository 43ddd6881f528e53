"""From a path to a `Scan` or a `Stack`. Opening reads metadata and at most an image or two."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ctfix.errors import InputError
from ctfix.io.readers import vendors
from ctfix.io.readers.angle_lists import attach_angles
from ctfix.io.readers.dicom_files import find_dicom_files, is_dicom
from ctfix.io.readers.files import HDF5, IMAGES, TIFF, files_in, fold_case, folders_in, reading
from ctfix.io.readers.flat_dark import names
from ctfix.io.readers.flat_dark.attach import attach_flats_and_darks
from ctfix.io.readers.images.reader import ImageKind, read_images
from ctfix.io.readers.sidecar import drop_overruled_keys, own_profile
from ctfix.io.readers.turning import turn_scan
from ctfix.scan import Scan, Stack
from ctfix.settings.profile import UserSettings

_SERIES_FILES = (*TIFF, ".raw", ".dcm", ".ima", "dicomdir")
_SINGLE_FILE_SCANS = (*HDF5, ".txrm")


def open_input(
    path: Path, user: UserSettings, kind: ImageKind | None = "projections", insist: bool = False
) -> tuple[Scan | Stack, ...]:
    """Open the scan or stack at ``path``, or each section of a stacked scan.

    ``kind`` is what images without metadata hold; None refuses them. They are also refused if they
    look like the other kind, unless ``insist`` is set.
    """
    found = read_input(path, user, kind, insist)
    return tuple(complete_scan(one, user) if isinstance(one, Scan) else one for one in found)


def complete_scan(scan: Scan, user: UserSettings) -> Scan:
    """Apply ``angles_file``, ``flats``, ``darks`` and ``turn_frames_deg``, in that order."""
    user = replace(user, own=scan.own_profile)
    scan = attach_flats_and_darks(attach_angles(scan, user), user)
    return turn_scan(scan, user.keys.turn_frames_deg)


def read_input(
    path: Path, user: UserSettings, kind: ImageKind | None, insist: bool
) -> tuple[Scan | Stack, ...]:
    """As `open_input`, but without `complete_scan`."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    with reading(path):
        if not path.is_dir() and path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty. Copy it again.")
        own, findings = own_profile(path)
        if own and user.profile and user.is_profile_first:
            own, findings = drop_overruled_keys(own, user.profile)
        if not (found := vendors.read(path)):
            path = names.find_views_folder(path) or names.find_views_below(path) or path
            found = [_read_standard_format(path, replace(user, own=own), kind, insist)]
    return tuple(replace(one, own_profile=own, findings=findings + one.findings) for one in found)


def _read_standard_format(
    path: Path, user: UserSettings, kind: ImageKind | None, insist: bool
) -> Scan | Stack:
    """Read HDF5, DICOM or plain images. Each format's library is imported only when needed."""
    files = files_in(path) if path.is_dir() else [path]
    suffixes = {file.suffix.lower() for file in files}
    hdf5_files = [file for file in files if file.suffix.lower() in HDF5]
    has_images = bool(suffixes & set(IMAGES))
    # The HDF5 files in a folder of images may be only its flats and darks.
    if hdf5_files and not (has_images and all(map(is_flat_dark_file, hdf5_files))):
        from ctfix.io.readers import hdf5

        return hdf5.read(_master_file(path) if path.is_dir() else path, user)
    may_be_dicom = ".dcm" in suffixes or not suffixes & set(TIFF)
    if may_be_dicom and (found := find_dicom_files(path, files)):
        from ctfix.io.readers import dicom

        return dicom.read(path, found, user.keys.series)
    if has_images:
        return read_images(path, user.keys, kind, insist)
    if (path / "report.json").exists():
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


def _master_file(folder: Path) -> Path:
    """The one HDF5 file in a folder that is neither flats, darks nor linked to by another."""
    files = files_in(folder, HDF5)
    masters = {file for file in files if not is_flat_dark_file(file)}
    masters.difference_update(*map(linked_files, files))
    if len(masters) != 1:
        raise InputError(f"{folder}: holds {len(files)} HDF5 files. Name one, or use ctfix batch.")
    return masters.pop()


def scan_entries(folder: Path, file_names: Iterable[str]) -> list[Path]:
    """The inputs that a folder with these files holds: itself, some of its files, or none."""
    visible = sorted(name for name in file_names if not name.startswith("."))
    if vendors.claims(folder, visible):
        return [folder]
    if files := [folder / name for name in visible if fold_case(name).endswith(_SINGLE_FILE_SCANS)]:
        return files
    if any(fold_case(name).endswith(_SERIES_FILES) for name in visible):
        return [folder]
    if names.find_views_folder(folder) and names.holds_one_scan(folder):
        return [folder]
    # DICOM files are often named by a number or a UID, with no suffix.
    unnamed = [name for name in visible if not Path(name).suffix[1:].isalpha()]
    with suppress(OSError):
        return [folder] if any(is_dicom(folder / name) for name in unnamed[:8]) else []
    return []


def is_flat_dark_file(path: Path, is_named: bool = False) -> bool:
    """Whether an HDF5 file holds flats or darks and no scan; False if it cannot be read."""
    from ctfix.io.readers.hdf5.flat_dark import holds_only_flat_dark

    with suppress(InputError):
        return holds_only_flat_dark(path, is_named)
    return False


def linked_files(path: Path) -> set[Path]:
    """The files that hold an HDF5 master file's data; none if it cannot be read."""
    from ctfix.io.readers import hdf5

    with suppress(InputError):
        return hdf5.linked_files(path)
    return set()
