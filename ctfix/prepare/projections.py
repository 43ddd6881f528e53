"""From a raw scan to line integrals on the ideal detector, in one pass over the wanted rows."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.data import Projections
from ctfix.errors import InputError
from ctfix.geometry import Geometry
from ctfix.prepare import detector, exposure
from ctfix.prepare.alignment import align
from ctfix.prepare.flux import measure_flux
from ctfix.prepare.normalise import Response, Tally, line_integrals, measure_response
from ctfix.prepare.passes import binned, stored
from ctfix.prepare.prepared import Prepared, choose_slices
from ctfix.prepare.rings import remove_stripes
from ctfix.readers.files import as_ranges
from ctfix.scan import MAX_SIDE, Frames, Scan
from ctfix.settings import Settings, angles_rad

MAX_ABSENT_SHARE = 0.05
MANY_REPAIRED = 0.02


@dataclass(frozen=True)
class Calibrated:
    """A scan with all that must be known of the whole of it, and only its usable views."""

    scan: Scan
    angles_rad: np.ndarray
    response: Response | None
    settings: Settings
    measures: dict[str, Any]


def planned_geometry(scan: Scan, settings: Settings, binning: int = 1) -> Geometry:
    """The whole scan's geometry from its metadata alone; an unknown axis is the middle column."""
    keys = detector.binned_keys(settings.keys, min(binning, scan.frames.shape[1]), binning)
    return detector.ideal_geometry(keys, angles_rad(scan, settings))


def with_grid(scan: Scan, settings: Settings) -> Settings:
    """With the grid's defaults filled in, unbinned, so that they can be given back with --set."""
    keys, grid = settings.keys, planned_geometry(scan, settings)
    defaults = {"size": grid.size, "centre_row": detector.centre_row(keys)}
    defaults |= {"voxel_mm": grid.voxel_mm} if keys.pixel_mm else {}
    unset = {key: value for key, value in defaults.items() if getattr(keys, key) is None}
    return settings.updated("default", **unset)


def calibrate(scan: Scan, settings: Settings, work: Workspace) -> Calibrated:
    """Measure what no key gives. The result does not depend on which slices are wanted."""
    if len(scan.absent_views) > max(1, MAX_ABSENT_SHARE * len(scan.frames)):
        raise InputError(
            f"{scan.path}: {' and '.join(scan.missing)} are missing. "
            "Copy the whole folder, or wait until the scan has finished."
        )
    for missing in scan.missing:
        settings = settings.noted("warn", f"Missing: {missing}. The other views keep their angles.")
    angles = angles_rad(scan, settings)
    present = np.delete(np.arange(len(angles)), scan.absent_views)
    scan, angles = _only_views(scan, present), angles[present]

    response, measures = None, {}
    if settings.keys.values != "line_integrals":
        sample = exposure.take_sample(scan.frames)
        if settings.keys.values is None:
            values, findings = exposure.kind_of_values(scan, sample)
            settings = settings.updated("data", values=values)
            settings = replace(settings, findings=settings.findings + findings)
    if settings.keys.values != "line_integrals":
        response, settings = measure_response(scan, settings, sample)
        is_nominal = not scan.flats and settings.sources.get("white_level") == "metadata"
        flux = measure_flux(
            line_integrals(scan.frames, response), work, 0.15 if is_nominal else 0.03
        )
        measures = {
            "flux": response.level if settings.keys.values == "counts" else None,
            "drift": flux.drift,
        }
        if flux.relative is not None and not flux.is_steady:
            response = replace(response, flux=flux.relative)
        if flux.relative is None and settings.sources.get("white_level") == "measured":
            settings = settings.noted(
                "warn",
                "There are no flats and no clear air beside the sample, so the brightest pixels "
                "were taken as air and values may be too low. Set white_level.",
            )
        if flux.blank_views.size:
            blank = as_ranges(present[flux.blank_views].tolist())
            settings = settings.noted("warn", f"The beam was off in view {blank}; left out.")
            lit = np.delete(np.arange(len(angles)), flux.blank_views)
            scan, angles = _only_views(scan, lit), angles[lit]
            flat_views = np.interp(response.flat_views, lit, np.arange(len(lit)))
            response = replace(response, flux=response.flux[lit], flat_views=flat_views)
    settings, on_axis = align(scan, line_integrals(scan.frames, response), angles, settings, work)
    return Calibrated(scan, angles, response, settings, measures | on_axis)


