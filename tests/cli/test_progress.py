import io
import sys
import time

from ctfix.cli.progress import showing_progress


def test_off_a_terminal_a_slow_pass_prints_plain_lines_with_an_estimate(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with showing_progress() as progress:
        for clock[0], done in ((0, 0), (1, 1), (25, 25), (26, 26), (40, 99)):
            progress("Reading", done, 100)
    assert capsys.readouterr().err == "Reading: 25%, 0:01:15 left\nReading: 99%, 0:00:01 left\n"


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress() as progress:
        progress("Reading", 25, 100)
    assert "Reading" in terminal.getvalue()
    assert "25%" in terminal.getvalue()
