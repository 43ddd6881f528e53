"""Slices are written while later ones are made, and the result is the same however they are."""

import errno
import threading

import h5py
import numpy as np
import pydicom
import pytest

import ctfix
from ctfix.compute.scratch import ScratchArray
from ctfix.io.writers.tiff import TiffSink
from ctfix.operators.cpu import circular as cpu
from tests.pipeline.scans import read_tiffs, reconstruct
from tests.prepare.scenes import Rig

RIG = Rig(rows=50, columns=64, pixel_mm=0.8, angles_deg=np.arange(0, 360, 6.0))
KEYS = RIG.keys | {"axis_column": RIG.axis, "arc_deg": 360, "values": "line_integrals"}
SETTINGS = tuple(f"{key}={value}" for key, value in KEYS.items())


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "SLAB_DEPTH", 16)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["exchange/data"] = RIG.project()
    return tmp_path / "scan.h5"


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize("region", [None, ((3, 40), (10, 51))])
@pytest.mark.parametrize("formats", [("tiff",), ("dicom",), ("tiff", "tiff16", "dicom")], ids=str)
def test_every_route_writes_the_volume(scan, formats, region, memory, tmp_path):
    volume = ctfix.reconstruct(ctfix.open_scan(scan, **KEYS), engine="cpu")
    expected, out = volume[:, 3:40, 10:51] if region else volume, tmp_path / "out"
    options = {"formats": formats, "region": region, "memory": memory}
    output = reconstruct(scan, out, settings=SETTINGS, **options)["output"]
    assert output["range"] == pytest.approx([volume.min(), volume.max()], abs=1e-6)
    for series in output["series"]:
        folder = out / series["folder"]
        if folder.name == "dicom":
            levels = np.array([pydicom.dcmread(p).pixel_array for p in sorted(folder.iterdir())])
        else:
            levels = read_tiffs(folder)
        found = levels * series.get("slope", 1) + series.get("intercept", 0)
        assert np.abs(found - expected).max() < 1e-6 + series.get("slope", 0)


def test_a_slab_is_written_while_the_next_is_made(scan, tmp_path, monkeypatch):
    meeting, write, met = threading.Barrier(2, timeout=60), TiffSink.write, []
    backproject = cpu.backproject_fdk

    def waiting_write(sink, first, slab):
        if first == 0:
            meeting.wait()
        write(sink, first, slab)

    def waiting_backprojection(*arguments):
        if len(met) < 2:
            met.append(meeting.wait() if met else None)
        return backproject(*arguments)

    monkeypatch.setattr(TiffSink, "write", waiting_write)
    monkeypatch.setattr(cpu, "backproject_fdk", waiting_backprojection)
    reconstruct(scan, tmp_path / "out", settings=SETTINGS)
    assert met[1] in (0, 1)


def test_whole_tiffs_stand_in_for_the_volumes_scratch_file(scan, tmp_path, monkeypatch):
    shapes, create = [], ScratchArray.__init__
    monkeypatch.setattr(ScratchArray, "__init__", lambda *a: shapes.append(a[1]) or create(*a))
    report = reconstruct(scan, tmp_path / "out", settings=SETTINGS, memory="1MB")
    assert shapes and tuple(report["output"]["shape"]) not in shapes


@pytest.mark.parametrize("index", [0, 49])
def test_a_write_that_fails_in_the_background_fails_the_run(scan, index, tmp_path, monkeypatch):
    write = TiffSink.write

    def failing(sink, first, slab):
        if first == index:
            raise OSError(errno.ENOSPC, "No space left")
        write(sink, first, slab)

    monkeypatch.setattr(TiffSink, "write", failing)
    with pytest.raises(OSError, match="No space"):
        reconstruct(scan, tmp_path / "out", settings=SETTINGS)
    assert list(tmp_path.iterdir()) == [scan]


@pytest.mark.parametrize(("memory", "is_told"), [("1MB", True), ("1TB", False)])
def test_a_cap_that_cannot_be_kept_is_told(scan, memory, is_told, tmp_path, caplog):
    reconstruct(scan, tmp_path / "out", settings=SETTINGS, memory=memory)
    assert ("this run took over" in caplog.text) == is_told