def prepare_scan(
    calibrated: Calibrated, work: Workspace, slices: slice | None, binning: int, margin: int
) -> Prepared:
    scan, settings = calibrated.scan, calibrated.settings
    keys, bins = settings.keys, (min(binning, scan.frames.shape[1]), binning)
    coarse = detector.binned_keys(keys, *bins)
    whole = detector.ideal_geometry(coarse, calibrated.angles_rad)
    if max(whole.size, whole.slices) > MAX_SIDE:
        raise InputError(
            f"{scan.path}: voxel_mm={keys.voxel_mm} makes {whole.slices} slices of {whole.size} "
            f"voxels a side, and the limit is {MAX_SIDE}. Choose a larger voxel."
        )
    count = detector.ideal_geometry(keys, calibrated.angles_rad).slices
    wanted, taken = choose_slices(scan.path, slices, count, whole.slices, margin)
    rows = slice(*whole.rows_needed(taken.start, taken.stop)) if slices else slice(0, whole.rows)
    geometry = whole.take_slices(taken.start, taken.stop).take_rows(rows.start, rows.stop)

    tally: Tally = []
    frames = _hardened(line_integrals(scan.frames, calibrated.response, tally), keys.beam_hardening)
    warps = detector.binned_warps(scan.warps, *bins)
    frames = detector.upright(binned(frames, *bins), coarse, warps, flatten=True)
    frames = detector.unmirrored(frames, coarse)
    store = stored("Reading projections", frames, rows, work, binning**2)
    striped = remove_stripes(store, geometry, work, keys.rings is True) if keys.rings else 0

    counts = sum(tally, Counter())
    if (share := counts["repaired"] / counts["pixels"]) > 0.5:
        raise InputError(f"{scan.path}: {share:.0%} of its pixels are dead or not numbers.")
    if counts["repaired"]:
        settings = settings.noted(
            "warn" if share > MANY_REPAIRED else "info",
            f"{counts['repaired']} dead, hot or invalid pixel values ({share:.2%}) were repaired.",
        )
    response = calibrated.response
    measures = {
        "repaired_pixels": counts["repaired"],
        "starvation": counts["starved"] / counts["pixels"] if response else None,
        "saturation": counts["saturated"] / counts["pixels"]
        if response and response.ceiling
        else None,
        "ring_pixels": striped,
        **calibrated.measures,
    }
    return Prepared(
        subject=Projections(store, geometry, keys.filter, "1/mm" if keys.pixel_mm else "1/pixel"),
        settings=with_grid(scan, settings),
        findings=(*scan.findings, *settings.findings),
        measures=measures,
        wanted=slice(wanted.start - taken.start, wanted.stop - taken.start),
        first_slice=wanted.start,
    )


def _only_views(scan: Scan, views: np.ndarray) -> Scan:
    if len(views) == len(scan.frames):
        return scan
    return replace(
        scan,
        frames=scan.frames.take(views),
        warps=None if scan.warps is None else scan.warps[views],
        flats={float(np.searchsorted(views, view)): flat for view, flat in scan.flats.items()},
    )


def _hardened(lines: Frames, strength: float) -> Frames:
    """Undo beam hardening, which makes long paths read short, with p + strength p²."""

    def read(views: np.ndarray, rows: slice) -> np.ndarray:
        block = lines.read(views, rows)
        return block * (1 + strength * np.maximum(block, 0))

    return replace(lines, read=read) if strength else lines
