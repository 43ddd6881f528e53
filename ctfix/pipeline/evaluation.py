"""Scoring a result against a reference."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from skimage.metrics import structural_similarity

from ctfix.compute.threads import in_threads
from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.pipeline.snapshot import watch_files
from ctfix.pipeline.volumes import opened_volume
from ctfix.simulate.truth import TRUTH, is_simulated
from ctfix.stack.grey_scale import air_value


def evaluate(result: Path, reference: Path, match_level: bool) -> dict[str, Any]:
    """Score a result. A reference scan is reconstructed, unless it holds a simulation's truth."""
    open_truth = _opened_truth if is_simulated(reference) else opened_volume
    with opened_volume(result) as image, open_truth(reference) as truth:
        _check_comparable(result, image, reference, truth)
        return compare(image, truth, match_level)


@contextmanager
def _opened_truth(path: Path) -> Iterator[Volume]:
    with watch_files(lambda: [path]), h5py.File(path, "r", locking=False) as file:
        yield Volume.of(file[TRUTH], unit="1/mm")


def _check_comparable(result: Path, image: Volume, reference: Path, truth: Volume) -> None:
    if tuple(image.data.shape) != tuple(truth.data.shape) or min(truth.data.shape[1:]) < 8:
        raise InputError(
            f"{result} is {image.data.shape} and {reference} is {truth.data.shape}. "
            "Give volumes on one grid, at least 8 voxels wide."
        )
    if "unknown" not in (image.unit, truth.unit) and image.unit != truth.unit:
        raise InputError(f"{result} is in {image.unit}, {reference} in {truth.unit}. Use one unit.")


def compare(image: Volume, truth: Volume, match_level: bool = False) -> dict[str, Any]:
    """PSNR, SSIM and RMSE inside the inscribed circle, and the middle slice's line profiles.

    The peak is the reference's highest value above air. With ``match_level`` the result is first
    scaled to fit the reference, as is fair when their energies differ.
    """
    slices, rows, columns = truth.data.shape
    y, x = np.indices((rows, columns)) - np.reshape([rows - 1, columns - 1], (2, 1, 1)) / 2
    inside, air = np.hypot(y, x) <= min(rows, columns) / 2 - 2, air_value(truth)

    def above_air(index: int) -> list[np.ndarray]:
        return [(volume.data[index : index + 1][0] - air) * inside for volume in (image, truth)]

    peak = product = power = 0.0
    for own, true in map(above_air, range(slices)):
        peak = max(peak, float(true.max()))
        product, power = product + float(np.vdot(own, true)), power + float(np.vdot(true, true))
    if not peak or (match_level and not product):
        raise InputError("The result or the reference shows only air. Give another.")
    gain = power / product if match_level else 1.0

    def score(index: int) -> tuple[float, float]:
        own, true = above_air(index)
        similarity = structural_similarity(gain * own, true, data_range=peak)
        return np.square(gain * own - true, dtype=np.float64).sum(), similarity

    squares, similarity = np.mean(in_threads(score, range(slices)), axis=0).tolist()
    rmse = math.sqrt(squares / inside.sum())
    own, true = above_air(slices // 2)
    middle = {"result": gain * own + air, "reference": true + air}
    return {
        "psnr_db": -20 * math.log10(max(rmse / peak, 1e-10)),
        "ssim": similarity,
        "rmse": rmse,
        "unit": truth.unit,
        "gain": gain,
        "profiles": {
            "row": {name: one[rows // 2].tolist() for name, one in middle.items()},
            "column": {name: one[:, columns // 2].tolist() for name, one in middle.items()},
        },
    }
