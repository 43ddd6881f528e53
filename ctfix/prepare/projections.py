"""From a raw scan to line integrals on the ideal detector, in one pass over the wanted rows."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.compute.blocks import ArrayT
from ctfix.compute.cropped import crop
from ctfix.data import Finding, Projections, Unit
from ctfix.errors import InputError
from ctfix.operators import CircularProjector
from ctfix.prepare import detector
from ctfix.prepare.calibration import calibrate
from ctfix.prepare.coverage import arc_findings, gap_findings
from ctfix.prepare.flat_field import PixelCounts
from ctfix.prepare.passes import bin_frames, read_to_store
from ctfix.prepare.prepared import Prepared, choose_slices
from ctfix.prepare.rings import remove_stripes, rows_compared
from ctfix.scan import MAX_SIDE, Frames, Scan
from ctfix.settings.resolve import Settings, angles_rad

MANY_REPAIRED = 0.02  # of all pixels: a warning from here on


def planned_projector(scan: Scan, settings: Settings, binning: int = 1) -> CircularProjector:
    """The whole scan's geometry and grid from metadata alone; an unknown axis is the middle."""
    keys = detector.binned_keys(settings.keys, min(binning, scan.frames.shape[1]), binning)
    return detector.ideal_projector(keys, angles_rad(scan, settings))


def with_grid_defaults(settings: Settings, angles_rad: np.ndarray) -> Settings:
    """Fill in the grid's defaults, unbinned, so that users can give them back with --set."""
    keys, grid = settings.keys, detector.ideal_projector(settings.keys, angles_rad).grid
    defaults = {"size": grid.size, "centre_row": detector.centre_row(keys)}
    defaults |= {"voxel_mm": grid.voxel_mm} if keys.pixel_mm else {}
    unset = {key: value for key, value in defaults.items() if getattr(keys, key) is None}
    return settings.updated("default", **unset)


def prepare_scan(
    scan: Scan,
    settings: Settings,
    backend: Backend,
    slices: slice | None,
    binning: int,
    findings: list[Finding],
) -> Prepared:
    """Calibrate the scan, then correct and resample the rows that ``slices`` need."""
    calibration, settings = calibrate(scan, settings, backend, findings)
    scan, angles, air_error = calibration.scan, calibration.angles_rad, calibration.air_error
    keys, bins = settings.keys, (min(binning, scan.frames.shape[1]), binning)
    binned_keys = detector.binned_keys(keys, *bins)
    projector = detector.ideal_projector(binned_keys, angles)
    whole, grid = projector.geometry, projector.grid
    if whole.seen_radius_mm <= 0:
        raise InputError(
            f"{scan.path}: with the axis at column {keys.axis_column:g}, on the detector's edge, "
            "no voxel is seen from every side. Check axis_column."
        )
    if max(grid.size, grid.slices) > MAX_SIDE:
        raise InputError(
            f"{scan.path}: voxel_mm={keys.voxel_mm} makes {grid.slices} slices of {grid.size} "
            f"voxels a side, and the limit is {MAX_SIDE}. Choose a larger voxel."
        )
    count = detector.ideal_projector(keys, angles).grid.slices
    taken = choose_slices(scan.path, slices, count, grid.slices)
    slab, rows = projector.restrict(taken) if slices else (projector, slice(0, whole.rows))

    pixel_counts: PixelCounts = []
    warps, device = detector.binned_warps(scan.warps, *bins), backend.preparation_device
    halo = rows_compared(whole) if keys.rings else 0
    read = slice(max(rows.start - halo, 0), min(rows.stop + halo, whole.rows))
    frames = calibration.projections(pixel_counts, device)
    frames = bin_frames(_correct_beam_hardening(frames, keys.beam_hardening), *bins)
    frames = detector.rectify(frames, binned_keys, warps, flatten=True)
    frames = detector.unflip(frames, binned_keys)
    store = read_to_store("Reading projections", frames, read, backend, device)
    ring_pixels = remove_stripes(store, whole, backend, keys.rings is True) if keys.rings else 0
    data = crop(store, slice(None), slice(rows.start - read.start, rows.stop - read.start))

    counts = sum(pixel_counts, Counter())
    shares = {name: count / counts["pixels"] for name, count in counts.items()}
    if (share := shares.get("repaired", 0)) > 0.8:
        raise InputError(f"{scan.path}: {share:.0%} of its pixels are dead, unlit or not numbers.")
    text = f"{counts['repaired']} dead, unlit, hot or invalid values ({share:.2%}) were repaired."
    findings += [Finding("warn" if share > MANY_REPAIRED else "info", text)] if share else []
    findings += *arc_findings(whole), *gap_findings(whole, keys.rotation == "clockwise")
    response = calibration.response
    has_ceiling = response and math.isfinite(response.limits.ceiling)
    measures = {
        "repaired_pixels": counts["repaired"],
        "starvation": shares.get("starved", 0.0) if response else None,
        "saturation": shares.get("saturated", 0.0) if has_ceiling else None,
        "ring_pixels": ring_pixels,
        **calibration.measures,
    }
    unit: Unit = "1/mm" if keys.pixel_mm else "1/pixel"
    return Prepared(
        subject=Projections(data, slab.geometry, slab.grid, keys.filter, unit, air_error),
        settings=with_grid_defaults(settings, angles),
        findings=(*scan.findings, *findings),
        measures=measures,
        first_slice=taken.start,
    )


def _correct_beam_hardening(projections: Frames[ArrayT], strength: float) -> Frames[ArrayT]:
    """Replace each line integral p with p + strength p², since long paths read too short."""

    def read(views: np.ndarray, rows: slice) -> ArrayT:
        block = projections.read(views, rows)
        return block * (1 + strength * block.clip(0))

    return replace(projections, read=read) if strength else projections
