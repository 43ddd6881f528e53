"""A result appears whole or not at all, and only ctfix's own files are ever replaced."""

import json
import os
import subprocess
import sys

import pytest

from ctfix.errors import CtfixError, InputError
from ctfix.pipeline.publish import clear_leftovers, slice_name, staged
from tests.pipeline.scans import contents

NAMES = ["report.json", "report.html", "tiff", "dicom"]


def fill(folder, text, slices, formats):
    series = [{"folder": name, "suffix": ".x", "slices": slices} for name in formats]
    for name in formats:
        (folder / name).mkdir()
        for index in range(slices):
            (folder / name / slice_name(index, ".x")).write_text(text)
    (folder / "report.html").write_text(text)
    report = {"written_by": "ctfix", "output": {"files": ["report.html"], "series": series}}
    (folder / "report.json").write_text(json.dumps(report))


def publish(output, text, slices=2, formats=("tiff", "dicom"), overwrite=True):
    with staged(output, NAMES, overwrite=overwrite, durable=True) as stage:
        fill(stage.result, text, slices, formats)


def old_result_with_notes(output):
    publish(output, "old", slices=3)
    for name in ("notes.txt", "tiff/notes.txt", "dicom/masks/1.png"):
        (output / name).parent.mkdir(exist_ok=True)
        (output / name).write_text("mine")


def test_overwriting_drops_stale_slices_and_keeps_the_users_files(tmp_path):
    old_result_with_notes(tmp_path / "out")
    publish(tmp_path / "out", "new", formats=["tiff"])
    found = {name: data for name, data in contents(tmp_path).items() if data}
    del found["out/report.json"]
    assert found == {
        "out/report.html": b"new",
        "out/tiff/slice_00000.x": b"new",
        "out/tiff/slice_00001.x": b"new",
        "out/notes.txt": b"mine",
        "out/tiff/notes.txt": b"mine",
        "out/dicom/masks/1.png": b"mine",
    }


def test_a_result_is_kept_unless_overwriting_is_asked_for(tmp_path):
    publish(tmp_path / "out", "old")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        publish(tmp_path / "out", "new", overwrite=False)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["report.json", "report.html", "tiff/slice_00000.x"])
def test_anothers_file_of_the_same_name_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not written by ctfix"):
        publish(tmp_path, "new")
    assert contents(tmp_path) == before


def test_a_slice_that_the_user_added_is_never_replaced(tmp_path):
    publish(tmp_path, "old")
    (tmp_path / "tiff/slice_00002.x").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="slice_00002"):
        publish(tmp_path, "new", slices=3)
    assert contents(tmp_path) == before


def test_a_failure_leaves_not_even_a_folder(tmp_path):
    output = tmp_path / "deep/er/out"
    with (
        pytest.raises(RuntimeError),
        staged(output, NAMES, overwrite=False, durable=False) as stage,
    ):
        fill(stage.result, "new", 2, ["tiff"])
        raise RuntimeError
    assert contents(tmp_path) == {}


def test_two_runs_cannot_write_one_result(tmp_path):
    with staged(tmp_path / "out", NAMES, overwrite=False, durable=False) as stage:
        with pytest.raises(CtfixError, match="another ctfix"):
            publish(tmp_path / "out", "second")
        with pytest.raises(CtfixError, match="another ctfix"):
            publish(tmp_path / "out", "third")
        fill(stage.result, "first", 2, ["tiff"])
    assert (tmp_path / "out/report.html").read_text() == "first"


KILL_AT_EVERY_STEP = """
import os, signal, sys
from itertools import count
from pathlib import Path
from tests.pipeline.test_publish import old_result_with_notes, publish

CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir")
for step in count():
    output = Path(sys.argv[1], str(step))
    old_result_with_notes(output)
    if os.fork() == 0:
        changes = count()
        def kill(event, _):
            if event in CHANGES and next(changes) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        publish(output, "new")
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
"""


def test_kill_at_any_step_of_a_replacement_leaves_the_old_or_the_new(tmp_path):
    old_result_with_notes(tmp_path / "expected")
    old = contents(tmp_path / "expected")
    publish(tmp_path / "expected", "new")
    new = contents(tmp_path / "expected")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", KILL_AT_EVERY_STEP, tmp_path / "killed"]
    subprocess.run(command, check=True, env=environment)

    outputs = list((tmp_path / "killed").iterdir())
    assert len(outputs) > 20
    for output in outputs:
        found = contents(output)
        if "report.json" in found:
            whole = old if found["report.json"] == old["report.json"] else new
            assert all(found[name] == data for name, data in whole.items() if "slice" in name)
        clear_leftovers(output)
        assert contents(output) in (old, new)
