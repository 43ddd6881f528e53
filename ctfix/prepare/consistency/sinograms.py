"""A small, binned sample of a scan that can be read at any angle, with its noise."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.spans import spread
from ctfix.prepare import detector
from ctfix.prepare.conjugate_rays import Orbit
from ctfix.prepare.filters import blurred
from ctfix.prepare.passes import in_pieces
from ctfix.scan import Frames
from ctfix.settings.profile import Keys

STEP = "Checking the geometry"
BANDS, VIEWS_PER_TURN, MOST_VIEWS = 7, 240, 600
COLUMNS, FEWEST_COLUMNS, FEWEST_OVERLAPPING = 160, 24, 18
MOST_PIXELS = 1 << 24  # that are read; a large detector gives thin bands
LONGEST_STEP_RAD = math.radians(16)  # views further apart cannot be interpolated
SLOPE_BLUR = 1.5  # columns
EXACT = 0.05  # see `SmoothedSinograms.inexact`
NOISY = 0.1  # noise over signal, in variance, above which columns are binned further
EXTRAPOLATED_RAD = math.radians(4)  # beyond each end of the scan


def is_sequential(angles_rad: np.ndarray) -> bool:
    """Whether the sample turned one way in small steps, as opposed to a golden-ratio order."""
    steps = np.diff(angles_rad)
    is_one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(is_one_way and np.median(np.abs(steps)) < LONGEST_STEP_RAD)


def chosen_views(angles_rad: np.ndarray, per_turn: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread views, the first and last among them, and their rising angles from 0.

    Successive turns are kept apart so that they can be compared. Other orders are folded into one.
    """
    if is_sequential(angles_rad):
        angles, views = np.unique(angles_rad, return_index=True)
    else:
        orbit = Orbit.of(angles_rad)
        angles, views = orbit.angles, orbit.views
    most = np.clip(per_turn * np.ptp(angles) / math.tau, per_turn, MOST_VIEWS)
    stride = max(1, round(len(views) / most))
    places = np.linspace(0, len(views) - 1, math.ceil((len(views) - 1) / stride) + 1)
    kept = np.rint(places).astype(int)
    return views[kept], angles[kept] - angles[0]


def usual_step(angles_rad: np.ndarray) -> float:
    """Of rising angles: the step that nearly all are within, so that gaps do not count."""
    return float(np.quantile(np.diff(angles_rad), 0.9)) if len(angles_rad) > 2 else math.inf


def bands_of(keys: Keys, views: int, most_pixels: float = MOST_PIXELS) -> list[slice]:
    """Rows over the detector's whole height. In a cone, one band is level with the source."""
    assert keys.rows and keys.columns
    count = min(BANDS, keys.rows)
    thickness = max(1, int(min(keys.rows, most_pixels / (views * keys.columns)) / count))
    starts = spread(keys.rows, count) - thickness // 2
    if keys.beam == "cone":
        level = round(detector.centre_row(keys) - (thickness - 1) / 2)
        starts[np.abs(starts - level).argmin()] = level
    return [slice(at, at + thickness) for at in np.clip(starts, 0, keys.rows - thickness)]


def inexact_shares(keys: Keys, bands: list[slice]) -> np.ndarray:
    """Away from the source's level, a cone's opposite rays cross the sample at other heights."""
    middles = np.array([(band.start + band.stop - 1) / 2 for band in bands])
    heights = np.abs(middles - detector.centre_row(keys)) / (bands[0].stop - bands[0].start)
    fan = detector.fan_tangent(keys, (keys.columns or 0) * keys.pitch_mm[1])
    return np.minimum(np.square(heights * fan * (keys.beam == "cone")) / 2, 1)


def read_bands(
    frames: Frames, bands: list[slice], backend: Backend, reads_whole_frames: bool
) -> np.ndarray:
    """The mean of each band, ``[view, band, column]``. Compressed frames are unpacked only once."""
    if reads_whole_frames or sum(band.stop - band.start for band in bands) > frames.shape[1] / 2:

        def means(_: slice, block: np.ndarray) -> np.ndarray:
            return np.stack([block[:, band].mean(axis=1) for band in bands], axis=1)

        return np.concatenate(in_pieces(STEP, frames, slice(0, frames.shape[1]), backend, means))
    pieces = (in_pieces(STEP, frames, band, backend, lambda _, b: b.mean(axis=1)) for band in bands)
    return np.stack([np.concatenate(each) for each in pieces], axis=1)


