"""A file that changes while it is read stops the command; one that is not read may change."""

import os
import shutil

import h5py
import numpy as np
import pytest
import tifffile

from ctfix.errors import CtfixError
from ctfix.pipeline.job import Job, Options
from ctfix.pipeline.run import run
from ctfix.pipeline.snapshot import InputChangedError
from ctfix.pipeline.volumes import opened_volume
from tests.io.readers import dumps
from tests.pipeline.scans import reconstruct, small_scan, small_stack


def touch(path):
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))


def run_while(change, source, output, *settings, **options):
    """Makes the change at the first sign of progress."""
    changes = [change]
    options = Options(engine="cpu", settings=settings, formats=("tiff",), **options)
    job = Job(command="reconstruct", source=source, output=output, options=options)
    return run(job, lambda *_: changes and changes.pop()())


def assert_stops(change, name, source, *settings, **options):
    output = source.parent / "out"
    with pytest.raises(CtfixError, match=f"{name} (changed|vanished) while"):
        run_while(change, source, output, *settings, **options)
    assert not output.exists()


@pytest.mark.parametrize("change", [touch, os.unlink, lambda path: os.truncate(path, 100)])
def test_a_file_that_is_rewritten_removed_or_cut_short(tmp_path, change):
    path = small_scan(tmp_path / "a.h5")
    assert_stops(lambda: change(path), "a.h5", path)


@pytest.mark.parametrize("is_virtual", [False, True])
def test_a_linked_hdf5_file(tmp_path, is_virtual):
    shutil.copy(path := small_scan(tmp_path / "a.h5"), tmp_path / "frames.h5")
    with h5py.File(path, "a") as file:
        layout = h5py.VirtualLayout(shape := file["exchange/data"].shape, np.float32)
        layout[:] = h5py.VirtualSource("frames.h5", "exchange/data", shape)
        del file["exchange/data"]
        if is_virtual:
            file.create_virtual_dataset("exchange/data", layout)
        else:
            file["exchange/data"] = h5py.ExternalLink("frames.h5", "exchange/data")
    assert_stops(lambda: touch(tmp_path / "frames.h5"), "frames.h5", path)


@pytest.mark.parametrize(
    "name", ["scan_000040.tif", "io000000.tif", "flat.tif", "dark.h5", "angles.txt"]
)
def test_the_files_of_a_scan_that_is_named_by_its_metadata(tmp_path, name):
    path = dumps.tescan(tmp_path)
    shutil.copy(tmp_path / "io000000.tif", tmp_path / "flat.tif")
    np.savetxt(tmp_path / "angles.txt", dumps.RIG.angles_deg)
    with h5py.File(tmp_path / "dark.h5", "w") as file:
        file["frames"] = np.full((2, 24, 48), 300, np.uint16)
    keys = {"flats": "flat.tif", "darks": "dark.h5:/frames", "angles_file": "angles.txt"}
    named = [f"{key}={tmp_path}/{file}" for key, file in keys.items() if name in file]
    assert_stops(lambda: touch(tmp_path / name), name, path, *named)


@pytest.mark.parametrize(("kind", "suffix"), [("tiff", "tif"), ("dicom", "dcm")])
def test_a_series_that_is_still_growing(tmp_path, kind, suffix):
    reconstruct(small_scan(tmp_path / "a.h5"), tmp_path / "first")
    folder = (tmp_path / "first" / kind).rename(tmp_path / kind)
    late = folder / f"slice_00099.{suffix}"
    assert_stops(late.touch, late.name, folder, input_kind="stack")


def test_notes_and_the_vendors_own_slices_may_arrive(tmp_path):
    (folder := tmp_path / "scan").mkdir()
    dumps.nikon(folder)
    (folder / "log.txt").touch()

    def work_beside_it():
        (folder / "log.txt").write_text("running")
        (folder / "Recon").mkdir()
        tifffile.imwrite(folder / "Recon/slice_0001.tif", np.zeros((4, 4)))

    run_while(work_beside_it, folder, tmp_path / "out")
    assert (tmp_path / "out/report.json").exists()


def test_a_stack_that_is_being_scored(tmp_path):
    with pytest.raises(InputChangedError), opened_volume(path := small_stack(tmp_path / "a.tif")):
        touch(path)
