"""The order of a bare array's axes, which nothing in the file may state."""

from dataclasses import replace

import h5py
import numpy as np

from ctfix.compute.spans import spread
from ctfix.data import Finding
from ctfix.io.readers.hdf5.arrays import Order
from ctfix.settings.profile import UserSettings

FEWEST_VIEWS = 16  # a shorter first axis, before a long one, counts detector rows
MOST_PIXELS = 1 << 23  # of the one sinogram that is looked at


def axis_order(
    frames: h5py.Dataset, angles: int | None, choices: UserSettings
) -> tuple[Order, list[Finding]]:
    """Views come first, unless the count of ``angles``, the keys or the data say otherwise."""
    shape = frames.shape
    if len(shape) not in (2, 3) or frames.dtype.kind not in "uif" or not frames.size:
        return "views", []
    order = _by_count(frames, angles) if angles else _without_angles(frames, choices)
    if order == "views":
        return order, []
    axes = ["row", "view", "column"] if order == "rows" else ["row", "column", "view"]
    note = f"The array of shape {shape} was read as [{', '.join(axes[-len(shape) :])}]"
    advice = f". If its first axis counts the views, add --set views={shape[0]}"
    return order, [Finding("info", note + (", to fit its angles." if angles else advice))]


def _by_count(frames: h5py.Dataset, views: int) -> Order:
    """A scan that was stopped has more angles than views, and by chance as many as columns."""
    shape = frames.shape
    if views == shape[0] or views not in shape or _sways_along_first_axis(frames):
        return "views"
    if len(shape) == 3 and views == shape[1]:
        return "rows"
    return "views" if len(shape) == 3 and frames.name == "/exchange/data" else "views last"


def _without_angles(frames: h5py.Dataset, choices: UserSettings) -> Order:
    shape, keys = frames.shape, choices.keys
    if views := replace(choices, profile=None).keys.views:  # given for this very scan
        return _by_count(frames, views)
    if len(shape) == 2:
        is_transposed = shape == (keys.columns, keys.views) != shape[::-1]
        if not is_transposed and frames.size <= MOST_PIXELS:
            is_transposed = not _sways_along_first_axis(frames) and _follows_sine(frames[()].T)
        return "views last" if is_transposed else "views"
    if shape[0] < FEWEST_VIEWS and shape[1] > 8 * max(shape[0], 4):
        return "rows"
    if shape[1] < 4 * FEWEST_VIEWS or shape[1] * shape[2] > MOST_PIXELS:
        return "views"
    is_by_rows = _follows_sine(frames[shape[0] // 2]) and not _sways_along_first_axis(frames)
    return "rows" if is_by_rows else "views"


def _sways_along_first_axis(frames: h5py.Dataset) -> bool:
    if len(frames) < FEWEST_VIEWS:
        return False
    views = spread(len(frames), FEWEST_VIEWS)
    lines = frames[views] if frames.ndim == 2 else frames[views, frames.shape[1] // 2]
    return _sway(lines) is not None


def _follows_sine(image: np.ndarray) -> bool:
    """Whether the image is a sinogram of half a turn or a whole one, ``[view, column]``."""
    if (centres := _sway(image)) is None or len(centres) < FEWEST_VIEWS:
        return False
    turns = (np.arange(len(centres)) * arc / len(centres) for arc in (np.pi, 2 * np.pi))
    bases = (np.stack([np.ones(len(turn)), np.cos(turn), np.sin(turn)], 1) for turn in turns)
    misfit = min(np.std(centres - basis @ np.linalg.lstsq(basis, centres)[0]) for basis in bases)
    return bool(misfit < 0.1 * np.std(centres))


def _sway(image: np.ndarray) -> np.ndarray | None:
    """Each line's centre of mass, if the lines hold one mass that moves, as a sinogram's do."""
    lines = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
    air = np.median(lines[:, [0, -1]])
    is_bright = air > lines.mean() and lines.min() >= 0  # counts or transmission
    lines = -np.log(np.maximum(lines / air, 1e-3)) if is_bright else lines - air
    mass = lines.sum(axis=1)
    if not mass.min() > 0.8 * mass.max():
        return None
    centres = lines @ np.arange(lines.shape[1]) / mass
    return centres if np.ptp(centres) > 1 else None
