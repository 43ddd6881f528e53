"""Adapt the truncation models to a kind of object that they never saw: logs of wood.

python benchmarks/adaptation.py [--steps N]

It runs ``ctfix train`` as a lab would, and scores other logs with half their radius cut off.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from simulated import full_turn
from truncation_quality import BACKEND, cut, uncut

from ctfix.corrections import Request
from ctfix.data import Projections, Volume
from ctfix.pipeline.evaluation import compare
from ctfix.pipeline.steps import as_volume, run_correction

SIZE = 320


def logs(count, seed):
    """Growth rings around light heartwood, with a wet rim: there is no air to go by."""
    rng, A = np.random.default_rng(seed), full_turn("fan", SIZE, 360, 1.0, 2000, rows=count)
    y, x = np.indices((A.grid.size,) * 2) / (A.grid.size / 2) - 1
    images = []
    for _ in range(count):
        place = x + 1j * y - complex(*rng.normal(0, 0.03, 2))
        age = np.abs(place) * (1 + 0.05 * np.cos(2 * np.angle(place) + rng.uniform(0, 7))) / 0.88
        growth = (age * rng.uniform(12, 20) + 0.3 * np.sin(9 * age + rng.uniform(0, 7))) % 1
        images.append(
            0.01 * (age < 1) * (0.35 + 0.5 * growth**3 + 0.7 * (age > rng.uniform(0.7, 0.8)))
        )
    return Projections(A.forward(np.float32(images))[:], A.geometry, A.grid)


def score(whole, method, weights):
    narrow = cut(whole, 0.5)
    subject = as_volume(narrow, BACKEND) if method == "pidnet" else narrow
    corrected, _ = run_correction(
        "truncation", subject, BACKEND, Request(method=method, weights=weights)
    )
    return compare(Volume.of(as_volume(corrected, BACKEND).data), uncut(whole, narrow))["psnr_db"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    some, others, held_out = logs(24, 1), logs(24, 2), logs(8, 3)
    volumes = {
        "truncated": as_volume(cut(some, 0.5), BACKEND),
        "clean": uncut(others, cut(others, 0.5)),
        "whole": as_volume(others, BACKEND),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, volume in volumes.items():
            tifffile.imwrite(f"{folder}/{name}.tif", volume.data[:])
        for method, names in (("pidnet", ["truncated", "clean"]), ("auto", ["whole"])):
            weights = Path(folder) / f"{method}.safetensors"
            command = [sys.executable, "-m", "ctfix", "train", "truncation", "-o", weights]
            data = [f"--{name}={folder}/{name}.tif" for name in names]
            subprocess.run([*command, *data, f"--steps={steps}"], check=True)
            shipped, adapted = (score(held_out, method, chosen) for chosen in (None, weights))
            print(
                f"--method {method}: {shipped:.1f} dB as shipped, {adapted:.1f} dB adapted",
                flush=True,
            )


if __name__ == "__main__":
    main()
