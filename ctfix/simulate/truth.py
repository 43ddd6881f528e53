"""Where a simulated scan's file keeps its ground truth. This module needs no PyTorch."""

from pathlib import Path

import h5py

TRUTH = "ctfix/truth"


def is_simulated(path: Path) -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with h5py.File(path, "r", locking=False) as file:
        return TRUTH in file
