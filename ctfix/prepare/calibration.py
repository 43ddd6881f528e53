"""Calibration: measuring all that concerns a whole scan, before any of its rows are prepared."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ctfix.compute.arrays import Device
from ctfix.compute.backend import Backend
from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.files import as_ranges
from ctfix.prepare import air, flat_field, flux
from ctfix.prepare.air import AirModel
from ctfix.prepare.air_level import decide_air_level
from ctfix.prepare.alignment import align
from ctfix.prepare.flat_field import DetectorResponse, PixelCounts
from ctfix.prepare.frame_sample import FrameSample, sample_frames
from ctfix.prepare.passes import unpack_if_slow
from ctfix.prepare.value_kind import detect_value_kind
from ctfix.prepare.zingers import mask_zingers
from ctfix.scan import Frames, Scan
from ctfix.settings.resolve import Settings, angles_rad

MAX_ABSENT_SHARE = 0.05


@dataclass(frozen=True)
class Calibration:
    """A scan's usable views, and all that is needed to turn them into line integrals."""

    scan: Scan
    views: np.ndarray  # their indices in the scan as it was taken
    angles_rad: np.ndarray
    response: DetectorResponse | None = None  # None if line integrals are stored
    air: AirModel | None = None  # what air still reads after flat-field correction
    air_error: float = 0.0  # see `Projections`
    measures: dict[str, Any] = field(default_factory=dict)  # for the report

    def projections(self, counts: PixelCounts | None = None, device: Device = "cpu") -> Frames[Any]:
        """The views as line integrals in which air reads zero; tensors if ``device`` is the GPU."""
        frames = self.scan.frames
        if self.response:
            frames = mask_zingers(frames, self.response.spot_reference, self.angles_rad)
        projections = flat_field.line_integrals(frames, self.response, counts, device)
        return self.air.subtracted(projections) if self.air else projections

    def without_views(self, dropped: np.ndarray) -> Self:
        if not dropped.size:
            return self
        kept = np.delete(np.arange(len(self.views)), dropped)
        scan, response = self.scan, self.response
        renumbered = partial(np.interp, xp=kept, fp=np.arange(len(kept)))
        flats = {float(renumbered(view)): flats for view, flats in scan.flats.items()}
        warps = None if scan.warps is None else scan.warps[kept]
        scan = replace(scan, frames=scan.frames.take(kept), warps=warps, flats=flats)
        if response:
            flat_views = np.array(renumbered(response.flat_views))
            response = replace(response, flux=response.flux[kept], flat_views=flat_views)
        views, angles = self.views[kept], self.angles_rad[kept]
        air = self.air and self.air.take(kept)
        return replace(self, scan=scan, views=views, angles_rad=angles, response=response, air=air)


def calibrate(
    scan: Scan, settings: Settings, backend: Backend, findings: list[Finding]
) -> tuple[Calibration, Settings]:
    """Measure what no key gives, from samples that do not depend on which slices are wanted.

    The settings come back with the measured values. Each step adds to ``findings``.
    """
    known = _present_views(scan, angles_rad(scan, settings), backend, findings)
    sample = sample_frames(known.scan.frames)

    if settings.keys.values is None:
        kind = detect_value_kind(known.scan, settings.keys, sample, findings)
        settings = settings.updated("data", values=kind)
        if scan.flats and kind != "counts":
            text = f"The views look normalised already (values={kind}), so the flats were not used."
            findings.append(Finding("info", f"{text} If they are raw, set values=counts."))

    if settings.keys.values != "line_integrals":
        response = flat_field.measure_response(known.scan, settings.keys, sample, findings)
        level = response.level if settings.keys.values == "counts" else None
        known = replace(known, response=response, measures={"flux": level, "drift": None})
        if response.measured_white_level is not None:
            settings = settings.updated("measured", white_level=response.measured_white_level)

    known = _measure_air(known, settings, sample, backend, findings)

    measured, angles, measures = align(
        known.scan, known.projections(), known.angles_rad, settings, backend, findings
    )
    known = replace(known, angles_rad=angles, measures=known.measures | measures)
    return known, settings.including(measured)


