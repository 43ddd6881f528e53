"""Methods and denoising in a batch, and results that an older release corrected."""

import csv
import json
import shutil

import pytest

from ctfix.batch.child import ResourceLimits
from ctfix.batch.night import Batch, preview, run_batch
from ctfix.batch.rules import Rule, load_rules
from ctfix.errors import InputError
from ctfix.pipeline.job import Job
from ctfix.pipeline.run import run
from tests.pipeline.scans import ctfix, report_of


@pytest.fixture
def batch(inbox, out):
    def batch(asked=("auto",), method="auto", rules=()):
        job = Job(command="batch", source=inbox, output=out, method=method, overwrite=True)
        limits = ResourceLimits(time_limit_s=60)
        return Batch(template=job.with_corrections(asked), rules=rules, settle_s=0, limits=limits)

    return batch


@pytest.mark.parametrize(
    ("asked", "method", "rule", "words"),
    [
        (["auto"], "auto", {}, "--correct auto"),
        (["auto", "metal"], "li", {}, "--correct metal --correct auto --method li"),
        (["auto"], "auto", {"method": "nmar"}, "--correct auto --method nmar"),
        (["none"], "auto", {"method": "pidnet"}, "--correct truncation --method pidnet"),
        (["auto"], "nmar", {"correct": "truncation"}, "--correct truncation"),
        (["auto"], "nmar", {"method": "auto"}, "--correct auto"),
    ],
)
def test_a_rule_and_the_command_line_combine(batch, add_scan, asked, method, rule, words):
    add_scan("a.h5")
    [entry] = preview(batch(asked, method, [Rule(match="*", **rule)]))
    assert " ".join(entry.job.correction_options) == words


@pytest.mark.parametrize("lines", ["method: nmarr", "method: nmar\n    correct: truncation"])
def test_a_method_that_cannot_run_is_refused_with_its_rule(lines, tmp_path):
    (tmp_path / "rules.yaml").write_text(f"rules:\n  - match: a*\n    {lines}\n")
    with pytest.raises(InputError, match=r"rule 'a\*'.*no method"):
        load_rules(tmp_path / "rules.yaml")


def test_a_batch_runs_the_method_and_the_denoising_of_its_rules(inbox, out, add_scan, tmp_path):
    add_scan("a.h5"), add_scan("b.h5")
    rules = tmp_path / "rules.yaml"
    rules.write_text("rules:\n  - match: a*\n    method: extrapolate\n    denoise: false\n")
    arguments = ("--settle", 0, "--rules", rules, "--denoise", "--method", "li", "--format", "tiff")
    assert ctfix("batch", inbox, "-o", out, *arguments).returncode == 0
    applied = {
        name: [one["method"] for one in report_of(out / name)["corrections"] if one["applied"]]
        for name in "ab"
    }
    assert applied == {"a": ["extrapolate"], "b": ["li", "dct"]}


def as_made_by(release, folder, metal_applied):
    report = report_of(folder)
    report["versions"]["ctfix"] = release
    del report["batch"]["asked"]
    report["corrections"][1]["applied"] = metal_applied
    (folder / "report.json").write_text(json.dumps(report))


def test_old_results_stay_done_and_those_with_corrected_metal_are_marked(batch, out, add_scan):
    made = {"a": ("0.3.0", True), "b": ("0.3.0", False), "c": ("0.4.0", True)}
    for name in made:
        add_scan(f"{name}.h5")
    for entry in preview(batch()):
        run(entry.job, lambda *_: None)
    assert {entry.state for entry in preview(batch(["truncation", "metal"]))} == {"due"}
    for name, (release, metal_applied) in made.items():
        as_made_by(release, out / name, metal_applied)
    assert {entry.state for entry in preview(batch(method="li"))} == {"due"}

    assert not run_batch(batch(), lambda *_: None).new_reports
    with (out / "index.csv").open(encoding="utf-8-sig") as file:
        rows = {row["result"]: row for row in csv.DictReader(file)}
    assert [name for name, row in rows.items() if row["redo"] == "True"] == ["a"]
    assert (rows["a"]["verdict"], rows["c"]["verdict"]) == ("warn", "pass")
    assert "To redo it, move its folder" in (out / "index.html").read_text()
    shutil.rmtree(out / "a")
    assert [entry.scan for entry in preview(batch()) if entry.state == "due"] == ["a.h5"]
