import json
import math
import weakref
from dataclasses import replace

import h5py
import numpy as np
import pytest
import tifffile

from ctfix.compute.backend import Backend
from ctfix.compute.scratch import ScratchArray
from ctfix.io.readers import open_input
from ctfix.pipeline.disk_space import needed_bytes
from ctfix.pipeline.export import export
from ctfix.pipeline.inputs import open_sections
from ctfix.pipeline.job import Job, Options
from ctfix.pipeline.run import run
from ctfix.prepare import prepare
from ctfix.resources import shipped
from ctfix.settings.profile import UserSettings
from tests.corrections.metal.test_correction import FINE, body_with_pins
from tests.operators import spheres
from tests.pipeline.scans import contents, read_tiffs, reconstruct, report_of, small_scan


def test_a_stacked_scan_gets_one_layout_for_each_part(tmp_path, monkeypatch):
    scan, out = small_scan(tmp_path / "scan.h5"), tmp_path / "out"
    reconstruct(scan, out)
    [upper] = open_input(scan, UserSettings())
    lower = replace(upper, metadata={**upper.metadata, "limit_noise": 1e-9})
    with monkeypatch.context() as patch:
        patch.setattr("ctfix.pipeline.inputs.open_input", lambda *_, **__: (upper, lower))
        reconstruct(scan, out, overwrite=True)
    assert {path.name for path in out.iterdir()} == {
        "part_00",
        "part_01",
        "report.html",
        "report.json",
    }
    verdicts = [report_of(out / name)["verdict"] for name in ("part_00", "part_01", "")]
    assert verdicts == ["pass", "fail", "fail"]
    assert len(read_tiffs(out / "part_01/tiff")) == 3

    reconstruct(scan, out, overwrite=True)
    assert not any("part" in name for name in contents(out))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_no_shape_or_content_stops_the_report(seed, tmp_path):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 5]), *rng.choice([1, 2, 7, 30, 61, 300], 2)
    content = [np.zeros, np.ones, rng.random, lambda shape: rng.random(shape) > 0.99][seed % 4]
    gain, offset = 10.0 ** rng.integers(-12, 12), rng.choice([0, 0, -1, 1000])
    images = ((content(shape) + offset) * gain).astype(np.float32)
    tifffile.imwrite(tmp_path / "in.tif", images, photometric="minisblack", metadata=None)
    formats = ("tiff", "tiff16", "dicom")
    reconstruct(tmp_path / "in.tif", tmp_path / "out", input_kind="stack", formats=formats)
    np.testing.assert_array_equal(read_tiffs(tmp_path / "out/tiff"), images)
    json.loads((tmp_path / "out/report.json").read_text(), parse_constant=pytest.fail)


def test_a_small_object_in_a_tall_noisy_volume_is_found(tmp_path):
    images = np.random.default_rng(0).normal(0, 0.1, (200, 64, 64)).astype(np.float32)
    images[150:156, 20:32, 30:42] += 1
    tifffile.imwrite(tmp_path / "in.tif", images, photometric="minisblack")
    report = reconstruct(
        tmp_path / "in.tif", tmp_path / "out", input_kind="stack", formats=("tiff",)
    )
    assert report["verdict"] == "pass"
    assert report["measures"]["noise"] == pytest.approx(0.1, rel=0.4)


def test_the_projections_are_let_go_before_the_files_are_written(tmp_path, monkeypatch):
    held = []

    def watched_prepare(*arguments):
        prepared = prepare(*arguments)
        held.append(weakref.ref(prepared.subject.data))
        return prepared

    def watched_export(*arguments):
        assert held.pop()() is None
        return export(*arguments)

    monkeypatch.setattr("ctfix.pipeline.section.prepare", watched_prepare)
    monkeypatch.setattr("ctfix.pipeline.section.export", watched_export)
    reconstruct(small_scan(tmp_path / "scan.h5"), tmp_path / "out")
    assert not held


@pytest.mark.parametrize("slices", [None, (10, 50)])
def test_the_disk_estimate_covers_the_scratch_files_and_the_result(slices, tmp_path, monkeypatch):
    scan, live, peaks = tmp_path / "scan.h5", weakref.WeakSet(), [0]
    with h5py.File(scan, "w") as file:
        file["exchange/data"] = np.random.default_rng(0).random((300, 60, 64), np.float32)
    keys = "beam=cone source_to_axis_mm=90 source_to_detector_mm=200 pixel_mm=1 arc_deg=360"
    settings = (*keys.split(), "values=line_integrals", "axis_column=31.5")
    options = {"settings": settings, "memory": "2MB", "slices": slices}

    class Counted(ScratchArray):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            live.add(self)
            peaks.append(sum(4 * math.prod(array.shape) for array in live))

    monkeypatch.setattr("ctfix.compute.backend.ScratchArray", Counted)
    monkeypatch.setattr("ctfix.pipeline.disk_space.REPORT_BYTES", 0)
    reconstruct(scan, tmp_path / "out", **options)
    [section] = open_sections(scan, Options(**options))
    estimate = sum(needed_bytes(section, Options(**options), Backend(memory_bytes=2_000_000)))
    assert 0.8 * max(peaks) < estimate < 2 * max(peaks)


def test_a_correction_that_metal_needed_first_is_reported_and_not_asked_for(tmp_path):
    narrow = spheres.scan("fan", np.arange(0, 360, 1.5), **FINE | {"columns": 101})
    scan, _ = body_with_pins(narrow)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["exchange/data"] = scan.data
    settings = (
        *("beam=fan", "arc_deg=360", "values=line_integrals"),
        f"pixel_mm={narrow.column_mm}",
        *(
            f"source_to_{end}_mm={getattr(narrow, f'source_to_{end}_mm')}"
            for end in ("axis", "detector")
        ),
    )
    options = Options(settings=settings, weights=shipped("weights") / "metal-implants.safetensors")
    paths = {"source": tmp_path / "scan.h5", "output": tmp_path / "out"}
    report = run(
        Job(command="metal", corrections=("metal",), options=options, **paths), lambda *_: None
    )
    applied = [one["correction"] for one in report["corrections"] if one["applied"]]
    assert applied == ["truncation", "metal"]
    texts = " ".join(one["text"] for one in report["findings"])
    assert "--correct truncation" not in texts and "was not used" not in texts
