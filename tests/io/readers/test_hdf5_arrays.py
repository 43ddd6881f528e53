"""However an array is stored, it reads as NumPy slices it, and gaps never read as zeros."""

import resource
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from ctfix.errors import InputError
from tests.io.readers.opening import PARALLEL, assert_reads_as, opened, ramp

DATA = ramp((12, 7, 10))
GZIP = {"compression": "gzip"}


def store(path, data=DATA, name="exchange/data", **how):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=data, **how)
    return path


def virtual(path, sources, name="exchange/data"):
    """Each source is where it goes, its file and array, that array's shape, and what is taken."""
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    for target, file, array, shape, taken in sources:
        layout[target] = h5py.VirtualSource(file, array, shape)[taken]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout)
    return path


def scan_in(path):
    return opened(path, *PARALLEL)[0]


@pytest.mark.parametrize("chunks", [(1, 7, 10), (12, 1, 10), (5, 3, 4)])
@pytest.mark.parametrize(
    "how",
    [
        {},
        GZIP,
        GZIP | {"shuffle": True, "dtype": ">f4"},
        GZIP | {"shuffle": True, "fletcher32": True},
        hdf5plugin.Bitshuffle(),
    ],
)
def test_chunks_and_filters(tmp_path, monkeypatch, chunks, how):
    monkeypatch.setattr("ctfix.io.readers.hdf5.chunks.THREADED_BYTES", 600)
    assert_reads_as(scan_in(path := store(tmp_path / "a.h5", chunks=chunks, **how)).frames, DATA)
    with h5py.File(path, "a") as file:
        file["exchange/data"].attrs["axes"] = "y:theta:x"
    assert_reads_as(scan_in(path).frames, DATA.swapaxes(0, 1))


def test_a_chunk_that_skipped_its_filter(tmp_path):
    with h5py.File(path := store(tmp_path / "a.h5", chunks=(1, 7, 10), **GZIP), "a") as file:
        file["exchange/data"].id.write_direct_chunk((3, 0, 0), DATA[3].tobytes(), filter_mask=1)
    assert_reads_as(scan_in(path).frames, DATA)


def test_any_compression_of_whole_frames_is_slow(tmp_path):
    for name, how in {"plain": {}, "lzf": {"compression": "lzf"}, "lz4": hdf5plugin.LZ4()}.items():
        path = store(tmp_path / f"{name}.h5", chunks=(1, 7, 10), **how)
        assert scan_in(path).frames.reads_whole_frames == bool(how)


def test_a_missing_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", DATA.shape, "u2", compression=511, allow_unknown_filter=True)
    with pytest.raises(InputError, match="filter 511"):
        scan_in(tmp_path / "a.h5")


def test_frames_that_were_never_written_are_missing(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, count in {"data": 10, "data_white": 4, "data_dark": 0}.items():
            array = file.create_dataset(f"exchange/{name}", DATA.shape, "u2", chunks=(2, 4, 10))
            array[:count] = DATA[:count]
        file["exchange/data"][10:, :4] = 1
    scan = scan_in(tmp_path / "a.h5")
    assert (scan.absent_views, len(scan.flats[0]), scan.darks) == ((10, 11), 4, None)
    assert "number 10 to 11" in scan.missing[0]


def test_virtual_frames_come_from_wherever_they_lie(tmp_path, monkeypatch):
    (tmp_path / "raw").mkdir()
    store(tmp_path / "raw/odd.h5", DATA[1:6:2], "d", chunks=(1, 7, 10), **GZIP)
    store(tmp_path / "moved.h5", DATA[6], "d")
    store(path := tmp_path / "a.h5", DATA, "all")
    virtual(path, [(np.s_[:], ".", "all", DATA.shape, np.s_[:])], "nested")
    sources = [
        (np.s_[0:6:2], ".", "all", DATA.shape, np.s_[0:6:2]),
        (np.s_[1:6:2], "raw/odd.h5", "d", (3, 7, 10), np.s_[:]),
        (np.s_[6], str(tmp_path / "gone/moved.h5"), "d", (7, 10), np.s_[:]),
        (np.s_[7:9], ".", "nested", DATA.shape, np.s_[7:9]),
        (np.s_[9:, :, :4], ".", "all", DATA.shape, np.s_[9:, :, :4]),
        (np.s_[9:, :, 4:], ".", "all", DATA.shape, np.s_[9:, :, 4:]),
    ]
    monkeypatch.chdir(tmp_path)
    scan = scan_in(virtual(Path("a.h5"), sources))
    monkeypatch.chdir(tmp_path / "raw")
    assert_reads_as(scan.frames, DATA)
    assert scan.frames.reads_whole_frames and not scan.missing


def test_virtual_modules_that_grow_with_their_sources(tmp_path):
    store(tmp_path / "b.h5", name="d", maxshape=(growing := (None, 7, 10)))
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype, growing)
    source = h5py.VirtualSource("b.h5", "d", DATA.shape, maxshape=growing)
    for module in np.s_[: h5py.h5s.UNLIMITED, :3], np.s_[: h5py.h5s.UNLIMITED, 3:]:
        layout[module] = source[module]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("exchange/data", layout)
    scan = scan_in(tmp_path / "a.h5")
    assert_reads_as(scan.frames, DATA)
    assert not scan.missing


def test_virtual_frames_that_no_source_holds_are_missing(tmp_path):
    store(tmp_path / "short.h5", DATA[:8], "d")
    path = virtual(tmp_path / "a.h5", [(np.s_[1:], "short.h5", "d", (11, 7, 10), np.s_[:])])
    assert scan_in(path).absent_views == (0, 9, 10, 11)


@pytest.mark.parametrize(
    ("file", "name", "message"),
    [
        ("gone.h5", "d", r"gone\.h5, which is missing"),
        ("raw/b.h5", "d", r"raw/b\.h5, which is missing"),
        ("b.h5", "other", "no array other"),
        (".", "exchange/data", "refers to itself"),
    ],
)
def test_a_source_that_hdf5_would_read_as_zeros_is_named(tmp_path, file, name, message):
    store(tmp_path / "b.h5", name="d")
    with pytest.raises(InputError, match=message):
        scan_in(virtual(tmp_path / "a.h5", [(np.s_[:], file, name, DATA.shape, np.s_[:])]))


def test_more_source_files_than_may_be_open_at_once(tmp_path):
    sources = [
        (view, store(tmp_path / f"{view}.h5", image, "d").name, "d", image.shape, np.s_[:])
        for view, image in enumerate(DATA)
    ]
    with (path := virtual(tmp_path / "a.h5", sources)).open() as file:
        first_free, limits = file.fileno(), resource.getrlimit(resource.RLIMIT_NOFILE)
    scan = scan_in(path)
    resource.setrlimit(resource.RLIMIT_NOFILE, (first_free + 4, limits[1]))
    try:
        values = scan.frames[:]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(values, DATA)


def test_a_file_that_a_notebook_has_open(tmp_path):
    with h5py.File(path := store(tmp_path / "a.h5")) as file:
        assert_reads_as(scan_in(path).frames, DATA)
        assert file["exchange/data"][1, 0, 0] == 70


def test_frames_behind_a_soft_link_to_an_external_one(tmp_path):
    store(tmp_path / "b.h5", name="entry/raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["detector"] = h5py.ExternalLink("b.h5", "entry")
        file["exchange/data"] = h5py.SoftLink("/detector/raw")
    assert_reads_as(scan_in(tmp_path / "a.h5").frames, DATA)
