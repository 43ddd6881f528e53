"""Any input as a volume, for the commands that need nothing else from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctfix.compute.spans import spread
from ctfix.data import Volume
from ctfix.io.readers import open_input
from ctfix.pipeline import steps
from ctfix.pipeline.job import Options
from ctfix.pipeline.results import read_report
from ctfix.pipeline.watch import watch_inputs
from ctfix.prepare import planned_projector, prepare
from ctfix.scan import Frames, Scan, Stack
from ctfix.settings.profile import load_user_settings
from ctfix.settings.resolve import Settings, resolve


@contextmanager
def opened_volume(path: Path) -> Iterator[Volume]:
    """A stack, a result's own slices, or a scan's plain reconstruction, to read in the block."""
    source, settings = _open(path, None)
    with watch_inputs(source):
        yield _as_volume(source, settings)


def read_sample(path: Path, profile: str | None, slices: int, width: int) -> Volume:
    """Up to so many ``slices`` of the same, evenly spread. A scan is binned towards ``width``."""
    source, settings = _open(path, profile)
    with watch_inputs(source):
        volume = _sample(source, settings, slices, width)
        return replace(volume, data=volume.data[:])


def _sample(source: Scan | Stack, settings: Settings, slices: int, width: int) -> Volume:
    if isinstance(source, Stack):
        frames = source.volume.data
        assert isinstance(frames, Frames)
        few = Volume.of(
            frames.take(spread(len(frames), slices)), source.volume.spacing_mm, source.volume.unit
        )
        return _as_volume(replace(source, volume=few, headers=()), settings)
    volume = _as_volume(
        source, settings, max(planned_projector(source, settings).grid.size // width, 1)
    )
    kept = spread(volume.data.shape[0], slices)
    images = np.concatenate([volume.data[at : at + 1] for at in kept])
    return Volume.of(images, volume.spacing_mm, volume.unit)


def _open(path: Path, profile: str | None) -> tuple[Scan | Stack, Settings]:
    if path.is_dir() and read_report(path):
        most_exact_first = (path / name for name in ("tiff", "dicom", "tiff16"))
        path = next(filter(Path.is_dir, most_exact_first), path)
    choices = load_user_settings(profile)
    source = open_input(path, choices, "stack")[0]
    return source, resolve(source, choices)[0]


def _as_volume(source: Scan | Stack, settings: Settings, binning: int = 1) -> Volume:
    backend = steps.workspace(Options(), None, lambda name, done, total: None)
    return steps.as_volume(prepare(source, settings, backend, binning=binning).subject, backend)
