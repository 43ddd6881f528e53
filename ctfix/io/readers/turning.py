"""The key ``turn_frames_deg``: frames from a detector that is mounted on its side or inverted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ctfix.compute.spans import split
from ctfix.scan import Frames, Scan

# Turning a few rows reads whole frames, which are dropped again after this many pixels.
_PIXELS_AT_ONCE = 1 << 20


def turn_scan(scan: Scan, degrees: int) -> Scan:
    """The scan as if its frames had been stored turned clockwise by ``degrees``."""
    if not degrees:
        return scan
    _, rows, columns = scan.frames.shape
    to_turned = _turning_matrix(rows, columns, degrees)
    # A stored column becomes a row after a quarter turn, and then says nothing of the axis.
    axis = scan.stored_axis_column if degrees == 180 else None
    return replace(
        scan,
        frames=turn_frames(scan.frames, degrees),
        flats={view: turn_frames(flats, degrees) for view, flats in scan.flats.items()},
        darks=scan.darks and turn_frames(scan.darks, degrees),
        metadata=_turn_keys(scan.metadata, rows, columns, degrees),
        hints=_turn_keys(scan.hints, rows, columns, degrees),
        stored_axis_column=None if axis is None else columns - 1 - axis,
        warps=None if scan.warps is None else to_turned @ scan.warps @ np.linalg.inv(to_turned),
    )


def turn_frames(frames: Frames, degrees: int) -> Frames:
    """Turn each frame clockwise as it is read."""
    count, height, width = frames.shape

    def read_inverted(views: np.ndarray, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(height)
        block = frames.read(views, slice(height - stop, height - start))
        return block[:, ::-step, ::-1].copy()

    def read_sideways(views: np.ndarray, rows: slice) -> np.ndarray:
        step = max(frames.chunk_frames, _PIXELS_AT_ONCE // (height * width))
        pieces = [
            np.rot90(frames.read(views[span], slice(None)), -degrees // 90, (1, 2))[:, rows].copy()
            for span in split(len(views), step)
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    if degrees == 180:
        return replace(frames, read=read_inverted)
    shape = count, width, height
    return replace(frames, shape=shape, read=read_sideways, reads_whole_frames=True)


def _turning_matrix(rows: int, columns: int, degrees: int) -> np.ndarray:
    """The matrix from (column, row, 1) in a stored frame to the same pixel in the turned one."""
    upper = {
        90: [[0, -1, rows - 1], [1, 0, 0]],
        180: [[-1, 0, columns - 1], [0, -1, rows - 1]],
        270: [[0, 1, 0], [-1, 0, columns - 1]],
    }
    return np.array([*upper[degrees], [0, 0, 1]], float)


def _turn_keys(keys: Mapping[str, Any], rows: int, columns: int, degrees: int) -> dict[str, Any]:
    """Convert keys that describe the stored frames so that they describe the turned ones.

    The pitch is left to `ctfix.settings.resolve`, which turns it whichever source it came from.
    """
    if degrees == 180:
        sides = {"axis_column": columns, "centre_row": rows}
        mirrored = (key for key in sides if isinstance(keys.get(key), int | float))
        return {**keys, **{key: sides[key] - 1 - keys[key] for key in mirrored}}
    flips = {"flip_columns": "flip_rows", "flip_rows": "flip_columns"}
    invalidated = ("axis_column", "axis_tilt_deg", "centre_row")
    return {flips.get(key, key): value for key, value in keys.items() if key not in invalidated}
