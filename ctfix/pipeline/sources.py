"""The files that an opened input is read from, so that a command can watch them for changes.

Notes, logs and a vendor's own reconstruction may be written beside a scan at any time, so they are
left out.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from ctfix.io.readers.files import files_in
from ctfix.pipeline.snapshot import unchanged
from ctfix.scan import Scan, Stack


def watching(*parts: Scan | Stack) -> AbstractContextManager[None]:
    """Raises after its block if the files of these parts differ from what they are now."""
    known = dict.fromkeys(file for part in parts for file in _known_files(part))
    return unchanged(lambda: [*known, *(file for part in parts for file in _listed_files(part))])


def _known_files(part: Scan | Stack) -> Iterator[Path]:
    yield from filter(Path.is_file, [part.path])
    yield from _image_files(part)
    if isinstance(part, Scan):
        yield from filter(Path.is_file, part.companions)
        for frames in filter(None, (*part.flats.values(), part.darks)):
            yield from frames.files


def _image_files(part: Scan | Stack) -> tuple[Path, ...]:
    return getattr(part.frames if isinstance(part, Scan) else part.volume.data, "files", ())


def _listed_files(part: Scan | Stack) -> list[Path]:
    """The images in a folder that no metadata file counts: a new one means that more were due."""
    if not (part.path.is_dir() and (images := _image_files(part))):
        return []
    suffix = images[0].suffix.lower()
    if suffix[1:].isalpha():
        return files_in(images[0].parent, (suffix,))
    # DICOM files are often named by a number or a UID.
    return [file for file in files_in(images[0].parent) if not file.suffix[1:].isalpha()]
