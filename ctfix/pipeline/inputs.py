"""Opens a command's input, and watches its files for changes while they are read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from ctfix.data import Finding
from ctfix.io.readers import open_input
from ctfix.io.readers.files import files_in
from ctfix.pipeline.job import InputKind, Options
from ctfix.pipeline.snapshot import watch_files
from ctfix.prepare.value_kind import resolve_fully
from ctfix.scan import Scan, Stack
from ctfix.settings.profile import load_user_settings
from ctfix.settings.resolve import Settings


@dataclass(frozen=True)
class Section:
    """A scan or stack; or one piece of a stacked scan, which covers a tall sample in several."""

    input: Scan | Stack
    settings: Settings
    findings: list[Finding]  # about the settings


def open_sections(
    path: Path, options: Options, bare_tiffs: InputKind | None = "projections", batch: bool = False
) -> Iterator[Section]:
    """Read an input's metadata and resolve its settings. ``bare_tiffs`` is as in `Job`."""
    user = load_user_settings(options.profile, options.settings, is_batch=batch)
    kind = options.input_kind
    for found in open_input(path, user, kind or bare_tiffs, insist=bool(kind)):
        yield Section(found, *resolve_fully(found, user))


def watch_inputs(*sections: Section) -> AbstractContextManager[None]:
    """Raise after the block if a file that the sections are read from has changed since now.

    Notes, logs and a vendor's own reconstruction may appear beside a scan, and do not count.
    """
    inputs = [section.input for section in sections]
    known = dict.fromkeys(file for one in inputs for file in _known_files(one))
    return watch_files(lambda: [*known, *(file for one in inputs for file in _list_images(one))])


def _known_files(found: Scan | Stack) -> Iterator[Path]:
    yield from filter(Path.is_file, [found.path])
    yield from _image_files(found)
    if isinstance(found, Scan):
        yield from filter(Path.is_file, found.companions)
        for frames in filter(None, (*found.flats.values(), found.darks)):
            yield from frames.files


def _image_files(found: Scan | Stack) -> tuple[Path, ...]:
    return getattr(found.frames if isinstance(found, Scan) else found.volume.data, "files", ())


def _list_images(found: Scan | Stack) -> list[Path]:
    """List a folder's images afresh: a new one means that the scan was still being written."""
    if not (found.path.is_dir() and (images := _image_files(found))):
        return []
    suffix = images[0].suffix.lower()
    if suffix[1:].isalpha():
        return files_in(images[0].parent, (suffix,))
    # DICOM files are often named by a number or a UID.
    return [file for file in files_in(images[0].parent) if not file.suffix[1:].isalpha()]
