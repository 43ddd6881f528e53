"""The nightly batch at scale: killed again and again, and with nothing to do.

python benchmarks/nightly.py kills    # about five minutes on two cores
python benchmarks/nightly.py idle
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from ctfix.batch.plan import plan
from ctfix.pipeline.job import Job, Options
from ctfix.pipeline.results import read_report
from ctfix.pipeline.run import run

KINDS = ("sinogram", "counts", "tiff", "dicom")
OPTIONS = ("--settle", "0", "--correct", "none", "--engine", "cpu", "--input", "stack")


def write_cylinder(path, radius, counts=False):
    """Parallel projections of a cylinder beside the axis."""
    theta = np.arange(0, 180, 2.0)
    miss = np.arange(64) - 31.5 - 5 * np.cos(np.radians(theta))[:, None, None]
    integrals = np.repeat(0.04 * np.sqrt(np.maximum(radius**2 - miss**2, 0)), 3, axis=1)
    with h5py.File(path, "w") as file:
        file["exchange/theta"] = theta
        file["exchange/data"] = (30000 * np.exp(-integrals)).astype("u2") if counts else integrals
        if counts:
            file["exchange/data_white"] = np.full((2, 3, 64), 30000, "u2")


def reconstruct(source, output):
    run(Job(command="reconstruct", source=source, output=output, overwrite=True), lambda *_: None)


def fill_inbox(inbox, count, broken_share):
    """Scans of each kind in turn, all different; the broken ones have a file cut in half."""
    inbox.mkdir()
    broken = random.sample(range(count), round(count * broken_share))
    for index in range(count):
        kind, radius = KINDS[index % len(KINDS)], random.uniform(10, 24)
        if kind in ("sinogram", "counts"):
            write_cylinder(victim := inbox / f"{index:04d}.h5", radius, kind == "counts")
        else:
            write_cylinder(inbox.parent / "source.h5", radius)
            reconstruct(inbox.parent / "source.h5", inbox.parent / "source")
            victim = max(
                shutil.copytree(inbox.parent / "source" / kind, inbox / f"{index:04d}").iterdir()
            )
        if index in broken:
            os.truncate(victim, victim.stat().st_size // 2)


def start_batch(inbox, output, *options):
    command = [sys.executable, "-m", "ctfix", "batch", inbox, "-o", output, *OPTIONS, *options]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, start_new_session=True, **quiet)


def results_in(output):
    """Each result's files, verdict and float slices. DICOM's UIDs are new on every run."""
    return {
        folder.name: (
            sorted(str(path.relative_to(folder)) for path in folder.rglob("*")),
            (read_report(folder) or {}).get("verdict"),
            [hashlib.sha256(path.read_bytes()).digest() for path in sorted(folder.glob("tiff/*"))],
        )
        for folder in output.glob("[0-9]*")
    }


def kills(folder, count, kill_count=20):
    inbox, calm, killed = folder / "inbox", folder / "calm", folder / "killed"
    fill_inbox(inbox, count, broken_share=0.1)
    began = time.perf_counter()
    assert start_batch(inbox, calm, "--jobs", "2").wait() == 1
    seconds, expected = time.perf_counter() - began, results_in(calm)
    print(f"undisturbed: {len(expected)} results of {count} scans in {seconds:.0f} s")
    for kill in range(kill_count):
        batch = start_batch(inbox, killed, "--jobs", "2")
        time.sleep(random.uniform(0, 1.8 * seconds / kill_count))
        assert batch.poll() is None, "the batch ended before it could be killed"
        # In turn, the whole family at once and the parent alone.
        (os.killpg if kill % 2 else os.kill)(batch.pid, signal.SIGKILL)
        batch.wait()
        assert all(result == expected[name] for name, result in results_in(killed).items())
    print(f"after {kill_count} kills: {len(results_in(killed))} results, each of them whole")
    assert start_batch(inbox, killed, "--jobs", "2").wait() == 1
    assert results_in(killed) == expected
    assert not list(killed.rglob("*.ctfix-work"))
    print("after one more run: the same results, and no scratch files")


def idle(folder, count):
    """The finished results are copies of one real report, each stamped with its own scan."""
    inbox, output = folder / "inbox", folder / "results"
    fill_inbox(inbox, count, broken_share=0)
    report = read_report(folder / "source")
    options = Options(engine="cpu", input_kind="stack")
    for entry in plan(
        Job(command="batch", source=inbox, output=output, options=options), (), 0, {}
    ):
        entry.job.output.mkdir(parents=True)
        stamped = report | {"batch": asdict(entry.job.stamp)}
        (entry.job.output / "report.json").write_text(json.dumps(stamped, indent=1))
    began = time.perf_counter()
    assert start_batch(inbox, output).wait() == 0
    seconds = time.perf_counter() - began
    assert f"{count} scans, 0 to do" in (output / "batch.log").read_text()
    print(f"nothing to do over {count} finished scans: {seconds:.1f} s")


if __name__ == "__main__":
    trials = {"kills": (kills, 200), "idle": (idle, 2000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--scans", type=int)
    arguments = parser.parse_args()
    trial, scans = trials[arguments.trial]
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        trial(Path(temporary).resolve(), arguments.scans or scans)
