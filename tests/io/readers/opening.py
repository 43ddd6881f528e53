"""Opening an input as the commands do."""

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.io.readers import open_input
from ctfix.prepare import prepare
from ctfix.settings.profile import load_user_settings
from ctfix.settings.resolve import resolve

PARALLEL = ("beam=parallel", "arc_deg=180")


def resolved(path, *assignments, profile=None, **how):
    """The first part, its settings, and the findings about those."""
    choices = load_user_settings(profile, assignments)
    part = open_input(path, choices, **how)[0]
    return part, *resolve(part, choices)


def opened(path, *assignments, **how):
    return resolved(path, *assignments, **how)[:2]


def loaded(path, *assignments, options=None, **how):
    part, settings, findings = resolved(path, *assignments, **how)
    return prepare(part, settings, Backend(), findings=findings, **(options or {}))


def ramp(shape, dtype=np.uint16):
    """An array in which every element tells its place."""
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def assert_reads_as(frames, expected):
    """For any views, in any order, and any band of rows."""
    rng, (count, height, _) = np.random.default_rng(0), expected.shape
    np.testing.assert_array_equal(frames[:], expected)
    np.testing.assert_array_equal(list(frames.images()), expected)
    for _ in range(12):
        views = rng.integers(0, count, rng.integers(1, 6))
        rows = slice(*sorted(rng.choice(height + 1, 2, replace=False).tolist()))
        block = frames.read(views, rows)
        np.testing.assert_array_equal(block, expected[views, rows])
        assert block.dtype.isnative and block.flags.writeable
