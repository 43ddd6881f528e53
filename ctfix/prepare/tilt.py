"""The lean of the rotation axis: the turn of the frames that makes opposite ones mirror images."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctfix.prepare.conjugates import Pairs
from ctfix.prepare.detector import axis_column, centre_row, tilt_matrix
from ctfix.prepare.kernels import resample
from ctfix.profile import Keys

TILE = 16
MAX_TILT_DEG, MAX_INEXACT_TILT_DEG = 10, 5


@dataclass(frozen=True)
class Lean:
    axis_column: float
    tilt_deg: float
    error_deg: float  # one standard error


def fit_lean(pairs: Pairs, keys: Keys, is_exact: bool) -> Lean:
    """Gauss-Newton from the keys' axis, coarse to fine.

    In a cone, opposite rays cross the sample at different heights. Unless the pairs are exact
    mirror images, each tile is therefore free to stretch away from the source's level.
    """
    column, tilt, error = axis_column(keys), 0.0, math.inf
    most = MAX_TILT_DEG if is_exact else MAX_INEXACT_TILT_DEG
    for blur in (4.0, 1.5):
        front, back = (
            ndimage.gaussian_filter(side, (0, blur, blur), mode="nearest")
            for side in (pairs.front, pairs.back)
        )
        for _ in range(8):
            pose = keys.model_copy(update={"axis_column": column, "axis_tilt_deg": tilt})
            smooth = Pairs(front, back, pairs.front_seen, pairs.back_seen)
            step, error = _step(_tile_moments(smooth, pose, blur, is_exact), is_exact)
            column, tilt = column + step[0], tilt + step[1]
            if abs(tilt) > most or not 0 < column < front.shape[2]:
                return Lean(axis_column(keys), 0.0, math.inf)
            if np.abs(step).max() < 3e-3:
                break
    return Lean(float(column), float(tilt), error)


def _tile_moments(pairs: Pairs, keys: Keys, blur: float, is_exact: bool) -> np.ndarray:
    """Per pair and tile, products of the mismatch's change with axis, tilt, stretch, and itself."""
    _, height, width = pairs.front.shape
    axis, matrix = axis_column(keys), tilt_matrix(keys)
    across = np.arange(max(int(min(axis, width - 1 - axis)), 2)) + 0.5
    across = np.concatenate([-across[::-1], across])
    y = np.repeat(np.arange(height, dtype=float)[:, None], len(across), axis=1)
    up, aspect = (height - 1) / 2 - y, keys.pitch_mm[0] / keys.pitch_mm[1]
    lean = abs(matrix[0, 1]) * np.abs(up) + 2 * blur, abs(matrix[1, 0]) * np.abs(across) + 2 * blur
    is_inside = (np.abs(across) < across[-1] - lean[0]) & (np.abs(up) < height / 2 - lean[1])
    columns = np.clip(np.rint(axis + across).astype(int), 0, width - 1)
    moments = []
    for index in range(len(pairs.front)):
        front, back = np.empty((2, *y.shape), np.float32)
        resample(pairs.front[index], matrix, axis + across, y, front)
        resample(pairs.back[index], matrix, axis - across, y, back)
        if not is_exact:  # so that a stretch of several rows is a small change
            front, back = ndimage.gaussian_filter1d([front, back], TILE / 2, 1, mode="nearest")
        is_seen = pairs.front_seen[index][:, columns] & pairs.back_seen[index][:, columns[::-1]]
        down, right = np.gradient(front + back)
        turning = np.radians(right * up * aspect + down * across / aspect)
        stretching = down * (y - centre_row(keys)) / height
        terms = np.stack([right, turning, stretching, front - back]) * (is_inside & is_seen)
        terms = np.pad(terms, ((0, 0), (0, -height % TILE), (0, -len(across) % TILE)))
        tiles = terms.reshape(4, -1, TILE, terms.shape[2] // TILE, TILE).transpose(1, 3, 0, 2, 4)
        tiles = tiles.reshape(-1, 4, TILE * TILE)
        moments.append(tiles @ tiles.swapaxes(1, 2))
    return np.stack(moments)


def _step(moments: np.ndarray, is_exact: bool) -> tuple[np.ndarray, float]:
    """The change of (axis, tilt) that most reduces the mismatch, and the tilt's standard error."""
    pair_count, moments = len(moments), moments.reshape(-1, 4, 4)
    slopes, mismatch = moments[:, 0, 0] + moments[:, 2, 2], moments[:, 3, 3]
    tiny = 1e-9 * slopes.max() + 1e-30
    if not is_exact:
        free = moments[:, 2]
        moments = moments - free[:, :, None] * free[:, None] / (free[:, 2, None, None] + tiny)
    # Tiles that no small shift can match hold something else, such as a stripe.
    misfit = np.maximum(moments[:, 3, 3], 0) / (slopes + tiny)
    order = np.argsort(misfit)
    usual = misfit[order][np.searchsorted(np.cumsum(slopes[order]), 0.8 * slopes.sum())]
    weights = 1 / (1 + misfit / (4 * usual + 1e-3))
    weighted = moments * weights[:, None, None]
    normal = weighted[:, :2, :2].sum(axis=0)
    if np.linalg.det(normal) <= 1e-9 * normal[0, 0] * normal[1, 1] + 1e-30:
        return np.zeros(2), math.inf
    inverse = np.linalg.inv(normal)
    step = -inverse @ weighted[:, :2, 3].sum(axis=0)
    pulls = (weighted[:, :2, 3] + weighted[:, :2, :2] @ step) @ inverse[1]
    # The pairs are much alike, so they count once. A cone's own mismatch does not average out at
    # all: in a smooth sample it passes for half the tilt that would cause as much.
    scatter = 2 * np.sum(pulls.reshape(pair_count, -1).sum(axis=0) ** 2)
    unexplained = min(weights @ moments[:, 3, 3], weights @ (mismatch - moments[:, 3, 3]))
    return step, math.sqrt(scatter + max(unexplained, 0) * inverse[1, 1] / 4)
