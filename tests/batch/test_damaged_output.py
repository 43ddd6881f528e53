"""Nothing that has happened to one result stops the night."""

import json
from copy import deepcopy

import pytest

from ctfix.batch.index import write_index
from ctfix.batch.plan import plan
from ctfix.batch.reports import usable_reports
from ctfix.pipeline.job import Job
from tests.pipeline.scans import ctfix, reconstruct


def test_links_and_damaged_reports_cost_only_their_own_scans(inbox, out, add_scan):
    for name in ("cut", "loop", "sound"):
        add_scan(f"{name}.h5")
    (out / "cut").mkdir(parents=True)
    (out / "cut/report.json").write_text('{"written_by": "ctfix", "output": {')
    (out / "loop").symlink_to("loop")
    (out / "other/report.json").parent.mkdir()
    (out / "other/report.json").write_text('{"written_by": "ctfix"}')
    night = ctfix("batch", inbox, "-o", out, "--settle", 0, "--correct", "none")
    assert night.returncode == 1
    assert "damaged" in night.stderr and "leads nowhere" in night.stderr
    assert json.loads((out / "sound/report.json").read_text())["batch"]["scan"] == "sound.h5"
    assert "loop.h5" in (out / "index.csv").read_text()


@pytest.mark.parametrize("is_from_batch", [False, True])
def test_no_damaged_field_stops_the_plan_or_the_index(
    tmp_path, inbox, out, add_scan, monkeypatch, is_from_batch
):
    report = reconstruct(add_scan("a.h5"), out / "a")
    if is_from_batch:
        report["batch"] = {"scan": "a.h5", "files": "", "settings": "", "linked": []}
    monkeypatch.setattr("ctfix.batch.plan.read_in_subprocess", lambda read, files: {})
    template = Job(command="batch", source=inbox, output=out)
    assert usable_reports({out / "a": report})
    sections = [None, "input", "batch"][: 2 + is_from_batch]
    for section in sections:
        for key in report[section] if section else report:
            for value in ("absent", None, [1], "text"):
                damaged = deepcopy(report)
                part = damaged[section] if section else damaged
                part[key] = value
                if value == "absent":
                    del part[key]
                reports = usable_reports({out / "a": damaged, out / "b": report})
                entries = plan(template, (), 0, reports)
                assert [entry.scan for entry in entries] == ["a.h5"]
                if len(reports) == 2 and value != "absent":
                    write_index(out, tmp_path, entries, reports)
