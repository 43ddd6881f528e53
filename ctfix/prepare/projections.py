"""From a raw scan to line integrals on the ideal detector, in one pass over the wanted rows."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from ctfix.blocks.cropped import crop
from ctfix.blocks.workspace import Workspace
from ctfix.data import Array, Projections
from ctfix.errors import InputError
from ctfix.geometry import Geometry
from ctfix.prepare import detector
from ctfix.prepare.calibration import calibrate
from ctfix.prepare.coverage import noting_coverage
from ctfix.prepare.device import opened
from ctfix.prepare.normalise import Tally
from ctfix.prepare.passes import binned, stored
from ctfix.prepare.prepared import Prepared, choose_slices
from ctfix.prepare.rings import remove_stripes, rows_compared
from ctfix.scan import MAX_SIDE, Frames, Scan
from ctfix.settings import Settings, angles_rad

MANY_REPAIRED = 0.02


def planned_geometry(scan: Scan, settings: Settings, binning: int = 1) -> Geometry:
    """The whole scan's geometry from its metadata alone; an unknown axis is the middle column."""
    keys = detector.binned_keys(settings.keys, min(binning, scan.frames.shape[1]), binning)
    return detector.ideal_geometry(keys, angles_rad(scan, settings))


def with_grid(settings: Settings, angles_rad: np.ndarray) -> Settings:
    """With the grid's defaults filled in, unbinned, so that they can be given back with --set."""
    keys, grid = settings.keys, detector.ideal_geometry(settings.keys, angles_rad)
    defaults = {"size": grid.size, "centre_row": detector.centre_row(keys)}
    defaults |= {"voxel_mm": grid.voxel_mm} if keys.pixel_mm else {}
    unset = {key: value for key, value in defaults.items() if getattr(keys, key) is None}
    return settings.updated("default", **unset)


def prepare_scan(
    scan: Scan, settings: Settings, work: Workspace, slices: slice | None, binning: int
) -> Prepared:
    calibrated = calibrate(scan, settings, work)
    scan, settings = calibrated.scan, calibrated.settings
    keys, bins = settings.keys, (min(binning, scan.frames.shape[1]), binning)
    coarse = detector.binned_keys(keys, *bins)
    whole = detector.ideal_geometry(coarse, calibrated.angles_rad)
    if whole.seen_radius_mm <= 0:
        raise InputError(
            f"{scan.path}: with the axis at column {keys.axis_column:g}, on the detector's edge, "
            "no voxel is seen from every side. Check axis_column."
        )
    if max(whole.size, whole.slices) > MAX_SIDE:
        raise InputError(
            f"{scan.path}: voxel_mm={keys.voxel_mm} makes {whole.slices} slices of {whole.size} "
            f"voxels a side, and the limit is {MAX_SIDE}. Choose a larger voxel."
        )
    count = detector.ideal_geometry(keys, calibrated.angles_rad).slices
    taken = choose_slices(scan.path, slices, count, whole.slices)
    rows = slice(*whole.rows_needed(taken.start, taken.stop)) if slices else slice(0, whole.rows)
    geometry = whole.take_slices(taken.start, taken.stop).take_rows(rows.start, rows.stop)

    tally: Tally = []
    warps = detector.binned_warps(scan.warps, *bins)
    halo = rows_compared(whole) if keys.rings else 0
    read = slice(max(rows.start - halo, 0), min(rows.stop + halo, whole.rows))
    with opened(work.preparation_device) as device:
        frames = calibrated.lines(tally, device)
        frames = binned(_hardened(frames, keys.beam_hardening), *bins)
        frames = detector.upright(frames, coarse, warps, flatten=True, device=device)
        frames = detector.unmirrored(frames, coarse, device)
        store = stored("Reading projections", frames, read, work, binning**2, device)
        always = keys.rings is True
        striped = remove_stripes(store, geometry, work, always, device) if keys.rings else 0
    data = crop(store, slice(None), slice(rows.start - read.start, rows.stop - read.start))

    counts = sum(tally, Counter())
    settings = noting_coverage(_noting_repairs(scan, settings, counts), whole)
    response = calibrated.response
    has_ceiling = response and math.isfinite(response.counting.ceiling)
    shares = {name: count / counts["pixels"] for name, count in counts.items()}
    measures = {
        "repaired_pixels": counts["repaired"],
        "starvation": shares.get("starved", 0.0) if response else None,
        "saturation": shares.get("saturated", 0.0) if has_ceiling else None,
        "ring_pixels": striped,
        **calibrated.measures,
    }
    return Prepared(
        subject=Projections(
            data,
            geometry,
            keys.filter,
            "1/mm" if keys.pixel_mm else "1/pixel",
            calibrated.air_error,
        ),
        settings=with_grid(settings, calibrated.angles_rad),
        findings=(*scan.findings, *settings.findings),
        measures=measures,
        first_slice=taken.start,
    )


def _noting_repairs(scan: Scan, settings: Settings, counts: Counter[str]) -> Settings:
    share = counts["repaired"] / counts["pixels"]
    if share > 0.8:
        raise InputError(f"{scan.path}: {share:.0%} of its pixels are dead, unlit or not numbers.")
    note = f"{counts['repaired']} dead, unlit, hot or invalid values ({share:.2%}) were repaired."
    return settings.noted("warn" if share > MANY_REPAIRED else "info", note) if share else settings


def _hardened(lines: Frames, strength: float) -> Frames:
    """Undo beam hardening, which makes long paths read short, with p + strength p²."""

    def read(views: np.ndarray, rows: slice) -> Array:
        block = lines.read(views, rows)
        return block * (1 + strength * block.clip(0))

    return replace(lines, read=read) if strength else lines
