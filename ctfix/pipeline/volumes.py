"""Opens any input as a volume, for evaluation and training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.compute.spans import spread
from ctfix.data import Volume
from ctfix.pipeline import steps
from ctfix.pipeline.inputs import Section, open_sections, watch_inputs
from ctfix.pipeline.job import Options
from ctfix.pipeline.results import read_report
from ctfix.prepare import planned_projector, prepare
from ctfix.scan import Frames, Scan


@contextmanager
def opened_volume(path: Path) -> Iterator[Volume]:
    """Yield a stack, a result's own slices, or a scan's uncorrected reconstruction."""
    with watch_inputs(section := _open(path, None)):
        yield _as_volume(section)


def read_sample(path: Path, profile: str | None, slices: int, width: int) -> Volume:
    """Read at most ``slices`` evenly spread slices. A scan is binned to about ``width``."""
    with watch_inputs(section := _open(path, profile)):
        if isinstance(found := section.input, Scan):
            size = planned_projector(found, section.settings).grid.size
            volume = _as_volume(section, max(size // width, 1))
            images = [volume.data[at : at + 1] for at in spread(volume.grid.slices, slices)]
            return Volume.of(np.concatenate(images), volume.spacing_mm, volume.unit)
        frames = found.volume.data
        assert isinstance(frames, Frames)
        few = frames.take(spread(len(frames), slices))
        volume = Volume.of(few, found.volume.spacing_mm, found.volume.unit)
        volume = _as_volume(replace(section, input=replace(found, volume=volume, headers=())))
        return replace(volume, data=volume.data[:])


def _open(path: Path, profile: str | None) -> Section:
    if path.is_dir() and read_report(path):
        most_exact_first = (path / name for name in ("tiff", "dicom", "tiff16"))
        path = next(filter(Path.is_dir, most_exact_first), path)
    return next(open_sections(path, Options(profile=profile), "stack"))


def _as_volume(section: Section, binning: int = 1) -> Volume:
    backend = steps.create_backend(Options(), None, lambda name, done, total: None)
    prepared = prepare(section.input, section.settings, backend, binning=binning)
    return steps.as_volume(prepared.subject, backend)
