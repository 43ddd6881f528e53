"""Whole commands on counts with the ``cuda`` engine, their frames prepared on the GPU or the CPU.

The axis, tilt and rings are left to ctfix. Each time is the second of two runs in a process of its
own, which includes its start, its files and its report.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from speed_cpu import write_lab_scan
from timing import cost_of

# No option prepares frames on the CPU beside this engine: that is what a failed self-test does.
PROGRAM = """
import sys
from ctfix.cli import main
from ctfix.pipeline import steps
if sys.argv.pop(1) == "cpu":
    steps.choose_preparation_device = lambda *_: "cpu"
main()
"""


def main(folder, size, views):
    write_lab_scan(folder, size, views)
    line = ["reconstruct", "scan.h5", "--profile", "scan.yaml", "--engine", "cuda", "-o", "out"]
    for device in ("cuda", "cpu"):
        for _ in range(2):
            seconds, _, peak_mb = cost_of([sys.executable, "-c", PROGRAM, device, *line], folder)
            stages = json.loads((folder / "out/report.json").read_text())["seconds"]
            shutil.rmtree(folder / "out")
        print(f"prepared on {device:<5}{seconds:7.2f} s{peak_mb:7.0f} MB  {stages}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--views", type=int, default=1440)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), **vars(parser.parse_args()))
