"""Choosing and reading the views and rows that the geometry is checked on."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.spans import spread
from ctfix.geometry.scan import binned_position
from ctfix.prepare import detector
from ctfix.prepare.conjugate_rays import Orbit
from ctfix.prepare.consistency.agreement import Agreement, Hypothesis
from ctfix.prepare.consistency.alternatives import FAR_OFF
from ctfix.prepare.consistency.comparison import compare
from ctfix.prepare.consistency.sinograms import SmoothedSinograms
from ctfix.prepare.passes import map_pieces, mean_sinogram
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import Settings

STEP = "Checking the geometry"
BANDS, VIEWS_PER_TURN, MOST_VIEWS = 7, 240, 600
MOST_PIXELS = 1 << 24  # that are read; a large detector gives thin bands
WHOLE_VIEWS = 72  # per turn, where all rows are read
LONGEST_STEP_RAD = math.radians(16)  # views further apart cannot be interpolated
NARROW_FAN = 0.02  # tangent; the direction then hardly matters


def is_sequential(angles_rad: np.ndarray) -> bool:
    """Whether the sample turned one way in small steps, as opposed to a golden-ratio order."""
    steps = np.diff(angles_rad)
    is_one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(is_one_way and np.median(np.abs(steps)) < LONGEST_STEP_RAD)


def choose_views(angles_rad: np.ndarray, per_turn: int) -> tuple[np.ndarray, np.ndarray]:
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


def choose_bands(keys: Keys, views: int, most_pixels: float = MOST_PIXELS) -> list[slice]:
    """Bands of rows over the detector's height. In a cone, one is level with the source."""
    assert keys.rows and keys.columns
    count = min(BANDS, keys.rows)
    thickness = max(1, int(min(keys.rows, most_pixels / (views * keys.columns)) / count))
    starts = spread(keys.rows, count) - thickness // 2
    if keys.beam == "cone":
        level = round(detector.centre_row(keys) - (thickness - 1) / 2)
        starts[np.abs(starts - level).argmin()] = level
    return [slice(at, at + thickness) for at in np.clip(starts, 0, keys.rows - thickness)]


@dataclass(frozen=True)
class SampledScan:
    """A scan's line integrals and stated geometry. Its bands are read when first needed."""

    scan: Scan
    projections: Frames
    stated_angles_rad: np.ndarray
    settings: Settings
    backend: Backend
    reads_all_rows: bool = False  # whether the bands cover the detector, however large

    @property
    def angles_rad(self) -> np.ndarray:
        """The angles that suit the frames as stored: flipping the columns reverses the rotation."""
        return self.stated_angles_rad * (-1 if self.settings.keys.flip_columns else 1)

    @cached_property
    def orbit(self) -> Orbit:
        return Orbit.of(self.angles_rad)

    @cached_property
    def chosen(self) -> tuple[np.ndarray, np.ndarray]:
        """The sampled views and their angles."""
        return choose_views(self.angles_rad, WHOLE_VIEWS if self.reads_all_rows else VIEWS_PER_TURN)

    @cached_property
    def bands(self) -> list[slice]:
        most_pixels = math.inf if self.reads_all_rows else MOST_PIXELS
        return choose_bands(self.settings.keys, len(self.chosen[0]), most_pixels)

    @cached_property
    def sinograms(self) -> np.ndarray:
        return self.read(self.chosen[0])

    @cached_property
    def smoothed(self) -> SmoothedSinograms:
        keys, bands = self.settings.keys, self.bands
        middle = (detector.axis_column(keys) + 0.5) / self.projections.shape[2]
        overlap = max(2 * min(middle, 1 - middle), 0.01)
        data = SmoothedSinograms.of(self.sinograms, self.chosen[1], overlap=overlap)
        # Away from the source's level, a cone's opposite rays cross the sample at other heights.
        middles = np.array([(band.start + band.stop - 1) / 2 for band in bands])
        heights = np.abs(middles - detector.centre_row(keys)) / (bands[0].stop - bands[0].start)
        fan = detector.fan_tangent(keys, (keys.columns or 0) * keys.pitch_mm[1])
        errors = np.square(heights * fan * (keys.beam == "cone")) / 2
        return replace(data, cone_error=np.minimum(errors, 1))

    def rectified(self, keys: Keys, views: np.ndarray) -> Frames:
        """Those views without their warps, and without the tilt that ``keys`` give."""
        return detector.rectify(self.projections, keys, self.scan.warps, flatten=False).take(views)

    def read(self, views: np.ndarray) -> np.ndarray:
        """The mean of each band, ``[view, band, column]``. Compressed frames are unpacked once."""
        frames, bands = self.rectified(self.settings.keys, views), self.bands
        height = frames.shape[1]
        if not frames.reads_whole_frames and sum(b.stop - b.start for b in bands) <= height / 2:
            return np.stack([mean_sinogram(STEP, frames, band, self.backend) for band in bands], 1)

        def means(_: slice, block: np.ndarray) -> np.ndarray:
            return np.stack([block[:, band].mean(axis=1) for band in bands], axis=1)

        return np.concatenate(map_pieces(STEP, frames, slice(0, height), self.backend, means))

    def compare_as_stated(self) -> Agreement | None:
        """How well the rays agree under the stated geometry; None if none was measured twice."""
        keys, binning = self.settings.keys, self.smoothed.binning
        width_mm = self.smoothed.values.shape[1] * binning * keys.pitch_mm[1]
        axis = binned_position(detector.axis_column(keys), binning)
        fan = detector.fan_tangent(keys, width_mm)
        hypothesis = Hypothesis(axis, fan, is_curved=keys.detector == "curved")
        near = compare(self.smoothed, hypothesis)
        if near and near.misfit < FAR_OFF:
            return near
        anywhere = compare(self.smoothed, hypothesis, is_axis_lost=True)
        return anywhere if anywhere and (not near or anywhere.beats(near)) else near

    def with_all_rows_if_needed(self, stated: Agreement) -> "SampledScan":
        """Read all rows, of fewer views, if thin bands do not show the direction of rotation."""
        fan, thickness = stated.hypothesis.fan, self.bands[0].stop - self.bands[0].start
        if abs(fan) < NARROW_FAN or 2 * thickness * len(self.bands) > self.projections.shape[1]:
            return self
        other = compare(self.smoothed, replace(stated.hypothesis, fan=-fan))
        is_shown = other and (stated.beats(other) or other.beats(stated))
        return self if is_shown else replace(self, reads_all_rows=True)
