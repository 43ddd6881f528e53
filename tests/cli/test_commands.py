"""``reconstruct``, ``truncation``, ``metal`` and ``demo``, as a user meets them."""

import re
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest
import typer

from ctfix.cli import main
from ctfix.cli.app import app
from tests.operators import spheres
from tests.pipeline.scans import (
    contents,
    read_tiffs,
    report_of,
    save,
    small_scan,
    small_stack,
    start,
    wait_for,
)


@pytest.fixture
def ctfix(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder: its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CTFIX_PROFILE", raising=False)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["ctfix", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def scan(tmp_path):
    return small_scan(tmp_path / "in/sino.h5", "cone")


def test_the_default_result_and_the_command_that_repeats_it(ctfix, scan, tmp_path):
    status, output, errors = ctfix("reconstruct in/sino.h5 --set filter=hann --slices 10:14")
    assert (status, errors) == (0, "")
    assert "sino: pass" in output
    result = tmp_path / "sino_ctfix"
    assert sorted(path.name for path in result.iterdir()) == [
        *("dicom", "report.html", "report.json", "tiff")
    ]
    report, first = report_of(result), read_tiffs(result / "tiff")
    assert (report["format_version"], report["geometry"]["columns"]) == (1, 65)
    assert (report["sources"]["filter"], report["output"]["first_slice"]) == ("--set", 10)
    page = (result / "report.html").read_text("utf-8")
    assert not re.search(r'(src|href)="(?!data:)', page)

    assert ctfix("reconstruct in/sino.h5")[0] == 2
    assert ctfix(report["command"].removeprefix("ctfix"))[0] == 0
    np.testing.assert_array_equal(read_tiffs(result / "tiff"), first)


def test_slices_region_and_memory_do_not_change_values(ctfix, scan, tmp_path):
    ctfix("reconstruct in/sino.h5 -o whole --format tiff")
    ctfix("reconstruct in/sino.h5 -o part --format tiff --slices 5:9 --region 8:,:40 --memory 1MB")
    whole, part = (read_tiffs(tmp_path / name / "tiff") for name in ("whole", "part"))
    np.testing.assert_allclose(part, whole[5:9, 8:, :40], atol=1e-6)


def test_the_before_of_a_correction_is_the_plain_reconstruction(ctfix, tmp_path):
    save(tmp_path / "narrow.h5", spheres.scan("cone", columns=65, column_mm=0.5, rows=9))
    assert ctfix("truncation narrow.h5 --method extrapolate -o after")[0] == 0
    ctfix("reconstruct narrow.h5 -o before")
    change = report_of(tmp_path / "after")["change"]
    moved = read_tiffs(tmp_path / "after/tiff") - read_tiffs(tmp_path / "before/tiff")
    assert change["largest"] == pytest.approx(np.abs(moved[change["slices"]]).max(), rel=1e-3)
    assert 'alt="Difference"' in (tmp_path / "after/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("reconstruct nowhere.h5", "nowhere.h5"),
        ("reconstruct in/empty.h5", "empty.h5"),
        ("metal in/cut.h5", "cut.h5"),
        ("reconstruct in/sino.h5 --set colums=3", "columns"),
        ("reconstruct in/sino.h5 --set source_to_axis_mm=999", "source_to_axis_mm"),
        ("reconstruct in/sino.h5 --set size=32000 --set voxel_mm=1e-4", "disk"),
        ("reconstruct in/sino.h5 --slices 9:3", "--slices"),
        ("reconstruct in/sino.h5 --slices 900:901", "--slices"),
        ("reconstruct in/sino.h5 --region 900:,:", "--region"),
        ("reconstruct in/sino.h5 --window 0:1", "tiff16"),
        ("reconstruct in/sino.h5 --memory lots", "--memory"),
        ("reconstruct in/sino.h5 --memory 16", "4GB"),
        ("reconstruct in/sino.h5 --weights in/sino.h5", "--weights"),
        ("truncation in/sino.h5 --method magic", "extrapolate"),
        ("reconstruct in/sino.h5 -o in/sino.h5 --overwrite", "is a file"),
        ("reconstruct in -o in/result", "input"),
        ("reconstruct in/sino.h5 -o in/cut.h5", "is a file"),
        ("reconstruct in/sino.h5 -o in/cut.h5/below", "is a file"),
    ],
)
def test_bad_input_gets_a_short_message_and_changes_nothing(ctfix, scan, tmp_path, line, named):
    (tmp_path / "in/empty.h5").touch()
    (tmp_path / "in/cut.h5").write_bytes(scan.read_bytes()[:5000])
    before = contents(tmp_path)
    status, _, errors = ctfix(line)
    assert status == 2
    assert named in errors
    assert len(errors.splitlines()) <= 5
    assert contents(tmp_path) == before


