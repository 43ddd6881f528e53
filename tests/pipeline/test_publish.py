"""A result appears whole or not at all, and only ctfix's own files are ever replaced."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from ctfix.errors import CtfixError, InputError
from ctfix.io.writers.sink import slice_name
from ctfix.pipeline.publish import clear_leftovers, staged
from ctfix.stopping import SIGNALS, SignalHandler
from tests.pipeline.scans import contents, ctfix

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


def link_away(path):
    path.rename(away := path.parent.parent / "elsewhere")
    path.symlink_to(away)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("tiff", link_away, "is a link"),
        ("report.json", link_away, "is a link"),
        ("tiff", lambda path: path.chmod(0o555), "write-protected"),
        ("dicom/masks", lambda path: path.chmod(0o555), "write-protected"),
        ("tiff/slice_00001.x", lambda path: path.chmod(0o444), "write-protected"),
        ("report.json", lambda path: path.write_text(path.read_text()[:30]), "damaged"),
        ("report.json", lambda path: path.write_text('{"written_by": "ctfix"}'), "damaged"),
    ],
)
def test_a_result_that_cannot_be_replaced_is_refused_before_the_work(tmp_path, name, change, words):
    old_result_with_notes(output := tmp_path / "out")
    change(output / name)
    before = contents(tmp_path)
    with (
        pytest.raises(InputError, match=words),
        staged(output, NAMES, overwrite=True, durable=False),
    ):
        pytest.fail("the work began")
    assert contents(tmp_path) == before


def test_the_users_own_links_and_protected_files_among_the_slices_stay(tmp_path):
    old_result_with_notes(output := tmp_path / "out")
    (output / "tiff/notes.txt").chmod(0o444)
    (output / "tiff/loop").symlink_to("loop")
    (output / "tiff/empty").mkdir()
    (tmp_path / "link").symlink_to(output)
    publish(tmp_path / "link", "new")
    slices = ["slice_00000.x", "slice_00001.x"]
    assert sorted(contents(output / "tiff")) == ["empty", "loop", "notes.txt", *slices]


@pytest.mark.parametrize("target", ["out", "unmounted/results"])
@pytest.mark.parametrize("below", ["", "scan"])
def test_a_link_that_leads_nowhere_is_refused(tmp_path, target, below):
    (tmp_path / "out").symlink_to(target)
    with pytest.raises(InputError, match="leads nowhere"):
        publish(tmp_path / "out" / below, "new")
    assert list(contents(tmp_path)) == ["out"]


@pytest.mark.parametrize("failing", range(9))
def test_a_rename_that_fails_puts_the_earlier_result_back(tmp_path, monkeypatch, failing):
    """Four entries leave, their folder is renamed, and four arrive."""
    old_result_with_notes(tmp_path)
    before, calls, rename = contents(tmp_path), count(), Path.rename

    def failing_rename(path, target):
        if next(calls) == failing:
            raise OSError(errno.EBUSY, "Device or resource busy", str(path))
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing_rename)
    with pytest.raises(CtfixError, match="as it was"):
        publish(tmp_path, "new")
    assert contents(tmp_path) == before


def test_a_replacement_that_got_stuck_on_a_link_is_completed(tmp_path):
    publish(output := tmp_path / "out", "new")
    publish(retired := output / ".ctfix-work/retired", "old")
    (retired / "tiff").rename(tmp_path / "elsewhere")
    (retired / "tiff").symlink_to(tmp_path / "elsewhere")
    clear_leftovers(output)
    assert not (output / ".ctfix-work").exists()
    assert (output / "earlier_files/tiff/slice_00000.x").read_text() == "old"
    assert (output / "tiff/slice_00000.x").read_text() == "new"


@pytest.mark.parametrize("number", SIGNALS)
def test_after_a_signal_at_any_step_the_status_tells_which_result_is_there(
    tmp_path, monkeypatch, number
):
    handlers = {one: signal.getsignal(one) for one in SIGNALS}
    old_result_with_notes(tmp_path / "expected")
    old = contents(tmp_path / "expected")
    publish(tmp_path / "expected", "new")
    new, statuses = contents(tmp_path / "expected"), []

    def signalling(call, calls, step):
        def signalled(*arguments, **how):
            if next(calls) == step:
                signal.raise_signal(number)
            return call(*arguments, **how)

        return signalled

    for step in range(1, 24):
        old_result_with_notes(output := tmp_path / str(step))
        with monkeypatch.context() as patch:
            calls, handler = count(), SignalHandler()
            for name in ("mkdir", "rename"):
                patch.setattr(Path, name, signalling(getattr(Path, name), calls, step))
            try:
                for one in SIGNALS:
                    signal.signal(one, handler)
                publish(output, "new")
                statuses.append(0)
            except SystemExit as stop:
                statuses.append(stop.code)
            finally:
                for one, handler in handlers.items():
                    signal.signal(one, handler)
        assert contents(output) == {0: new, 128 + number: old}[statuses[-1]]
    assert set(statuses) == {0, 128 + number}


def test_a_simulation_that_exceeds_a_quota_leaves_one_line_and_no_file(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = ctfix("simulate", tmp_path / "a.h5", preexec_fn=limit)
    assert (done.returncode, contents(tmp_path)) == (1, {})
    assert done.stderr == f"ctfix: cannot write {tmp_path / 'a.h5'}: File too large.\n"
