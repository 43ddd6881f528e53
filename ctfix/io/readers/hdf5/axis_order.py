"""Guessing the order of an array's axes when the file does not state it."""

import h5py
import numpy as np

from ctfix.compute.spans import spread
from ctfix.data import Finding
from ctfix.io.readers.hdf5.arrays import Order
from ctfix.settings.profile import UserSettings

MIN_VIEWS = 16  # a shorter first axis, before a long one, counts detector rows
MAX_PIXELS = 1 << 23  # of the one sinogram that is looked at


def find_axis_order(
    frames: h5py.Dataset, angles: int | None, user: UserSettings
) -> tuple[Order, list[Finding]]:
    """Views come first, unless the count of ``angles``, the keys or the data say otherwise."""
    shape = frames.shape
    if len(shape) not in (2, 3) or frames.dtype.kind not in "uif" or not frames.size:
        return "views", []
    order = _order_by_view_count(frames, angles) if angles else _order_without_angles(frames, user)
    if order == "views":
        return order, []
    axes = ["row", "view", "column"] if order == "rows" else ["row", "column", "view"]
    note = f"The array of shape {shape} was read as [{', '.join(axes[-len(shape) :])}]"
    advice = f". If its first axis counts the views, add --set views={shape[0]}"
    return order, [Finding("info", note + (", to fit its angles." if angles else advice))]


def _order_by_view_count(frames: h5py.Dataset, views: int) -> Order:
    """Find the axis of length ``views``. Lengths may match by chance, so the data count too."""
    shape = frames.shape
    if views == shape[0] or views not in shape or _has_views_first(frames):
        return "views"
    if len(shape) == 3 and views == shape[1]:
        return "rows"
    return "views" if len(shape) == 3 and frames.name == "/exchange/data" else "views last"


def _order_without_angles(frames: h5py.Dataset, user: UserSettings) -> Order:
    shape, keys = frames.shape, user.keys
    if views := user.without_profile().keys.views:  # given for this very scan
        return _order_by_view_count(frames, views)
    if len(shape) == 2:
        is_transposed = shape == (keys.columns, keys.views) != shape[::-1]
        if not is_transposed and frames.size <= MAX_PIXELS:
            is_transposed = not _has_views_first(frames) and _is_sinogram(frames[()].T)
        return "views last" if is_transposed else "views"
    if shape[0] < MIN_VIEWS and shape[1] > 8 * max(shape[0], 4):
        return "rows"
    if shape[1] < 4 * MIN_VIEWS or shape[1] * shape[2] > MAX_PIXELS:
        return "views"
    is_by_rows = _is_sinogram(frames[shape[0] // 2]) and not _has_views_first(frames)
    return "rows" if is_by_rows else "views"


def _has_views_first(frames: h5py.Dataset) -> bool:
    """Whether the middle row changes along the first axis as a sinogram does."""
    if len(frames) < MIN_VIEWS:
        return False
    views = spread(len(frames), MIN_VIEWS)
    lines = frames[views] if frames.ndim == 2 else frames[views, frames.shape[1] // 2]
    return _moving_centres(lines) is not None


def _is_sinogram(image: np.ndarray) -> bool:
    """Whether the centre of mass in ``[view, column]`` follows a sine of half a turn or a turn."""
    if (centres := _moving_centres(image)) is None or len(centres) < MIN_VIEWS:
        return False
    turns = (np.arange(len(centres)) * arc / len(centres) for arc in (np.pi, 2 * np.pi))
    bases = (np.stack([np.ones(len(turn)), np.cos(turn), np.sin(turn)], 1) for turn in turns)
    misfit = min(np.std(centres - basis @ np.linalg.lstsq(basis, centres)[0]) for basis in bases)
    return bool(misfit < 0.1 * np.std(centres))


def _moving_centres(image: np.ndarray) -> np.ndarray | None:
    """Each line's centre of mass; None unless the mass is constant and moves, as in a sinogram."""
    lines = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
    air = np.median(lines[:, [0, -1]])
    is_bright = air > lines.mean() and lines.min() >= 0  # counts or transmission
    lines = -np.log(np.maximum(lines / air, 1e-3)) if is_bright else lines - air
    mass = lines.sum(axis=1)
    if not mass.min() > 0.8 * mass.max():
        return None
    centres = lines @ np.arange(lines.shape[1]) / mass
    return centres if np.ptp(centres) > 1 else None