def test_a_result_is_not_replaced_by_its_own_correction(ctfix, scan, tmp_path):
    ctfix("reconstruct in/sino.h5 -o out")
    before = contents(tmp_path)
    assert ctfix("metal out/tiff -o out --overwrite")[0] == 2
    assert contents(tmp_path) == before


def as_in_a_terminal(set_handler=signal.signal):
    for number in (signal.SIGINT, signal.SIGHUP):
        set_handler(number, signal.SIG_DFL)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_result(ctfix, how, tmp_path):
    small_stack(tmp_path / "long.tif", 1000)
    line = "reconstruct long.tif --input stack --format tiff -o out"
    process = start(*line.split(), preexec_fn=as_in_a_terminal)
    wait_for(lambda: any(tmp_path.glob(".out*/new/tiff/*")))
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    assert not (tmp_path / "out").exists()
    if how == signal.SIGKILL:
        assert ctfix(f"{line} --slices 0:1")[0] == 0
    assert not list(tmp_path.glob(".*"))


def test_the_demo_corrects_two_scans(ctfix, tmp_path):
    assert ctfix("demo --engine cpu")[0] == 0
    for name in ("truncation", "metal"):
        [outcome] = report_of(tmp_path / "demo_ctfix" / name)["corrections"]
        assert (outcome["correction"], outcome["applied"]) == (name, True)
        assert f'href="{name}/report.html"' in (tmp_path / "demo_ctfix/report.html").read_text()


def commands_below(command, words=()):
    yield words, command
    for name, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from commands_below(below, (*words, name))


def test_every_help_has_an_example_with_options_that_exist(ctfix):
    commands = dict(commands_below(typer.main.get_command(app)))
    for words in commands:
        example = ctfix(" ".join([*words, "--help"]))[1].partition("Example: ctfix ")[2]
        given = example.partition("\n\n")[0].split()
        assert tuple(given[: len(words)]) == words
        command = commands.get(tuple(given[:2])) or commands[tuple(given[:1])]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in given if word.startswith("-")} <= known


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("tr", "truncation train"),
        ("metal a.h5 --profile mi", "microct"),
        ("profiles show sy", "synchrotron"),
        ("truncation a.h5 --method p", "pidnet"),
        ("metal a.h5 --method n", "nmar"),
        ("reconstruct a.h5 --format t", "tiff tiff16"),
        ("batch in --correct n", "none"),
        ("inspect a.h5 --set flip", "flip_columns= flip_rows="),
        ("inspect a.h5 --set kv", "kvp= kvp=VALUE"),
        ("train metal --metal ti", "titanium"),
        ("metal a.", ""),  # so the shell offers its file names
        ("metal a.h5 --profile ./", ""),
    ],
)
def test_completion(ctfix, monkeypatch, line, offered):
    monkeypatch.setenv("_CTFIX_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"ctfix {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    assert ctfix("")[1].split() == offered.split()


def test_the_list_of_commands_cuts_no_sentence_short(ctfix):
    assert "..." not in ctfix("--help")[1].partition("Commands:")[2]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "ctfix", "metal", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(r"\| +(numpy|torch|numba|h5py)$", imports, re.MULTILINE)
