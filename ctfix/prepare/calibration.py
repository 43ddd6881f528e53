"""What must be known of a whole scan before any of its rows can be prepared."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ctfix.compute.arrays import Device
from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.io.readers.files import as_ranges
from ctfix.prepare import exposure, flux
from ctfix.prepare.air import HARMLESS, Air, contrast_of, survey_air
from ctfix.prepare.alignment import align
from ctfix.prepare.exposure import Sample
from ctfix.prepare.normalise import (
    Response,
    Tally,
    line_integrals,
    measure_response,
    sampled_line_integrals,
)
from ctfix.prepare.passes import held
from ctfix.prepare.zero import judge_zero
from ctfix.prepare.zingers import without_zingers
from ctfix.scan import Frames, Scan
from ctfix.settings.resolve import Settings, angles_rad

MAX_ABSENT_SHARE = 0.05


@dataclass(frozen=True)
class Calibrated:
    """A scan with all that must be known of the whole of it, and only its usable views."""

    scan: Scan
    views: np.ndarray  # their places in the scan as it was taken
    angles_rad: np.ndarray
    settings: Settings
    response: Response | None = None  # None for line integrals
    air: Air | None = None  # what air reads after that
    air_error: float = 0.0  # see `Projections`
    measures: dict[str, Any] = field(default_factory=dict)

    def lines(self, tally: Tally | None = None, device: Device = "cpu") -> Frames[Any]:
        """The views as line integrals in which air reads zero; tensors if ``device`` is the GPU."""
        frames = self.scan.frames
        if self.response:
            frames = without_zingers(frames, self.response.exposure, self.angles_rad)
        lines = line_integrals(frames, self.response, tally, device)
        return self.air.subtracted(lines) if self.air else lines

    def without(self, dropped: np.ndarray) -> Self:
        if not dropped.size:
            return self
        kept = np.delete(np.arange(len(self.views)), dropped)
        scan, response = self.scan, self.response
        renumbered = partial(np.interp, xp=kept, fp=np.arange(len(kept)))
        scan = replace(
            scan,
            frames=scan.frames.take(kept),
            warps=None if scan.warps is None else scan.warps[kept],
            flats={float(renumbered(view)): flats for view, flats in scan.flats.items()},
        )
        if response:
            response = replace(
                response,
                flux=response.flux[kept],
                flat_views=np.array(renumbered(response.flat_views)),
            )
        views, angles = self.views[kept], self.angles_rad[kept]
        air = self.air and self.air.take(kept)
        return replace(self, scan=scan, views=views, angles_rad=angles, response=response, air=air)


def calibrate(scan: Scan, settings: Settings, backend: Backend) -> Calibrated:
    """Measure what no key gives. The result does not depend on which slices are wanted."""
    if len(scan.absent_views) > max(1, MAX_ABSENT_SHARE * len(scan.frames)):
        raise InputError(
            f"{scan.path}: {' and '.join(scan.missing)} are missing. "
            "Copy the whole folder, or wait until the scan has finished."
        )
    for missing in scan.missing:
        settings = settings.noted("warn", f"Missing: {missing}. The other views keep their angles.")
    known = Calibrated(scan, np.arange(len(scan.frames)), angles_rad(scan, settings), settings)
    known = known.without(np.array(scan.absent_views, int))
    known = replace(known, scan=replace(known.scan, frames=held(known.scan.frames, backend)))
    sample = exposure.take_sample(known.scan.frames)
    known = _with_air(_with_response(known, sample), sample, backend)
    lines = known.lines()
    settings, angles, measures = align(known.scan, lines, known.angles_rad, known.settings, backend)
    measures = {**known.measures, **measures}
    return replace(known, settings=settings, angles_rad=angles, measures=measures)


def _with_response(known: Calibrated, sample: Sample) -> Calibrated:
    settings = known.settings
    if settings.keys.values is None:
        settings = exposure.with_values(known.scan, settings, sample)
    if settings.keys.values == "line_integrals":
        return replace(known, settings=settings)
    response, settings = measure_response(known.scan, settings, sample)
    level = response.level if settings.keys.values == "counts" else None
    measures = {"flux": level, "drift": None}
    return replace(known, settings=settings, response=response, measures=measures)


def _with_air(known: Calibrated, sample: Sample, backend: Backend) -> Calibrated:
    """Make air read zero, and leave out the views in which the beam was off."""
    shape, settings = known.scan.frames.shape, known.settings
    lines, views = sampled_line_integrals(sample, known.response), sample.views
    if known.response:
        is_lit = ~flux.are_blank(lines)
        lines, views = lines[is_lit], views[is_lit]
    contrast = contrast_of(lines)
    survey = survey_air(lines, views, sample.rows, shape, contrast)
    zero = judge_zero(survey, lines, contrast, settings)
    known = replace(known, air=survey.air if survey and zero.is_air else None)
    is_off = survey and zero.is_air and np.abs(survey.levels).max() > HARMLESS * contrast
    if known.response or is_off:  # line integrals that are right as they stand are not read twice
        known, profiles = _with_lit_views(known, survey.clearest_row if survey else None, backend)
        if known.air and (found := flux.measure_flux(profiles, contrast)):
            known = _with_flux(known, found)
        elif known.air:
            known, zero = replace(known, air=None), judge_zero(None, lines, contrast, settings)
    settings = known.settings.noted(*zero.note) if zero.note else known.settings
    if known.air and known.air.shading > HARMLESS * contrast:
        note = f"Air was shaded across the detector, by {known.air.shading:.2g} as a line integral."
        settings = settings.noted("info", f"{note} That was corrected.")
    return replace(known, settings=settings, air_error=zero.error)


def _with_lit_views(
    known: Calibrated, row: int | None, backend: Backend
) -> tuple[Calibrated, np.ndarray]:
    """Only the views that hold an image, and their profiles around this row or the middle one."""
    frames, settings = known.scan.frames, known.settings
    band = flux.band_around(frames.shape[1] // 2 if row is None else row, frames.shape[1])
    profiles = flux.band_profiles(known.lines(), band, backend)
    is_lost = flux.are_lost(frames, band, profiles)
    is_blank = np.zeros_like(is_lost)
    is_blank[~is_lost] = flux.are_blank(profiles[~is_lost]) & bool(known.response)
    for views, cause in ((is_blank, "The beam was off"), (is_lost, "There are no numbers")):
        if views.any():
            named = as_ranges(known.views[views].tolist())
            settings = settings.noted("warn", f"{cause} in view {named}; left out.")
    is_dropped = is_blank | is_lost
    known = replace(known, settings=settings).without(np.flatnonzero(is_dropped))
    return known, profiles[~is_dropped]


def _with_flux(known: Calibrated, found: flux.Flux) -> Calibrated:
    """Counts are scaled as they are normalised, which costs nothing and keeps air at one."""
    if known.response:
        response = replace(known.response, flux=np.exp(-found.levels).astype(np.float32))
        return replace(known, response=response, measures=known.measures | {"drift": found.drift})
    air = known.air and replace(known.air, level=known.air.level + found.levels)
    return replace(known, air=air)
