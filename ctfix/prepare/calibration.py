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
from ctfix.margins import bin_to_cells
from ctfix.prepare import air, flat_field, flux
from ctfix.prepare.air import AirModel
from ctfix.prepare.air_level import decide_air_level
from ctfix.prepare.alignment import align
from ctfix.prepare.flat_field import DetectorResponse, PixelCounts
from ctfix.prepare.frame_sample import FrameSample, sample_frames
from ctfix.prepare.passes import mean_sinogram, unpack_if_slow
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
    calibration = _drop_absent_views(scan, angles_rad(scan, settings), backend, findings)
    sample = sample_frames(calibration.scan.frames)

    if settings.keys.values is None:
        kind = detect_value_kind(calibration.scan, settings.keys, sample, findings)
        settings = settings.updated("data", values=kind)
        if scan.flats and kind != "counts":
            text = f"The views look normalised already (values={kind}), so the flats were not used."
            findings.append(Finding("info", f"{text} If they are raw, set values=counts."))

    if settings.keys.values != "line_integrals":
        response = flat_field.measure_response(calibration.scan, settings.keys, sample, findings)
        level = response.level if settings.keys.values == "counts" else None
        measures = {"flux": level, "drift": None}
        calibration = replace(calibration, response=response, measures=measures)
        if response.measured_white_level is not None:
            settings = settings.updated("measured", white_level=response.measured_white_level)

    calibration = _measure_air(calibration, settings, sample, backend, findings)

    scan, projections, angles = calibration.scan, calibration.projections(), calibration.angles_rad
    measured, angles, of_geometry = align(scan, projections, angles, settings, backend, findings)
    measures = calibration.measures | of_geometry
    return replace(calibration, angles_rad=angles, measures=measures), settings.including(measured)


def _drop_absent_views(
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
    calibration = Calibration(scan, np.arange(len(scan.frames)), angles_rad)
    calibration = calibration.without_views(np.array(scan.absent_views, int))
    frames = unpack_if_slow(calibration.scan.frames, backend)
    return replace(calibration, scan=replace(calibration.scan, frames=frames))


def _measure_air(
    calibration: Calibration,
    settings: Settings,
    sample: FrameSample,
    backend: Backend,
    findings: list[Finding],
) -> Calibration:
    """Measure what air reads in each view, and leave out the views in which the beam was off."""
    projections = flat_field.sampled_line_integrals(sample, calibration.response)
    views = sample.views
    if calibration.response:
        is_lit = ~flux.are_blank(projections)
        projections, views = projections[is_lit], views[is_lit]
    contrast = air.shadow_contrast(projections)
    negligible, shape = air.NEGLIGIBLE_OFFSET * contrast, calibration.scan.frames.shape
    survey = air.survey_air(projections, views, sample.rows, shape, contrast)
    decision = decide_air_level(survey, projections, contrast, settings)
    calibration = replace(calibration, air=survey.air if survey and decision.is_air else None)
    has_offset = survey and decision.is_air and np.abs(survey.levels).max() > negligible
    if calibration.response or has_offset:  # sound line integrals need no pass over all views
        row = survey.clearest_row if survey else shape[1] // 2
        calibration, profiles = _drop_blank_views(calibration, row, backend, findings)
        if calibration.air and (measured_flux := flux.measure_flux(profiles, contrast)):
            calibration = _correct_flux(calibration, *measured_flux)
        elif calibration.air:
            calibration = replace(calibration, air=None)
            decision = decide_air_level(None, projections, contrast, settings)
    findings += [decision.finding] if decision.finding else []
    if calibration.air and (shading := calibration.air.shading) > negligible:
        text = f"Air was shaded across the detector, by {shading:.2g} as a line integral."
        findings.append(Finding("info", f"{text} That was corrected."))
    return replace(calibration, air_error=decision.error)


def _drop_blank_views(
    calibration: Calibration, row: int, backend: Backend, findings: list[Finding]
) -> tuple[Calibration, np.ndarray]:
    """Keep the views that hold an image. Also returns their profiles around this ``row``."""
    band = flux.band_around(row, calibration.scan.frames.shape[1])
    sinogram = mean_sinogram("Measuring flux", calibration.projections(), band, backend)
    profiles = bin_to_cells(sinogram)
    is_lost = flux.hold_no_numbers(calibration.scan.frames, band, profiles)
    is_blank = np.zeros_like(is_lost)
    is_blank[~is_lost] = flux.are_blank(profiles[~is_lost]) & bool(calibration.response)
    for views, cause in ((is_blank, "The beam was off"), (is_lost, "There are no numbers")):
        if views.any():
            named = as_ranges(calibration.views[views].tolist())
            findings.append(Finding("warn", f"{cause} in view {named}; left out."))
    is_dropped = is_blank | is_lost
    return calibration.without_views(np.flatnonzero(is_dropped)), profiles[~is_dropped]


def _correct_flux(calibration: Calibration, air_levels: np.ndarray, drift: float) -> Calibration:
    """Subtract each view's air level. For counts, flat-field correction does that at no cost."""
    response, air, measures = calibration.response, calibration.air, calibration.measures
    if response:
        response = replace(response, flux=np.exp(-air_levels).astype(np.float32))
        return replace(calibration, response=response, measures=measures | {"drift": drift})
    return replace(calibration, air=air and replace(air, level=air.level + air_levels))
