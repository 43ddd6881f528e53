"""Metal correction against the simulator's truth, on seeds that training never drew.

python benchmarks/metal_quality.py [SET ...] [--cases N] [--each]

Each material's level is fitted before scoring, since the methods state different energies.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from simulated import circle, scan_of

from ctfix.compute.backend import Backend
from ctfix.corrections import Request, metal
from ctfix.data import Volume
from ctfix.pipeline.evaluation import compare
from ctfix.pipeline.steps import as_volume
from ctfix.simulate.parts import PARTS
from ctfix.simulate.scan import Exposure, specimen_grid
from ctfix.simulate.specimen import Specimen

BACKEND = Backend()
FAMILIES = [family.__name__.replace("_", "-") for family in PARTS]
PAPER = Exposure(kvp=260, copper_mm=0.5)
PAIRS = [
    ("iron", "aluminium"),
    ("aluminium", "iron"),
    ("alloy-steel", "alloy-steel"),
    ("aluminium-alloy", "aluminium-alloy"),
]


def table_1(to_axis_mm, magnification):
    return circle("fan", 704, 320, 0.1, to_axis_mm, magnification, size=512, voxel_mm=0.1)


def paper_parts(geometry):
    for seed, family in enumerate(FAMILIES):
        yield Specimen.generated(family, 7000 + seed, *PAIRS[seed % 4]), geometry, PAPER


def three_metals():
    for seed in range(4):
        specimen = Specimen.generated("grains", 7100 + seed)
        yield replace(specimen, materials=("titanium", "iron", "aluminium")), table_1(600, 2), PAPER


def other_beams():
    """From 70 to 450 kV, each with a part of a size that it can cross."""
    beams = [
        (70, "magnesium", "aluminium", 0.08),
        (110, "aluminium", "copper", 0.05),
        (180, "titanium", "aluminium", 0.1),
        (450, "copper", "titanium", 0.2),
    ]
    for seed, family in enumerate(FAMILIES):
        kvp, *metals, pixel_mm = beams[seed % 4]
        exposure = Exposure(kvp=kvp, copper_mm=kvp**2 / 1e5, photons=1e5)
        yield (
            Specimen.generated(family, 7200 + seed, *metals),
            circle("fan", 400, 600, pixel_mm),
            exposure,
        )


def cone():
    geometry = circle("cone", 256, 360, 0.24, to_axis_mm=100, rows=40)
    for seed, pair in enumerate(PAIRS[:2]):
        yield Specimen.generated("flange", 7300 + seed, *pair), geometry, PAPER


SETS = {
    "600/1200": lambda: paper_parts(table_1(600, 2)),
    "500/1500": lambda: paper_parts(table_1(500, 3)),
    "three-metals": three_metals,
    "other-beams": other_beams,
    "cone": cone,
}


def score(volume, specimen, geometry):
    """PSNR and SSIM of the middle slice against the best mixture of its materials."""
    middle, size = geometry.slices // 2, specimen_grid(geometry, 0).size // 2
    shares = specimen.resampled(np.array([middle]), geometry.slices, 2 * size)[0]
    shares = torch.nn.functional.avg_pool2d(shares, 2)
    shares = torch.nn.functional.pad(shares, ((geometry.size - size) // 2,) * 4).flatten(1).numpy()
    image = volume.data[middle : middle + 1]
    truth = (np.linalg.lstsq(shares.T, image.ravel())[0] @ shares).reshape(image.shape)
    scores = compare(Volume(image), Volume(truth, unit="1/mm"))
    return scores["psnr_db"], scores["ssim"]


def results(scan, kvp):
    raw = as_volume(scan, BACKEND)
    yield "uncorrected", raw, ""
    for name, subject, request in (
        ("default", scan, Request(kvp=kvp)),
        ("dual-domain", scan, Request(method="dual-domain", kvp=kvp)),
        ("denoised", scan, Request(kvp=kvp, denoise=True)),
        ("denoised, kvp unknown", scan, Request(denoise=True)),
        ("denoised, stack", raw, Request(kvp=kvp, denoise=True)),
    ):
        volume, outcome = metal.correct(subject, BACKEND, request)
        yield name, volume, outcome.method if outcome.applied else outcome.findings[0].text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET", help=", ".join(SETS))
    parser.add_argument("--cases", type=int, metavar="N", help="only the first N of each set")
    parser.add_argument("--each", action="store_true", help="print every case")
    options = parser.parse_args()
    for title in options.sets:
        rows = defaultdict(list)
        for specimen, geometry, exposure in islice(SETS[title](), options.cases):
            for name, volume, route in results(
                scan_of(specimen, geometry, exposure)[0], exposure.kvp
            ):
                rows[name].append(score(volume, specimen, geometry))
                if options.each:
                    print(f"{rows[name][-1][0]:5.1f} {route[:24]:15}", end="", flush=True)
            if options.each:
                print(*specimen.materials[:2])
        print(f"{title}, {len(rows['default'])} cases")
        for name, figures in rows.items():
            print("  {:22} {:5.1f} dB  SSIM {:.3f}".format(name, *np.mean(figures, 0)), flush=True)


if __name__ == "__main__":
    main()
