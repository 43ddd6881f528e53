import platform
from dataclasses import replace

import numpy as np
import psutil
import pytest

from ctfix.compute.arrays import writing
from ctfix.compute.backend import Backend
from ctfix.compute.scratch import ScratchArray
from ctfix.compute.spans import split
from ctfix.compute.threads import in_threads
from ctfix.errors import InputError

MB = 1 << 20


def with_free(megabytes, **settings):
    """A workspace that keeps exactly half of its memory for blocks."""
    used = Backend().memory_use.used_bytes()
    return Backend(memory_bytes=2 * (used + megabytes * MB), **settings)


def test_a_scratch_array_behaves_as_an_array(tmp_path):
    rng, shape = np.random.default_rng(0), (7, 9, 5)
    scratch, expected = ScratchArray(shape, tmp_path), np.zeros(shape, np.float32)
    for _ in range(300):
        planes, rows = (slice(*rng.integers(-10, 11, 2).tolist()) for _ in range(2))
        index = [planes, (planes, rows), (slice(None, None, 3), rows)][rng.integers(3)]
        if rng.random() < 0.5:
            scratch[index] = expected[index] = rng.random(expected[index].shape)[..., ::-1]
        assert np.array_equal(scratch[index], expected[index])
    assert not list(tmp_path.iterdir())


def test_threads_may_write_a_scratch_array_together(tmp_path):
    values = np.random.default_rng(1).random((40, 64, 50), np.float32)
    scratch = ScratchArray(values.shape, tmp_path)

    def fill(rows):
        with writing(scratch, np.s_[:, rows]) as out:
            out[:] = values[:, rows]

    in_threads(fill, split(64, 3))
    assert np.array_equal(scratch[:], values)


def test_scratch_space_is_checked_before_any_work(tmp_path):
    with pytest.raises(InputError, match="GB of scratch space"):
        Backend(scratch=tmp_path).allocate((10**6, 10**6, 1000))


def test_arrays_count_from_allocation_until_their_last_view_goes(tmp_path):
    backend, shape = with_free(150, scratch=tmp_path), (25, 1024, 1024)
    view = backend.allocate(shape)[:1]
    assert isinstance(view, np.ndarray)
    assert isinstance(backend.allocate(shape), ScratchArray)
    del view
    assert isinstance(backend.allocate(shape), np.ndarray)


def test_spans_cover_everything_fit_and_report():
    reports = []
    backend = with_free(100, progress=lambda *report: reports.append(report))
    spans = list(backend.spans("pass", 1000, 10 * MB))
    assert [i for span in spans for i in range(1000)[span]] == list(range(1000))
    assert MB <= (spans[0].stop - spans[0].start) * 10 * MB <= backend.free_bytes
    assert reports == [("pass", span.start, 1000) for span in spans] + [("pass", 1000, 1000)]


def test_no_array_takes_what_is_reserved(tmp_path):
    backend = Backend(memory_bytes=1 << 40, scratch=tmp_path)
    assert isinstance(backend.allocate((2, 3, 4)), np.ndarray)
    assert isinstance(replace(backend, reserved_bytes=1 << 40).allocate((2, 3, 4)), ScratchArray)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other libraries do it themselves")
def test_freed_memory_is_given_back_when_it_is_short():
    arrays = [np.ones(100_000, np.uint8) for _ in range(2000)]
    del arrays[:-1]  # the last one keeps the heap from shrinking
    before = psutil.Process().memory_info().rss
    list(Backend(memory_bytes=1).steps("", 1, 1))
    assert psutil.Process().memory_info().rss < before - 100e6
