"""Reading from a scan what the geometry is checked against."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.prepare import detector
from ctfix.prepare.consistency import sinograms as sampling
from ctfix.prepare.consistency.agreement import Agreement, Hypothesis
from ctfix.prepare.consistency.alternatives import FAR_OFF
from ctfix.prepare.consistency.comparison import compare
from ctfix.prepare.consistency.sinograms import SmoothedSinograms
from ctfix.scan import Frames, Scan
from ctfix.settings.resolve import Settings

WHOLE_VIEWS = 72
NARROW_FAN = 0.02  # tangent; the direction then hardly matters


@dataclass(frozen=True)
class SampledScan:
    """A scan on the upright detector, with angles that suit it unmirrored."""

    scan: Scan
    projections: Frames
    angles_rad: np.ndarray
    settings: Settings
    backend: Backend
    is_whole: bool = False  # whether the bands cover the detector, however large

    @cached_property
    def chosen(self) -> tuple[np.ndarray, np.ndarray]:
        return sampling.chosen_views(
            self.angles_rad, WHOLE_VIEWS if self.is_whole else sampling.VIEWS_PER_TURN
        )

    @cached_property
    def bands(self) -> list[slice]:
        most_pixels = math.inf if self.is_whole else sampling.MOST_PIXELS
        return sampling.bands_of(self.settings.keys, len(self.chosen[0]), most_pixels)

    @cached_property
    def sinograms(self) -> np.ndarray:
        return self.read(self.chosen[0])

    @cached_property
    def sample(self) -> SmoothedSinograms:
        middle = (detector.axis_column(self.settings.keys) + 0.5) / self.projections.shape[2]
        overlap = max(2 * min(middle, 1 - middle), 0.01)
        sample = SmoothedSinograms.of(self.sinograms, self.chosen[1], overlap=overlap)
        return replace(sample, inexact=sampling.inexact_shares(self.settings.keys, self.bands))

    def read(self, views: np.ndarray) -> np.ndarray:
        frames = detector.upright(
            self.projections, self.settings.keys, self.scan.warps, flatten=False
        )
        return sampling.read_bands(
            frames.take(views), self.bands, self.backend, self.projections.reads_whole_frames
        )

    def stated(self) -> Agreement | None:
        keys, binning = self.settings.keys, self.sample.binning
        width_mm = self.sample.values.shape[1] * binning * keys.pitch_mm[1]
        axis = (detector.axis_column(keys) + 0.5) / binning - 0.5
        hypothesis = Hypothesis(axis, detector.fan_tangent(keys, width_mm))
        hypothesis = replace(hypothesis, is_curved=keys.detector == "curved")
        near = compare(self.sample, hypothesis)
        if near and near.misfit < FAR_OFF:
            return near
        anywhere = compare(self.sample, hypothesis, is_axis_lost=True)
        return anywhere if anywhere and (not near or anywhere.beats(near)) else near

    def widened(self, stated: Agreement) -> "SampledScan":
        """If thin bands do not show a cone's direction: all rows, of fewer views."""
        fan, thickness = stated.hypothesis.fan, self.bands[0].stop - self.bands[0].start
        if abs(fan) < NARROW_FAN or 2 * thickness * len(self.bands) > self.projections.shape[1]:
            return self
        other = compare(self.sample, replace(stated.hypothesis, fan=-fan))
        is_shown = other and (stated.beats(other) or other.beats(stated))
        return self if is_shown else replace(self, is_whole=True)
