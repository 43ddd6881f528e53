"""Finding the axis tilt: the rotation of the frames that makes opposite views mirror images."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from ctfix.prepare.conjugate_rays import ConjugatePairs
from ctfix.prepare.detector import axis_column, centre_row, tilt_matrix
from ctfix.prepare.resample import resample_frames
from ctfix.settings.profile import Keys

TILE = 16  # pixels a side; the mismatch is weighed tile by tile
ROW_STEP = 4  # the mismatch is blurred over this many rows, and kept once for them
BLURS, MAX_STEPS, SMALL_STEP = (4.0, 1.5), 8, 3e-3  # of the fit: its sigmas, and when it stops
MAX_TILT_DEG, MAX_INEXACT_TILT_DEG = 10, 5
USUAL_TILT_DEG = 0.5  # a measurement with a larger error is worse than assuming no tilt
# The share of the mismatch that may bias all tiles alike. It matters for nearly round outlines.
COHERENT_SHARE = 0.01
# The terms of the fit: the mismatch's derivatives by three parameters, and the mismatch itself.
AXIS, TILT, STRETCH, MISMATCH = range(4)


@dataclass(frozen=True)
class TiltEstimate:
    axis_column: float
    tilt_deg: float = 0.0
    error_deg: float = math.inf  # one standard error

    @property
    def likeliest_deg(self) -> float:
        """The tilt, shrunk by its share of noise; 0 unless it passes Akaike's criterion."""
        power, noise = self.tilt_deg**2, self.error_deg**2
        is_shown = power > 2 * noise and self.error_deg < USUAL_TILT_DEG
        return self.tilt_deg * power / (power + noise) if is_shown else 0.0


def fit_axis_tilt(pairs: ConjugatePairs, keys: Keys, is_exact: bool) -> TiltEstimate:
    """Fit the axis column and tilt by Gauss-Newton steps, coarse to fine, from the keys' column.

    In a cone, opposite rays cross the sample at different heights. Unless the pairs are exact
    mirror images, each tile is therefore free to stretch away from the source's level.
    """
    column, tilt, error = axis_column(keys), 0.0, math.inf
    most = MAX_TILT_DEG if is_exact else MAX_INEXACT_TILT_DEG
    for blur in BLURS:
        blurred = partial(ndimage.gaussian_filter, sigma=(0, blur, blur), mode="nearest")
        smooth = replace(pairs, front=blurred(pairs.front), back=blurred(pairs.back))
        for _ in range(MAX_STEPS):
            pose = keys.model_copy(update={"axis_column": column, "axis_tilt_deg": tilt})
            moments = _tile_moments(_linearise(smooth, pose, blur))
            step, error = _gauss_newton_step(moments, is_exact)
            column, tilt = column + step[AXIS], tilt + step[TILT]
            if abs(tilt) > most or not 0 < column < pairs.front.shape[2]:
                return TiltEstimate(axis_column(keys))
            if np.abs(step).max() < SMALL_STEP * blur:
                break
    return TiltEstimate(float(column), float(tilt), error)


def _linearise(pairs: ConjugatePairs, keys: Keys, blur: float) -> np.ndarray:
    """The terms ``[term, pair, row, column]`` at the keys' axis; 0 where either side is unknown."""
    _, height, width = pairs.front.shape
    axis, matrix = axis_column(keys), tilt_matrix(keys)
    half = max(int(min(axis, width - 1 - axis)), 2)
    across = np.arange(-half, half, dtype=np.float32) + 0.5
    rows = np.arange(height, dtype=np.float32)[:, None]
    up, aspect = (height - 1) / 2 - rows, keys.pitch_mm[0] / keys.pitch_mm[1]

    x, y = axis + across.astype(float), np.arange(height, dtype=float)
    grid = np.broadcast_to(matrix, (len(pairs.front), 3, 3)), x, y, np.ones(len(x))
    front, back = resample_frames(pairs.front, *grid), resample_frames(pairs.back, *grid)[..., ::-1]

    down, right = np.gradient(front + back, axis=(1, 2))
    turning = right * np.radians(up * aspect) + down * np.radians(across / aspect)
    stretching = down * ((rows - centre_row(keys)) / height)
    terms = np.stack([right, turning, stretching, front - back], dtype=np.float32)
    columns = np.clip(np.rint(x).astype(int), 0, width - 1)
    terms *= (
        (np.abs(across) < half - 2 * blur - np.abs(matrix[0, 1] * up))
        & (np.abs(up) < height / 2 - 2 * blur - np.abs(matrix[1, 0] * across))
        & (pairs.front_seen[..., columns] & pairs.back_seen[..., columns[::-1]])
    )
    return terms


def _tile_moments(terms: np.ndarray) -> np.ndarray:
    """Sum the terms' products over each tile: ``[pair, tile, term, term]``.

    The terms are blurred, so that a stretch of several rows is a small change. Blurring the frames
    would not do: a blurred stretch is not the stretch of a blur, and the rest passes for a tilt.
    """
    _, count, height, width = terms.shape
    kept = np.arange(0, height + -height % TILE, ROW_STEP)[:, None] + (ROW_STEP - 1) / 2
    blurring = np.exp(-(np.minimum(np.abs(np.arange(height) - kept) / ROW_STEP, 6) ** 2) / 2)
    terms = np.pad(blurring.astype(np.float32) @ terms, [(0, 0)] * 3 + [(0, -width % TILE)])
    tiles = terms.reshape(4, count, -1, TILE // ROW_STEP, terms.shape[3] // TILE, TILE)
    tiles = tiles.transpose(1, 2, 4, 0, 3, 5).reshape(count, -1, 4, TILE * TILE // ROW_STEP)
    return (tiles @ tiles.swapaxes(2, 3)).astype(float)


def _gauss_newton_step(moments: np.ndarray, is_exact: bool) -> tuple[np.ndarray, float]:
    """The change of (axis, tilt) that most reduces the mismatch, and the tilt's standard error."""
    edges = moments[..., AXIS, AXIS] + moments[..., STRETCH, STRETCH]
    tiny = 1e-9 * edges.max() + 1e-30
    if not is_exact:  # eliminate each tile's own stretch
        free = moments[..., STRETCH]
        stiffness = free[..., STRETCH, None, None] + tiny
        moments = moments - free[..., :, None] * free[..., None, :] / stiffness
    misfit = np.maximum(moments[..., MISMATCH, MISMATCH], 0) / (edges + tiny)
    # Cauchy weights: a tile that no small shift matches holds something else, like a stripe.
    usual = np.quantile(misfit, 0.8, weights=edges + 1e-30, method="inverted_cdf")
    weights = 1 / (1 + misfit / (4 * usual + 1e-3))
    # The pairs are much alike, so they count once.
    tiles = np.sum(moments * weights[..., None, None], axis=0)
    normal, gradients = tiles[:, :STRETCH, :STRETCH], tiles[:, :STRETCH, MISMATCH]
    total = normal.sum(axis=0)
    if np.linalg.det(total) <= 1e-9 * total[AXIS, AXIS] * total[TILT, TILT] + 1e-30:
        return np.zeros(2), math.inf
    inverse = np.linalg.inv(total)
    step = -inverse @ gradients.sum(axis=0)
    # Each tile has a twin across the axis that repeats much of it.
    scatter = 2 * np.sum(((gradients + normal @ step) @ inverse[TILT]) ** 2)
    bias = COHERENT_SHARE * max(tiles[:, MISMATCH, MISMATCH].sum(), 0) * inverse[TILT, TILT]
    return step, math.sqrt(scatter + bias)
