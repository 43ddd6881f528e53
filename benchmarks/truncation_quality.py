"""Truncation correction against the reconstruction of the same data uncut.

python benchmarks/truncation_quality.py [--slices DIR] [--scans DIR] [--weights FILE]

--slices: .npz files with clinical slices named hu. --scans: complete HDF5 scans, each with a
profile of the same name. Without them, only the generated cases run.
"""

import argparse
import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from simulated import full_turn, scan_of

import ctfix
from ctfix.compute.backend import Backend
from ctfix.corrections import Request
from ctfix.data import Projections, Volume
from ctfix.pipeline.evaluation import compare
from ctfix.pipeline.steps import as_volume, run_correction
from ctfix.simulate.scan import Exposure
from ctfix.simulate.specimen import Specimen
from ctfix.training.user_data import read_whole_slices

BACKEND = Backend()
MICRO_CT = Exposure(kvp=90, copper_mm=0.25, photons=1e6)


def clinical(folder):
    A = full_turn("fan", 560, 720, pixel_mm=1.4, to_axis_mm=600, size=512)
    for stack in read_whole_slices([folder], None):
        image = 0.02 * stack[:1].astype(np.float32) * (A.grid.voxel_radius_mm() < 256 * 0.7)
        yield Projections(A.forward(image)[:], A.geometry, A.grid)


def measured(folder):
    for path in sorted(folder.glob("*.h5")):
        yield ctfix.open_scan(path, profile=path.with_suffix(".yaml")).subject


def generated():
    for seed, family in enumerate(("animal", "rock", "foam", "grains", "bone", "perforated") * 2):
        specimen = Specimen.generated(
            family, 9000 + seed, "plastic" if family == "perforated" else None
        )
        yield scan_of(specimen, full_turn("fan", 512, 720, pixel_mm=0.06), MICRO_CT)


def cone():
    A = full_turn("cone", 320, 400, pixel_mm=0.15, to_axis_mm=100, rows=96)
    yield scan_of(Specimen.generated("animal", 9100), A, MICRO_CT)


def cut(whole: Projections, share: float) -> Projections:
    """Keep the columns that see all but ``share`` of the object's reach."""
    geometry = whole.geometry
    shadow = np.flatnonzero(whole.data[:].max((0, 1)) > 0.1 * whole.data[:].max())
    reach_mm = np.abs(geometry.ray_offset_mm(shadow)).max() * (1 - share)
    first, last = (round(float(geometry.column_at(side * reach_mm))) for side in (-1, 1))
    narrow = replace(geometry, columns=last + 1 - first, axis_column=geometry.axis_column - first)
    grid = narrow.default_grid(2 * math.floor(narrow.default_grid().size / 2 - 1))
    grid = replace(grid, field_radius_mm=grid.size * grid.voxel_mm / 2)
    return replace(whole, data=whole.data[:][..., first : last + 1], geometry=narrow, grid=grid)


def uncut(whole, narrow):
    """Reconstruct the whole scan on the grid of the truncated one, ``narrow``."""
    return as_volume(replace(whole, grid=narrow.grid), BACKEND)


def scores(whole, share, weights):
    narrow = cut(whole, share)
    truth = uncut(whole, narrow)
    results, expected = {"uncorrected": as_volume(narrow, BACKEND)}, {}
    for name, source, method in (
        ("extrapolation", None, "extrapolate"),
        ("PIDNet", "uncorrected", "pidnet"),
        ("default, stack", "uncorrected", "auto"),
        ("default, padded stack", "extrapolation", "auto"),
        ("default", None, "auto"),
    ):
        subject = results[source] if source else narrow
        corrected, outcome = run_correction(
            "truncation", subject, BACKEND, Request(method=method, weights=weights)
        )
        results[name] = as_volume(corrected, BACKEND)
        expected[name] = outcome.measures.get("expected_error_share", math.nan)
    level = np.abs(truth.data[:][truth.field_mask(slice(None))]).mean()
    for name, volume in results.items():
        score = compare(Volume.of(volume.data), truth)
        yield (
            name,
            (score["psnr_db"], score["ssim"], score["rmse"] / level / expected.get(name, math.nan)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--slices", "--scans", "--weights"):
        parser.add_argument(option, type=Path)
    options = parser.parse_args()
    sets = {
        "clinical": clinical(options.slices) if options.slices else (),
        "measured": measured(options.scans) if options.scans else (),
        "generated": generated(),
        "cone": cone(),
    }
    for title, scans in sets.items():
        rows = defaultdict(lambda: defaultdict(list))
        for whole in scans:
            for share in (0.3, 0.5):
                for name, figures in scores(whole, share, options.weights):
                    rows[share][name].append(figures)
        for share, methods in rows.items():
            print(f"{title}, {share:.0%} cut, {len(methods['default'])} cases")
            for name, figures in methods.items():
                decibels, similarity, ratio = np.array(figures).T
                line = f"  {name:22} {decibels.mean():5.1f} dB  SSIM {similarity.mean():.3f}"
                if len(told := ratio[np.isfinite(ratio)]):
                    line += (
                        f"  error/expected: median {np.median(told):.1f}, worst {told.max():.1f}"
                    )
                print(line, flush=True)


if __name__ == "__main__":
    main()
