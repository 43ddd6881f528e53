"""Finding the files of a DICOM input. This is apart from `dicom`, whose pydicom is slow to load."""

import re
from pathlib import Path

from ctfix.errors import InputError
from ctfix.io.readers.files import PICTURES, RAW, files_in, find_child, fold_case

# A file without a preamble starts with a group's length, the character set or the image type.
_FIRST_TAG = re.compile(rb"[\x02\x08]\0\0\0(UL|\x04\0\0\0)|\x08\0[\x05\x08]\0")


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, by its suffix or its first bytes."""
    suffix = path.suffix.lower()
    if suffix in (".dcm", *PICTURES, *RAW):
        return suffix == ".dcm"
    if not path.is_file():  # opening a pipe would wait for ever
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(_FIRST_TAG.match(start))


def find_dicom_files(path: Path, files: list[Path]) -> list[Path]:
    """The DICOM files among ``files``, whatever their names; with a DICOMDIR, subfolders' too."""
    if path.is_dir() and find_child(path, "DICOMDIR"):
        files = _files_below(path)
    elif not path.is_dir() and _disc_name(path.name) == "dicomdir":
        files = _listed_files(path)
    return list(filter(is_dicom, files))


def _files_below(top: Path) -> list[Path]:
    return [file for folder in (top, *sorted(top.rglob("*/"))) for file in files_in(folder)]


def _disc_name(name: str) -> str:
    """A name on a CD without its letter case and ISO 9660's dot and version, which systems vary."""
    return fold_case(name).removesuffix(";1").removesuffix(".")


def _listed_files(index: Path) -> list[Path]:
    """The files that a DICOMDIR refers to. Each must be there, or a series would be cut short."""
    from pydicom import dcmread

    present = {
        tuple(map(_disc_name, file.relative_to(index.parent).parts)): file
        for file in _files_below(index.parent)
    }
    files = []
    for record in dcmread(index).DirectoryRecordSequence:
        if record.get("DirectoryRecordType") != "IMAGE" or record.get("RecordInUseFlag") == 0:
            continue
        name = record.ReferencedFileID
        parts = name.split("/") if isinstance(name, str) else list(name)
        if not (file := present.get(tuple(map(_disc_name, parts)))):
            raise InputError(
                f"{index}: lists {'/'.join(parts)}, which is not there. Copy the whole disc "
                "again, or give the folder to read the slices that are there."
            )
        files.append(file)
    if not files:
        raise InputError(f"{index}: lists no images. Give the folder that holds the slices.")
    return files
