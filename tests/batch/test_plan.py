"""What the batch decides to do. Results are made in this process, which is quicker."""

import json
import os
import shutil
import time

import h5py
import pytest

from ctfix.batch.child import ResourceLimits
from ctfix.batch.night import Batch, preview
from ctfix.batch.rules import load_rules
from ctfix.errors import InputError
from ctfix.pipeline.job import Job, Options
from ctfix.pipeline.run import run
from tests.operators import spheres
from tests.pipeline.scans import contents, reconstruct, save, small_stack


@pytest.fixture
def plan(inbox, out):
    def plan(rules=(), settle_s=0, output=out, **options):
        template = Job(
            command="batch", source=inbox, output=output, options=Options(**options), overwrite=True
        )
        batch = Batch(
            template=template,
            rules=rules,
            settle_s=settle_s,
            limits=ResourceLimits(time_limit_s=60),
        )
        return {entry.scan: entry for entry in preview(batch)}

    return plan


def states(entries):
    return {scan: entry.state for scan, entry in entries.items()}


def carry_out(entries):
    for entry in entries.values():
        if entry.state == "due":
            run(entry.job, lambda *_: None)


def test_scans_of_each_kind_are_found_and_nothing_else(plan, inbox, out, add_scan, tmp_path):
    for name in ("a.h5", "deep/er/B.HDF5", "deep/.a.h5.part", "@eaDir/a.h5"):
        add_scan(name)
    reconstruct(inbox / "a.h5", inbox / "deep/a_ctfix")
    shutil.copytree(inbox / "deep/a_ctfix/dicom", inbox / "patient 1.5")
    small_stack(inbox / "loose.tif")
    small_stack(inbox / "series/0.tif")
    (inbox / "deep/notes.txt").write_text("no scan")
    (inbox / "deep/loop").symlink_to(inbox)
    small_stack(out / "stray/0.tif")
    (inbox / "results").symlink_to(out)
    folders = {scan: entry.job.output.relative_to(out) for scan, entry in plan().items()}
    assert {scan: str(folder) for scan, folder in folders.items()} == {
        "a.h5": "a",
        "deep/er/B.HDF5": "deep/er/B",
        "patient 1.5": "patient 1.5",
        "loose.tif": "loose.tif",
        "series": "series",
    }


def test_loose_images_do_not_hide_the_scans_below_them(plan, inbox, add_scan):
    for name in (*(f"photos/{n}.tif" for n in range(9)), "photos/flats/0.tif", "ct/1.dcm"):
        small_stack(inbox / name)
    for name in ("photos/more/a.h5", "ct/bone/1.dcm", "nikon/a.xtekct", "nikon/recon/a.xtekct"):
        add_scan(name)
    assert plan().keys() == {"photos", "photos/more/a.h5", "ct", "ct/bone", "nikon"}


def test_a_suffix_is_kept_where_names_would_collide(plan, add_scan):
    names = ["a.h5", "A.nxs", "b.h5", "index.html.h5"]
    for name in (*names, "b/c.h5"):
        add_scan(name)
    assert sorted(entry.job.output.name for entry in plan().values()) == sorted([*names, "c"])


def test_a_namesake_neither_moves_nor_replaces_a_result(plan, inbox, add_scan):
    add_scan("a.h5")
    carry_out(plan())
    add_scan("a.nxs")
    assert states(plan()) == {"a.h5": "done", "a.nxs": "due"}
    (inbox / "a.h5").unlink()
    small_stack(inbox / "a/0.tif")
    assert states(plan()) == {"a": "error", "a.nxs": "due"}
    assert plan()["a.nxs"].job.output.name == "a.nxs"


def test_linked_frames_are_part_of_their_master(plan, inbox, add_scan):
    with h5py.File(add_scan("master.h5"), "a") as master, h5py.File(inbox / "f.h5", "w") as frames:
        frames["data"] = master.pop("exchange/data")[()]
        master["exchange/data"] = h5py.ExternalLink("f.h5", "data")
    carry_out(plan())
    assert states(plan()) == {"master.h5": "done"}
    os.utime(inbox / "f.h5", (0, 0))
    assert states(plan()) == {"master.h5": "due"}


def test_only_a_change_of_files_or_choices_redoes_a_scan(plan, add_scan, tmp_path, monkeypatch):
    profile = tmp_path / "lab.yaml"
    profile.write_text("filter: hann\n")
    add_scan("a.h5")
    carry_out(plan(profile=str(profile)))

    def state(**options):
        return plan(profile=str(profile), **options)["a.h5"].state

    monkeypatch.setattr("ctfix.__version__", "99.0")
    profile.write_text("# smoother\r\nfilter:  Hann\r\n")
    assert state(engine="cpu", memory="2GB") == "done"
    assert state(binning=2) == state(settings=("size=50",)) == "due"
    profile.write_text("filter: ramp\n")
    assert state() == "due"
    profile.write_text("filter: hann\n")
    add_scan("a.h5", kvp=80)
    assert state() == "due"


