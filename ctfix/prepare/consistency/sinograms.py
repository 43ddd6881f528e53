"""Small, binned sinograms that can be read at any angle, with their noise."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctfix.prepare.filters import gaussian

COLUMNS, FEWEST_COLUMNS, FEWEST_OVERLAPPING = 160, 24, 18
GRADIENT_BLUR = 1.5  # columns
EXACT = 0.05  # a band whose `cone_error` is below this has true conjugate rays
NOISY = 0.1  # noise over signal, in variance, above which columns are binned further
EXTRAPOLATED_RAD = math.radians(4)  # beyond each end of the scan


def usual_step(angles_rad: np.ndarray) -> float:
    """The step that nine in ten of these rising angles are within, so that gaps do not count."""
    return float(np.quantile(np.diff(angles_rad), 0.9)) if len(angles_rad) > 2 else math.inf


@dataclass(frozen=True)
class SmoothedSinograms:
    """Sinograms of a few bands of rows, smoothed onto a fine, even grid of angles.

    Variances are those of the column gradients, which is what gets compared.
    """

    values: np.ndarray  # [grid angle, column, band]
    noise: np.ndarray  # variance, [grid angle, column, band]
    usual_noise: np.ndarray  # its mean away from the scan's ends, [column, band]
    is_measured: np.ndarray  # [grid angle]: False in a gap
    signal_variance: np.ndarray  # variance over the views, without the noise, [column, band]
    stripes: np.ndarray  # the gradients of fine detail that all views share, [column, band]
    flicker: np.ndarray  # variance of a whole view's level, [band]
    bend: np.ndarray  # the gradients' curvature over the views, [end, column, band]
    first_rad: float  # the grid starts before the first view, which is at 0
    spacing_rad: float
    span_rad: float  # from the first view to the last
    binning: int  # of the columns
    aliasing_floor: float  # a variance that sampling the sample's sharp edges can cause
    # Per band, the share of its signal by which a cone's opposite rays may differ.
    cone_error: np.ndarray
    most_pairs: int = 64  # of views, that a comparison reads

    @classmethod
    def of(
        cls,
        sinograms: np.ndarray,
        angles_rad: np.ndarray,
        columns: int = COLUMNS,
        overlap: float = 1.0,
    ) -> Self:
        """Bin ``[view, band, column]`` until neither noise nor angular undersampling dominates.

        Enough columns are kept in the ``overlap``, the share of them that is seen from both sides.
        """
        views_apart, width = usual_step(angles_rad), sinograms.shape[2]
        fewest = min(max(FEWEST_COLUMNS, FEWEST_OVERLAPPING / overlap), columns)
        # With this many columns the field's edge moves by 4 of them from view to view.
        most = max(min(8 / views_apart, columns), 2 * fewest)
        binning = math.ceil(width / most)
        while True:
            kept = sinograms[..., : width // binning * binning]
            values = kept.reshape(*kept.shape[:2], -1, binning) @ np.full(binning, 1 / binning, "f")
            gradients = gaussian(values, GRADIENT_BLUR, order=1)
            noise = _noise_variance(gradients, angles_rad)
            signal_variance = gradients.var(axis=0) - noise.mean(axis=0)
            is_clear = (noise.mean(axis=0).sum(axis=1) < NOISY * signal_variance.sum(axis=1)).any()
            if is_clear or values.shape[2] < 2 * fewest:
                break
            binning *= 2
        # Views between which the field's edge moves by about a column are averaged.
        step = max(views_apart, 2.5 / values.shape[2])
        spacing = step / 2
        margin = math.ceil(max(EXTRAPOLATED_RAD, 1.5 * step) / spacing)
        grid = np.arange(-margin, math.ceil(angles_rad[-1] / spacing) + margin + 1) * spacing
        weights, is_measured = _smoothing(angles_rad, grid, step)
        shared = gradients.mean(axis=0)
        smoothed_noise = np.tensordot(np.square(weights), noise.swapaxes(1, 2), 1)
        flicker = _noise_variance(values.mean(axis=2, keepdims=True), angles_rad).mean((0, 2))
        bends = [_bend(gradients[::way], angles_rad[::way] / step).T for way in (1, -1)]
        return cls(
            values=np.tensordot(weights, values.swapaxes(1, 2), 1),
            noise=smoothed_noise,
            usual_noise=smoothed_noise[margin:-margin][is_measured[margin:-margin]].mean(axis=0),
            is_measured=is_measured,
            signal_variance=signal_variance.T,
            stripes=(shared - gaussian(shared, 2 * GRADIENT_BLUR)).T,
            flicker=flicker * views_apart / step,
            bend=np.stack(bends),
            cone_error=np.zeros(len(signal_variance)),
            first_rad=float(grid[0]),
            spacing_rad=spacing,
            span_rad=float(angles_rad[-1]),
            binning=binning,
            aliasing_floor=5e-5 * float(np.square(gradients).mean()) + 1e-14,
        )


def _noise_variance(gradients: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Estimate each ray's noise from how far it departs from a cubic through its four neighbours.

    Jitter, and detail that moves too fast for the views to follow, count as noise too.
    """
    inner = np.arange(2, len(angles) - 2)
    around = inner[:, None] + np.array([-2, -1, 1, 2])
    offsets = angles[around] - angles[inner, None]
    powers = (offsets / np.ptp(offsets, axis=1, keepdims=True))[..., None] ** np.arange(4)
    weights = np.linalg.inv(powers)[:, 0].astype(np.float32)[..., None, None]
    predicted = sum(weights[:, index] * gradients[around[:, index]] for index in range(4))
    variance = np.square(gradients[inner] - predicted) / (1 + np.square(weights).sum(axis=1))
    nearby = np.exp(-np.square(np.clip((np.arange(len(angles))[:, None] - inner) / 6, -5, 5)))
    return np.tensordot((nearby / nearby.sum(axis=1, keepdims=True)).astype("f"), variance, 1)


def _bend(gradients: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The second derivative over the first few views, which extrapolation takes to be 0."""
    count = max(5, np.count_nonzero(np.abs(steps - steps[0]) < 4.5))
    parabola = np.linalg.pinv(np.vander(steps[:count] - steps[0], 3))[0]
    return np.tensordot(2 * parabola.astype(np.float32), gradients[:count], 1)


def _smoothing(angles: np.ndarray, grid: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Weights ``[grid angle, view]`` of a local linear fit, and where views are near enough.

    Unlike plain interpolation, it leaves nearly the same noise between views as on them, so noise
    favours no angle; and it carries on beyond the ends.
    """
    centres = np.clip(grid, angles[0] + step / 2, angles[-1] - step / 2)[:, None]
    offsets = (angles - centres) / step
    near = np.exp(-np.square(np.clip(offsets, -4.5, 4.5)))
    near /= near.sum(axis=1, keepdims=True)
    mean = (near * offsets).sum(axis=1, keepdims=True)
    variance = (near * np.square(offsets - mean)).sum(axis=1, keepdims=True) + 1e-4
    wanted = (grid[:, None] - centres) / step
    weights = near * (1 + (offsets - mean) * (wanted - mean) / variance)
    return weights.astype(np.float32), np.abs(offsets).min(axis=1) < 1.01
