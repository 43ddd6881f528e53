"""Every command and correction as a user runs it, on a small scan and one of 20 times the rays.

python benchmarks/speed_commands.py [--engine NAME] [--memory SIZE] [WORD]

The scans are cone-beam counts from ``ctfix simulate``; the axis, tilt and rings are left to ctfix.
WORD picks the rows whose titles hold it. A row's peak memory and stages are the large run's.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from timing import cost_of

SIZES = {"small": (256, 32, 360), "large": (1024, 64, 900)}  # columns, rows, views
FIELD_MM = 25.6
SAMPLES = {
    "clean": "--object animal",
    "cut": "--object foam --truncate 0.4",
    "part": "--object casting --material aluminium --insert iron",
    "pins": "--object animal --insert titanium",
}
ROWS = {
    "reconstruct": "reconstruct clean.h5 --format tiff",
    "reconstruct, 16-bit TIFF": "reconstruct clean.h5 --format tiff16",
    "reconstruct, DICOM": "reconstruct clean.h5 --format dicom",
    "reconstruct, one slice": "reconstruct clean.h5 --slices 16:17",
    "reconstruct --correct auto, clean": "reconstruct clean.h5 --correct auto",
    "truncation": "truncation cut.h5",
    "truncation, extrapolate": "truncation cut.h5 --method extrapolate",
    "truncation, stack": "truncation cut/tiff",
    "truncation, stack, pidnet": "truncation cut/tiff --method pidnet",
    "metal, part, --denoise": "metal part.h5 --denoise",
    "metal, part, linearise": "metal part.h5 --method linearise",
    "metal, part, dual-domain": "metal part.h5 --method dual-domain",
    "metal, part, stack, --denoise": "metal part/tiff --set kvp=160 --denoise",
    "metal, pins": "metal pins.h5",
    "metal, pins, nmar": "metal pins.h5 --method nmar",
    "metal, pins, stack": "metal pins/tiff --set kvp=160",
    "batch, the clean scan": "batch inbox --settle 0 --nice 0",
}
WITHOUT_RESULT = {"inspect": "inspect clean.h5", "evaluate": "evaluate clean clean.h5"}


def ctfix(folder, line):
    return cost_of([sys.executable, "-m", "ctfix", *line.split()], folder)


def make_inputs(folder, size, engine):
    """Each sample's scan and its plain reconstruction; returns the longest simulation's time."""
    columns, rows, views = size
    keys = {"columns": columns, "rows": rows, "views": views, "pixel_mm": 4 * FIELD_MM / columns}
    scanner = " ".join(f"--set {key}={value}" for key, value in (keys | {"kvp": 160}).items())
    (folder / "inbox").mkdir(parents=True)
    times = []
    for name, sample in SAMPLES.items():
        times.append(ctfix(folder, f"simulate {name}.h5 {sample} --profile microct {scanner}"))
        ctfix(folder, f"reconstruct {name}.h5 -o {name} --format tiff --engine {engine}")
    shutil.copy(folder / "clean.h5", folder / "inbox")
    return max(times)


def timed_with_stages(folder, line):
    total = ctfix(folder, f"{line} -o out")
    report = json.loads(next((folder / "out").rglob("report.json")).read_text())
    shutil.rmtree(folder / "out")
    applied = [one["method"] for one in report["corrections"] if one["applied"]]
    stages = ", ".join(f"{name} {value:.1f}" for name, value in report["seconds"].items())
    return total, f"{total.peak_mb:.0f} MB; {stages}; {' and '.join(applied) or 'not corrected'}"


def show(title, costs, remark=""):
    print(f"{title:<36}{''.join(f'{cost.seconds:8.2f}' for cost in costs)}  {remark}", flush=True)


def main(top, engine, memory, word):
    options = f"--engine {engine}" + (f" --memory {memory}" if memory else "")
    folders = [top / name for name in SIZES]
    print(f"{'Seconds':<36}{''.join(f'{name:>8}' for name in SIZES)}")
    show("import torch", [cost_of([sys.executable, "-c", "import torch"], top)])
    for line in ("--help", "profiles", "doctor", f"demo --engine {engine}"):
        show(line.split()[0], [ctfix(top, line)])
    show("simulate", [make_inputs(top / name, size, engine) for name, size in SIZES.items()])
    for title, line in WITHOUT_RESULT.items():
        show(title, [ctfix(folder, line) for folder in folders])
    for title, line in ROWS.items():
        if word in title:
            runs = [timed_with_stages(folder, f"{line} {options}") for folder in folders]
            show(title, [total for total, _ in runs], runs[-1][1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--memory")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), **vars(parser.parse_args()))
