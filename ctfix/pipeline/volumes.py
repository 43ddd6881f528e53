"""Any input as a volume, for the commands that need nothing else from it."""

from pathlib import Path

from ctfix.data import Volume
from ctfix.pipeline.job import Options
from ctfix.pipeline.publish import read_report
from ctfix.pipeline.steps import as_volume, workspace
from ctfix.prepare import prepare
from ctfix.profile import read_choices
from ctfix.readers import open_input
from ctfix.settings import resolve


def read_volume(path: Path, profile: str | None = None) -> Volume:
    """A stack, a result's own slices, or the plain reconstruction of a scan."""
    if path.is_dir() and read_report(path):
        most_exact_first = (path / name for name in ("tiff", "dicom", "tiff16"))
        path = next(filter(Path.is_dir, most_exact_first), path)
    choices, work = read_choices(profile), workspace(Options(), None, lambda *_: None)
    source = open_input(path, choices, "stack")[0]
    return as_volume(prepare(source, resolve(source, choices), work).subject, work)
