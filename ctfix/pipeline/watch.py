"""The files that an opened input is read from, so that a command can watch them for changes.

Notes, logs and a vendor's own reconstruction may be written beside a scan at any time, so they are
left out.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from ctfix.io.readers.files import files_in
from ctfix.pipeline.snapshot import watch_files
from ctfix.scan import Scan, Stack


def watch_inputs(*inputs: Scan | Stack) -> AbstractContextManager[None]:
    """Raises after its block if the files of these inputs differ from what they are now."""
    known = dict.fromkeys(file for opened in inputs for file in _known_files(opened))
    return watch_files(
        lambda: [*known, *(file for opened in inputs for file in _listed_files(opened))]
    )


def _known_files(opened: Scan | Stack) -> Iterator[Path]:
    yield from filter(Path.is_file, [opened.path])
    yield from _image_files(opened)
    if isinstance(opened, Scan):
        yield from filter(Path.is_file, opened.companions)
        for frames in filter(None, (*opened.flats.values(), opened.darks)):
            yield from frames.files


def _image_files(opened: Scan | Stack) -> tuple[Path, ...]:
    return getattr(opened.frames if isinstance(opened, Scan) else opened.volume.data, "files", ())


def _listed_files(opened: Scan | Stack) -> list[Path]:
    """The images in a folder that no metadata file counts: a new one means that more were due."""
    if not (opened.path.is_dir() and (images := _image_files(opened))):
        return []
    suffix = images[0].suffix.lower()
    if suffix[1:].isalpha():
        return files_in(images[0].parent, (suffix,))
    # DICOM files are often named by a number or a UID.
    return [file for file in files_in(images[0].parent) if not file.suffix[1:].isalpha()]