@dataclass(frozen=True)
class SmoothedSinograms:
    """Sinograms of a few bands of rows, smoothed onto a fine, even grid of angles.

    Variances are those of the slopes along the detector, which is what gets compared.
    """

    values: np.ndarray  # [grid angle, column, band]
    noise: np.ndarray  # variance, [grid angle, column, band]
    usual_noise: np.ndarray  # its mean away from the scan's ends, [column, band]
    is_measured: np.ndarray  # [grid angle]: False in a gap
    turning: np.ndarray  # variance over the views, without the noise, [column, band]
    stripes: np.ndarray  # the slopes of fine detail that all views share, [column, band]
    flicker: np.ndarray  # variance of a whole view's level, [band]
    bend: np.ndarray  # at the scan's two ends: how the slopes curve per step², [end, column, band]
    first_rad: float  # the grid starts before the first view, which is at 0
    spacing_rad: float
    span_rad: float  # from the first view to the last
    binning: int  # of the columns
    faintest: float  # a variance that sampling the sample's sharp edges can cause
    # Per band, the share of its signal by which a cone's opposite rays may differ.
    inexact: np.ndarray
    most_pairs: int = 64  # of views, that a comparison reads

    @classmethod
    def of(
        cls,
        sinograms: np.ndarray,
        angles_rad: np.ndarray,
        columns: int = COLUMNS,
        overlap: float = 1.0,
    ) -> Self:
        """From ``[view, band, column]``, binned until neither noise nor too few views dominate.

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
            slopes = blurred(values, SLOPE_BLUR, order=1)
            noise = _noise_variance(slopes, angles_rad)
            turning = slopes.var(axis=0) - noise.mean(axis=0)
            is_clear = (noise.mean(axis=0).sum(axis=1) < NOISY * turning.sum(axis=1)).any()
            if is_clear or values.shape[2] < 2 * fewest:
                break
            binning *= 2
        # Views between which the field's edge moves by about a column are averaged.
        step = max(views_apart, 2.5 / values.shape[2])
        spacing = step / 2
        margin = math.ceil(max(EXTRAPOLATED_RAD, 1.5 * step) / spacing)
        grid = np.arange(-margin, math.ceil(angles_rad[-1] / spacing) + margin + 1) * spacing
        weights, is_measured = _smoothing(angles_rad, grid, step)
        shared = slopes.mean(axis=0)
        smoothed_noise = np.tensordot(np.square(weights), noise.swapaxes(1, 2), 1)
        return cls(
            values=np.tensordot(weights, values.swapaxes(1, 2), 1),
            noise=smoothed_noise,
            usual_noise=smoothed_noise[margin:-margin][is_measured[margin:-margin]].mean(axis=0),
            is_measured=is_measured,
            turning=turning.T,
            stripes=(shared - blurred(shared, 2 * SLOPE_BLUR)).T,
            flicker=_noise_variance(values.mean(axis=2, keepdims=True), angles_rad).mean((0, 2))
            * views_apart
            / step,
            bend=np.stack([_bend(slopes[::way], angles_rad[::way] / step).T for way in (1, -1)]),
            inexact=np.zeros(len(turning)),
            first_rad=float(grid[0]),
            spacing_rad=spacing,
            span_rad=float(angles_rad[-1]),
            binning=binning,
            faintest=5e-5 * float(np.square(slopes).mean()) + 1e-14,
        )


def _noise_variance(slopes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Per ray, from how far it departs from the cubic through the two views on each side.

    Jitter, and detail that moves too fast for the views to follow, count as noise too.
    """
    inner = np.arange(2, len(angles) - 2)
    around = inner[:, None] + np.array([-2, -1, 1, 2])
    offsets = angles[around] - angles[inner, None]
    powers = (offsets / np.ptp(offsets, axis=1, keepdims=True))[..., None] ** np.arange(4)
    weights = np.linalg.inv(powers)[:, 0].astype(np.float32)[..., None, None]
    predicted = sum(weights[:, index] * slopes[around[:, index]] for index in range(4))
    variance = np.square(slopes[inner] - predicted) / (1 + np.square(weights).sum(axis=1))
    nearby = np.exp(-np.square(np.clip((np.arange(len(angles))[:, None] - inner) / 6, -5, 5)))
    return np.tensordot((nearby / nearby.sum(axis=1, keepdims=True)).astype("f"), variance, 1)


def _bend(slopes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The second derivative over the first few views, which extrapolation takes to be 0."""
    count = max(5, np.count_nonzero(np.abs(steps - steps[0]) < 4.5))
    parabola = np.linalg.pinv(np.vander(steps[:count] - steps[0], 3))[0]
    return np.tensordot(2 * parabola.astype(np.float32), slopes[:count], 1)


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
