"""A batch and the files that go with a scan: its own profile, flats and darks."""

import json
import os
import shlex
import subprocess
import sys
import time

import pytest

from ctfix.batch.rules import load_rules
from tests.batch.test_plan import carry_out, plan, states  # noqa: F401
from tests.io.readers.test_hdf5 import write
from tests.io.readers.test_references import BARE, DARK, FLAT, images

QUICK = {"formats": ("tiff",), "settings": ("axis_column=9.5",)}


def test_flats_and_darks_are_no_scans(plan, inbox):  # noqa: F811
    for name in ("rod", "white_oak", "lender"):
        write(inbox / f"{name}.h5", BARE)
    write(inbox / "flat_field.h5", {"x": FLAT})
    write(inbox / "monday.h5", {"x": DARK})
    images(images(inbox, "dark_{}.tif", DARK) / "flats", "a{}.tif", FLAT)
    images(inbox / "reference", "a{}.tif", FLAT)
    (inbox / "rod.yaml").write_text("darks: monday.h5\nflats: lender.h5")
    assert set(plan()) == {"rod.h5", "white_oak.h5", "lender.h5", "reference"}


def test_a_changed_companion_redoes_only_its_scan(plan, inbox):  # noqa: F811
    for name in "ab":
        write(inbox / f"{name}.h5", BARE)
    flats = write(inbox / "a_flat.h5", {"x": FLAT})
    carry_out(plan(**QUICK))
    assert states(plan(**QUICK)) == {"a.h5": "done", "b.h5": "done"}
    os.utime(flats, (5, 5))
    assert states(plan(**QUICK)) == {"a.h5": "due", "b.h5": "done"}
    (inbox / "b.yaml").write_text("pixel_mm: 0.1")
    assert plan(**QUICK)["b.h5"].reason == "b.yaml changed"
    carry_out(plan(**QUICK))
    (inbox / "b.yaml").write_text("# measured again\npixel_mm: 0.10")
    flats.unlink()
    assert states(plan(**QUICK)) == {"a.h5": "done", "b.h5": "done"}


def test_an_earlier_releases_result_stands_until_its_profile_is_edited(plan, inbox, out):  # noqa: F811
    write(inbox / "a.h5", BARE)
    (profile := inbox / "a.yaml").write_text("pixel_mm: 0.1")
    carry_out(plan(**QUICK))
    report = json.loads((out / "a/report.json").read_text())
    del report["input"]["companions"]
    report["finished"] = "2020-01-01T00:00:00+00:00"
    (out / "a/report.json").write_text(json.dumps(report))
    for changed, state in (5, "done"), (time.time() - 5, "due"):
        os.utime(profile, (changed, changed))
        assert states(plan(**QUICK)) == {"a.h5": state}


@pytest.mark.parametrize("space", ["\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}", "\t"])
def test_rules_take_any_space(tmp_path, space):
    text = f'rules:\n{space}- match:{space}"test_*"\n'
    (tmp_path / "rules.yaml").write_text(text, encoding="utf-8")
    assert load_rules(tmp_path / "rules.yaml")[0].match == "test_*"


def test_flats_that_arrive_late_redo_the_scans_that_had_none(plan, inbox):  # noqa: F811
    write(inbox / "a.h5", BARE)
    write(inbox / "b.h5", BARE | {"flat": FLAT})
    carry_out(plan(**QUICK))
    write(inbox / "flat.h5", {"x": FLAT})
    assert states(plan(**QUICK)) == {"a.h5": "due", "b.h5": "done"}
    carry_out(plan(**QUICK))
    assert states(plan(**QUICK)) == {"a.h5": "done", "b.h5": "done"}
    write(inbox / "a_flat.h5", {"x": FLAT})
    assert plan(**QUICK)["a.h5"].reason == "a_flat.h5 changed"


def test_flats_that_were_renewed_for_later_scans_leave_earlier_results(plan, inbox):  # noqa: F811
    write(inbox / "monday.h5", BARE)
    flats = write(inbox / "flat.h5", {"x": FLAT})
    carry_out(plan(**QUICK))
    os.utime(flats, (5, 5))
    assert states(plan(**QUICK)) == {"monday.h5": "due"}
    write(inbox / "tuesday.h5", BARE)
    write(inbox / "flat_2.h5", {"x": FLAT})
    assert states(plan(**QUICK)) == {"monday.h5": "done", "tuesday.h5": "due"}


def test_the_reports_command_keeps_the_scans_own_profile_first(plan, inbox, out, tmp_path):  # noqa: F811
    write(inbox / "a.h5", BARE)
    (inbox / "a.yaml").write_text("pixel_mm: 0.2")
    (general := tmp_path / "the lab.yaml").write_text("beam: parallel\npixel_mm: 0.1\nfilter: hann")
    carry_out(plan(profile=str(general), **QUICK))
    first = json.loads((out / "a/report.json").read_text())
    line = first["command"].replace("ctfix ", f"{shlex.quote(sys.executable)} -m ctfix ", 1)
    subprocess.run(line, shell=True, check=True, capture_output=True)
    again = json.loads((out / "a/report.json").read_text())
    for report in first, again:
        assert (report["geometry"]["pixel_mm"], report["geometry"]["filter"]) == (0.2, "hann")
    assert again["batch"] is None
