"""Resampling frames from the real detector to an ideal one: steady, upright, flat, unflipped.

The keys describe the frames as stored, so flipping comes last.
"""

import math
from dataclasses import replace

import numpy as np

from ctfix.compute.arrays import flip
from ctfix.compute.blocks import ArrayT
from ctfix.compute.spans import spread
from ctfix.geometry import CircularGeometry
from ctfix.geometry.scan import binned_position
from ctfix.operators import CircularProjector, Projector
from ctfix.prepare import pixels
from ctfix.scan import Frames
from ctfix.settings.profile import Keys


def axis_column(keys: Keys) -> float:
    """The centre of rotation as a column; the detector's middle while it is still unknown."""
    return ((keys.columns or 1) - 1) / 2 if keys.axis_column == "auto" else keys.axis_column


def centre_row(keys: Keys) -> float:
    """The row that is level with the source; by default the middle one."""
    return ((keys.rows or 1) - 1) / 2 if keys.centre_row is None else keys.centre_row


def fan_angles_rad(keys: Keys) -> np.ndarray:
    """The angle between each stored column's ray and the ray through the axis."""
    along = (np.arange(keys.columns or 0) - axis_column(keys)) * keys.pitch_mm[1]
    if keys.beam == "parallel" or not keys.source_to_detector_mm:
        return np.zeros_like(along)
    ratio = along / keys.source_to_detector_mm
    return ratio if keys.detector == "curved" else np.arctan(ratio)


def fan_tangent(keys: Keys, width_mm: float) -> float:
    """The tangent of half the fan angle that a width on the detector spans; 0 if parallel."""
    if keys.beam == "parallel" or not keys.source_to_detector_mm:
        return 0.0
    return width_mm / 2 / keys.source_to_detector_mm


def tilt_matrix(keys: Keys) -> np.ndarray:
    """The matrix from (column, row, 1) on the upright detector to the tilted one."""
    tilt = 0 if keys.axis_tilt_deg == "auto" else math.radians(keys.axis_tilt_deg)
    aspect = keys.pitch_mm[0] / keys.pitch_mm[1]
    cosine, sine = math.cos(tilt), math.sin(tilt)
    matrix = np.array([[cosine, -sine * aspect, 0], [sine / aspect, cosine, 0], [0, 0, 1]])
    pivot = np.array([axis_column(keys), ((keys.rows or 1) - 1) / 2])
    matrix[:2, 2] = pivot - matrix[:2, :2] @ pivot
    return matrix


def rectify(
    frames: Frames[ArrayT], keys: Keys, warps: np.ndarray | None, flatten: bool
) -> Frames[ArrayT]:
    """Undo the axis tilt, each view's warp and, if ``flatten``, the curvature, in one step."""
    count, height, width = frames.shape
    is_curved = flatten and keys.detector == "curved"
    if warps is None and keys.axis_tilt_deg in (0, "auto") and not is_curved:
        return frames
    matrices = np.broadcast_to(np.eye(3) if warps is None else warps, (count, 3, 3))
    level = centre_row(keys)  # a curved detector's rows are squeezed towards it
    matrices = matrices @ tilt_matrix(keys) @ _row_shift(level)
    x, squeeze = np.arange(width, dtype=float), np.ones(width)
    if is_curved:
        columns, flat_axis = _flat_columns(keys)
        per_radian = (keys.source_to_detector_mm or 0) / keys.pitch_mm[1]
        fan = np.arctan((np.arange(columns) - flat_axis) / per_radian)
        x = axis_column(keys) + fan * per_radian
        squeeze = np.cos(fan) if keys.beam == "cone" else np.ones(columns)

    def source_rows(views: np.ndarray, y: np.ndarray) -> tuple[int, int]:
        ends = np.outer(y[[0, -1]], squeeze)
        outline = np.array([[u, v, 1] for u in x[[0, -1]] for v in (ends.min(), ends.max())])
        mapped = matrices[views] @ outline.T
        reached = mapped[:, 1] / mapped[:, 2]
        start = int(np.clip(reached.min() - 1, 0, height - 1))
        return start, int(np.clip(reached.max() + 3, start + 1, height))

    def read(views: np.ndarray, rows: slice) -> ArrayT:
        y = np.arange(height, dtype=float)[rows] - level
        start, stop = source_rows(views, y)
        block = frames.read(views, slice(start, stop))
        return pixels.resample(block, _row_shift(-start) @ matrices[views], x, y, squeeze)

    probes = (source_rows(np.arange(count), np.array([row - level])) for row in spread(height, 5))
    fewest_rows = max(stop - start for start, stop in probes)
    return replace(frames, shape=(count, height, len(x)), read=read, fewest_rows=fewest_rows)