def _present_views(
    scan: Scan, angles_rad: np.ndarray, backend: Backend, findings: list[Finding]
) -> Calibration:
    """Leave out the views whose files are missing, or refuse the scan if there are many."""
    if len(scan.absent_views) > max(1, MAX_ABSENT_SHARE * len(scan.frames)):
        raise InputError(
            f"{scan.path}: {' and '.join(scan.missing)} are missing. "
            "Copy the whole folder, or wait until the scan has finished."
        )
    for missing in scan.missing:
        findings.append(Finding("warn", f"Missing: {missing}. The other views keep their angles."))
    known = Calibration(scan, np.arange(len(scan.frames)), angles_rad)
    known = known.without_views(np.array(scan.absent_views, int))
    frames = unpack_if_slow(known.scan.frames, backend)
    return replace(known, scan=replace(known.scan, frames=frames))


def _measure_air(
    known: Calibration,
    settings: Settings,
    sample: FrameSample,
    backend: Backend,
    findings: list[Finding],
) -> Calibration:
    """Measure what air reads in each view, and leave out the views in which the beam was off."""
    projections, views = flat_field.sampled_line_integrals(sample, known.response), sample.views
    if known.response:
        is_lit = ~flux.are_blank(projections)
        projections, views = projections[is_lit], views[is_lit]
    contrast = air.shadow_contrast(projections)
    negligible = air.NEGLIGIBLE_OFFSET * contrast
    survey = air.survey_air(projections, views, sample.rows, known.scan.frames.shape, contrast)
    decision = decide_air_level(survey, projections, contrast, settings)
    known = replace(known, air=survey.air if survey and decision.is_air else None)
    has_offset = survey and decision.is_air and np.abs(survey.levels).max() > negligible
    if known.response or has_offset:  # sound line integrals are spared this pass over all views
        row = survey.clearest_row if survey else known.scan.frames.shape[1] // 2
        known, profiles = _drop_blank_views(known, row, backend, findings)
        if known.air and (found := flux.measure_flux(profiles, contrast)):
            known = _correct_flux(known, *found)
        elif known.air:
            known = replace(known, air=None)
            decision = decide_air_level(None, projections, contrast, settings)
    findings += [decision.finding] if decision.finding else []
    if known.air and known.air.shading > negligible:
        text = f"Air was shaded across the detector, by {known.air.shading:.2g} as a line integral."
        findings.append(Finding("info", f"{text} That was corrected."))
    return replace(known, air_error=decision.error)


def _drop_blank_views(
    known: Calibration, row: int, backend: Backend, findings: list[Finding]
) -> tuple[Calibration, np.ndarray]:
    """Keep the views that hold an image. Also returns their profiles around this ``row``."""
    band = flux.band_around(row, known.scan.frames.shape[1])
    profiles = flux.band_profiles(known.projections(), band, backend)
    is_lost = flux.are_lost(known.scan.frames, band, profiles)
    is_blank = np.zeros_like(is_lost)
    is_blank[~is_lost] = flux.are_blank(profiles[~is_lost]) & bool(known.response)
    for views, cause in ((is_blank, "The beam was off"), (is_lost, "There are no numbers")):
        if views.any():
            named = as_ranges(known.views[views].tolist())
            findings.append(Finding("warn", f"{cause} in view {named}; left out."))
    is_dropped = is_blank | is_lost
    return known.without_views(np.flatnonzero(is_dropped)), profiles[~is_dropped]


def _correct_flux(known: Calibration, air_levels: np.ndarray, drift: float) -> Calibration:
    """Take out each view's air level; for counts within flat-field correction, where it is free."""
    if known.response:
        response = replace(known.response, flux=np.exp(-air_levels).astype(np.float32))
        return replace(known, response=response, measures=known.measures | {"drift": drift})
    return replace(known, air=known.air and replace(known.air, level=known.air.level + air_levels))