def test_a_reused_name_does_not_cost_the_earlier_samples_result(plan, inbox, out, add_scan):
    def kept():
        return sorted(out.glob("a/earlier_*"))

    add_scan("a.h5")
    carry_out(plan())
    os.utime(inbox / "a.h5", (0, 0))  # the same sample, copied again
    carry_out(plan())
    carry_out(plan(settings=("filter=hann",)))
    assert not kept()

    first, geometry = contents(out / "a"), spheres.scan("fan")
    for density in (2, 3):
        data = density * spheres.exact_projections(geometry)
        os.utime(save(inbox / "a.h5", geometry, data), (density, density))
        carry_out(plan())
    assert len(kept()) == 2
    assert contents(kept()[0]) == first
    assert states(plan()) == {"a.h5": "done"}


def test_a_result_that_was_made_again_by_hand_stands(plan, out, add_scan):
    scan = add_scan("a.h5")
    carry_out(plan())
    reconstruct(scan, out / "a", overwrite=True, settings=("filter=hann",))
    assert states(plan()) == {"a.h5": "done"}
    reconstruct(add_scan(".other.h5"), out / "a", overwrite=True)
    assert states(plan()) == {"a.h5": "error"}


def test_a_result_by_hand_is_known_with_only_its_inputs_path_or_digest(plan, inbox, out, add_scan):
    report = reconstruct(add_scan("a.h5"), out / "a")
    del report["input"]["path_sha256"]
    (out / "a/report.json").write_text(json.dumps(report))
    shutil.copytree(out / "a/dicom", inbox / "series")
    assert reconstruct(inbox / "series", out / "series")["input"]["path"] is None
    assert states(plan()) == {"a.h5": "done", "series": "done"}


def test_results_that_were_moved_and_linked_are_still_done(plan, out, add_scan, tmp_path):
    add_scan("nikon/a.h5")
    carry_out(plan())
    (out / "nikon").symlink_to((out / "nikon").rename(tmp_path / "archive"))
    (out / "nikon/loop").symlink_to(out)
    assert states(plan()) == {"nikon/a.h5": "done"}


def test_a_result_beside_scans_does_not_hide_them(plan, inbox, add_scan):
    reconstruct(add_scan("monday/a.h5"), inbox / "monday")
    assert states(plan()) == {"monday/a.h5": "due"}


def test_weights_that_no_scan_could_use_are_refused_at_once(plan, tmp_path):
    with pytest.raises(InputError, match="--weights"):
        plan(weights=tmp_path / "model.safetensors")


def test_a_growing_folder_waits_until_it_has_settled(plan, inbox):
    first = small_stack(inbox / "scan/0.tif")
    for path in (first, first.parent):
        os.utime(path, (time.time() - 9 * 3600,) * 2)
    assert states(plan(settle_s=600)) == {"scan": "due"}
    shutil.copy2(first, inbox / "scan/1.tif")  # a copy keeps the old time
    assert states(plan(settle_s=600)) == {"scan": "waiting"}


def test_a_scanner_whose_clock_runs_ahead_is_not_waited_for(plan, add_scan):
    os.utime(add_scan("a.h5"), (time.time() + 3600,) * 2)
    assert states(plan(settle_s=600)) == {"a.h5": "waiting"}
    time.sleep(0.05)
    assert states(plan(settle_s=0.04)) == {"a.h5": "due"}


def test_a_link_to_a_vanished_share_is_an_error(plan, inbox, tmp_path):
    (inbox / "nikon").symlink_to(tmp_path / "gone")
    assert states(plan()) == {"nikon": "error"}


def test_the_first_matching_rule_decides(plan, add_scan, tmp_path):
    for name in ("Steel/2027/a.h5", "Steel/test_1.h5", "bone/b.h5"):
        add_scan(name)
    (tmp_path / "lab.yaml").write_text("kvp: 200")
    text = """rules:
      - {match: test_*, skip: true}
      - match: steel
        profile: lab.yaml
        correct: metal
        format: [tiff]
        set: {views: 0180, pixel_mm: [1, 1]}
    """
    (tmp_path / "rules.yaml").write_text(text, "utf-16", newline="\r\n")
    entries = plan(load_rules(tmp_path / "rules.yaml"))
    assert entries.keys() == {"Steel/2027/a.h5", "bone/b.h5"}
    steel, bone = entries["Steel/2027/a.h5"].job, entries["bone/b.h5"].job
    assert (steel.corrections, bone.options) == (("metal",), Options())
    assert steel.options == Options(
        profile=str(tmp_path / "lab.yaml"),
        settings=("views=0180", "pixel_mm=[1,1]"),
        formats=("tiff",),
    )


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("- match: a", "rules:"),
        ("rules: [{match: a, profil: b}]", "rules 1 profil"),
        ("rules: [{match: a, profile: nowhere}]", "no such profile"),
        ("rules: [{match: a, set: {kv: 3}}]", "unknown key"),
        ("rules: [{match: *.h5}]", "YAML"),
    ],
)
def test_a_wrong_rule_is_named(text, named, tmp_path):
    (tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(InputError, match=named):
        load_rules(tmp_path / "rules.yaml")


def test_the_inbox_and_anothers_index_are_never_written(plan, inbox, out):
    for output in (inbox, inbox / "out", inbox.parent):
        with pytest.raises(InputError, match="within each other"):
            plan(output=output)
    out.mkdir()
    (out / "index.html").write_text("the lab's home page")
    with pytest.raises(InputError, match="not written by ctfix"):
        plan()