def _row_shift(rows: float) -> np.ndarray:
    return np.array([[1, 0, 0], [0, 1, rows], [0, 0, 1]], float)


def unflip(frames: Frames[ArrayT], keys: Keys) -> Frames[ArrayT]:
    """Apply the keys ``flip_rows`` and ``flip_columns``."""
    axes = (1,) * keys.flip_rows + (2,) * keys.flip_columns
    height = frames.shape[1]

    def read(views: np.ndarray, rows: slice) -> ArrayT:
        start, stop, _ = rows.indices(height)
        rows = slice(height - stop, height - start) if keys.flip_rows else rows
        return flip(frames.read(views, rows), axes)

    return replace(frames, read=read) if axes else frames


def binned_keys(keys: Keys, down: int, across: int) -> Keys:
    """The keys that describe frames binned by ``down`` x ``across``, with a grid as coarse."""
    assert keys.rows and keys.columns
    return keys.model_copy(
        update={
            "rows": keys.rows // down,
            "columns": keys.columns // across,
            "pixel_mm": (keys.pitch_mm[0] * down, keys.pitch_mm[1] * across),
            "axis_column": binned_position(axis_column(keys), across),
            "centre_row": binned_position(centre_row(keys), down),
            "size": keys.size and max(1, keys.size // across),
            "voxel_mm": keys.voxel_mm and keys.voxel_mm * across,
        }
    )


def binned_warps(warps: np.ndarray | None, down: int, across: int) -> np.ndarray | None:
    """Convert `Scan.warps` to the coordinates of binned frames."""
    unbinning = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    return None if warps is None else np.linalg.inv(unbinning) @ warps @ unbinning


def ideal_projector(keys: Keys, angles_rad: np.ndarray) -> CircularProjector:
    """The geometry of the frames after `rectify` and `unflip`, with the keys' voxel grid."""
    assert keys.beam and keys.rows and keys.columns
    columns, axis = keys.columns, axis_column(keys)
    if keys.detector == "curved":
        columns, axis = _flat_columns(keys)
    geometry = CircularGeometry.create(
        keys.beam,
        angles_rad=angles_rad,
        rows=keys.rows,
        columns=columns,
        row_mm=keys.pitch_mm[0],
        column_mm=keys.pitch_mm[1],
        axis_column=columns - 1 - axis if keys.flip_columns else axis,
        centre_row=keys.rows - 1 - centre_row(keys) if keys.flip_rows else centre_row(keys),
        source_to_axis_mm=keys.source_to_axis_mm or math.inf,
        source_to_detector_mm=keys.source_to_detector_mm or math.inf,
    )
    return Projector(geometry, geometry.default_grid(keys.size, keys.voxel_mm))


def _flat_columns(keys: Keys) -> tuple[int, float]:
    """Width and axis of the flat detector of the same pitch that a curved one covers."""
    per_radian = (keys.source_to_detector_mm or 0) / keys.pitch_mm[1]
    left, right = np.tan(fan_angles_rad(keys)[[0, -1]]) * per_radian
    axis = axis_column(keys) + math.floor(-left - axis_column(keys) + 1e-9)
    return math.floor(axis + right + 1e-9) + 1, axis
