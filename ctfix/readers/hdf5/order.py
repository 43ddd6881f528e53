"""The order of a bare array's axes, which nothing in the file may state."""

import h5py
import numpy as np

from ctfix.data import Finding
from ctfix.readers.hdf5.arrays import Order

FEWEST_VIEWS = 16  # a shorter axis, beside one that is long enough, counts detector rows


def axis_order(frames: h5py.Dataset, views: int | None, is_certain: bool) -> Order:
    """Views come first unless their count, or without angles the data, says otherwise.

    ``views`` is certain if it counts the file's angles; a profile's may be for other scans.
    """
    shape = frames.shape
    if len(shape) not in (2, 3) or views == shape[0] or frames.dtype.kind not in "uif":
        return "views"
    if is_certain:
        is_by_rows = views == shape[1] and len(shape) == 3
        return "rows" if is_by_rows else "views last" if views == shape[-1] else "views"
    if len(shape) == 2:
        return "views last" if views == shape[1] else "views"
    is_short = shape[0] < FEWEST_VIEWS and 8 * max(shape[0], 4) < shape[1]
    return "rows" if views == shape[1] or is_short or _holds_sinograms(frames) else "views"


def order_findings(frames: h5py.Dataset, order: Order) -> list[Finding]:
    if order == "views":
        return []
    axes = (
        ["row", "view", "column"] if order == "rows" else ["row", "column", "view"][-frames.ndim :]
    )
    note = (
        f"The array of shape {frames.shape} was read as [{', '.join(axes)}]. "
        f"If its first axis counts the views, add --set views={len(frames)}"
    )
    return [Finding("info", note)]


def _holds_sinograms(frames: h5py.Dataset) -> bool:
    """Whether the sample's shadow sways to and fro along the second axis, and not along the first.

    Over half a turn or more, the centre of mass of a sinogram's lines follows a sine.
    """
    count, height, _ = frames.shape
    if height < 4 * FEWEST_VIEWS or (frames.chunks and np.prod(frames.chunks[:2]) > 4 * height):
        return False
    views = np.unique(np.linspace(0, count - 1, FEWEST_VIEWS).astype(int))
    return _sways(frames[count // 2]) and not _sways(frames[views, height // 2], strictly=False)


def _sways(image: np.ndarray, strictly: bool = True) -> bool:
    """Whether each line holds the same mass while it moves; ``strictly``, along a sine."""
    lines = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
    air = np.median(lines[:, [0, -1]])
    if air > np.median(lines) and lines.min() >= 0:  # counts or transmission
        lines, air = -np.log(np.maximum(lines / air, 1e-3)), np.float64(0)
    mass = (lines - air).sum(axis=1)
    if not mass.min() > 0.9 * mass.max():
        return False
    centre = (lines - air) @ np.arange(lines.shape[1]) / mass
    if np.ptp(centre) < 1:
        return False
    turns = (np.arange(len(centre)) * arc / len(centre) for arc in (np.pi, 2 * np.pi))
    bases = (np.stack([np.ones(len(turn)), np.cos(turn), np.sin(turn)], 1) for turn in turns)
    misfit = min(np.std(centre - basis @ np.linalg.lstsq(basis, centre)[0]) for basis in bases)
    return not strictly or bool(misfit < 0.1 * np.std(centre))
