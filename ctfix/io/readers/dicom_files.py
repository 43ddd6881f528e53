"""Which files make up a DICOM input: a folder's, or those that a DICOMDIR lists."""

from pathlib import Path

from ctfix.errors import InputError
from ctfix.io.readers.files import child, files_in, fold_case, is_dicom


def dicom_files(path: Path, files: list[Path]) -> list[Path]:
    """The DICOM files among ``files``, whatever their names; with a DICOMDIR, subfolders' too."""
    if path.is_dir() and child(path, "DICOMDIR"):
        files = _files_below(path)
    elif not path.is_dir() and _disc_name(path.name) == "dicomdir":
        files = _listed_files(path)
    return list(filter(is_dicom, files))


def _files_below(top: Path) -> list[Path]:
    return [file for folder in (top, *sorted(top.rglob("*/"))) for file in files_in(folder)]


def _disc_name(name: str) -> str:
    """Systems show a disc's names in either case, and some with ISO 9660's dot and version."""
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
