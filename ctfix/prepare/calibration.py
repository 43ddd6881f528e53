"""What must be known of a whole scan before any of its rows can be prepared."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.errors import InputError
from ctfix.prepare import exposure
from ctfix.prepare.alignment import align
from ctfix.prepare.flux import measure_flux
from ctfix.prepare.normalise import Response, line_integrals, measure_response
from ctfix.prepare.passes import held
from ctfix.readers.files import as_ranges
from ctfix.scan import Scan
from ctfix.settings import Settings, angles_rad

MAX_ABSENT_SHARE = 0.05
NOTED_FLUX = 0.03


@dataclass(frozen=True)
class Calibrated:
    """A scan with all that must be known of the whole of it, and only its usable views."""

    scan: Scan
    views: np.ndarray  # their places in the scan as it was taken
    angles_rad: np.ndarray
    settings: Settings
    response: Response | None = None  # None for line integrals
    measures: dict[str, Any] = field(default_factory=dict)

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
        return replace(self, scan=scan, views=views, angles_rad=angles, response=response)


def calibrate(scan: Scan, settings: Settings, work: Workspace) -> Calibrated:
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
    known = replace(known, scan=replace(known.scan, frames=held(known.scan.frames, work)))
    if settings.keys.values != "line_integrals":
        known = _with_response(known)
    if known.response:
        known = _with_flux(known, known.response, work)
    lines = line_integrals(known.scan.frames, known.response)
    settings, angles, measures = align(known.scan, lines, known.angles_rad, known.settings, work)
    measures = {**known.measures, **measures}
    return replace(known, settings=settings, angles_rad=angles, measures=measures)


def _with_response(known: Calibrated) -> Calibrated:
    sample, settings = exposure.take_sample(known.scan.frames), known.settings
    if settings.keys.values is None:
        settings = exposure.with_values(known.scan, settings, sample)
    if settings.keys.values == "line_integrals":
        return replace(known, settings=settings)
    response, settings = measure_response(known.scan, settings, sample)
    return replace(known, settings=settings, response=response)


def _with_flux(known: Calibrated, response: Response, work: Workspace) -> Calibrated:
    settings = known.settings
    has_white = bool(known.scan.flats) or settings.sources.get("white_level") != "measured"
    flux = measure_flux(line_integrals(known.scan.frames, response), work, has_white)
    if flux.relative is not None:
        response = replace(response, flux=flux.relative)
        if abs((brightness := flux.relative.mean()) - 1) > NOTED_FLUX and has_white:
            note = f"Air beside the sample read {brightness:.0%} of the open beam; scaled to 100%."
            settings = settings.noted("info", note)
    elif not has_white:
        settings = settings.noted(
            "warn",
            "There are no flats and no clear air beside the sample, so the brightest pixels "
            "were taken as air and values may be too low. Set white_level.",
        )
    if flux.blank_views.size:
        blank = as_ranges(known.views[flux.blank_views].tolist())
        settings = settings.noted("warn", f"The beam was off in view {blank}; left out.")
    level = response.level if settings.keys.values == "counts" else None
    measures = {"flux": level, "drift": flux.drift}
    known = replace(known, settings=settings, response=response, measures=measures)
    return known.without(flux.blank_views)
