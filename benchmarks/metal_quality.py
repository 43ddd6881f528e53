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
from simulated import full_turn, scan_of
from torch.nn import functional

from ctfix.compute.backend import Backend
from ctfix.data import Volume
from ctfix.pipeline.evaluation import compare
from ctfix.pipeline.steps import as_volume, correct
from ctfix.settings.profile import Keys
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


def paper_scanner(to_axis_mm, magnification):
    """The scanner in table 1 of the dual-domain paper (doi:10.3390/app14083261)."""
    return full_turn("fan", 704, 320, 0.1, to_axis_mm, magnification, size=512, voxel_mm=0.1)


def paper_parts(A):
    for seed, family in enumerate(FAMILIES):
        yield Specimen.generated(family, 7000 + seed, *PAIRS[seed % 4]), A, PAPER


def three_metals():
    for seed in range(4):
        specimen = Specimen.generated("grains", 7100 + seed)
        yield (
            replace(specimen, materials=("titanium", "iron", "aluminium")),
            paper_scanner(600, 2),
            PAPER,
        )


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
            full_turn("fan", 400, 600, pixel_mm),
            exposure,
        )


def cone():
    A = full_turn("cone", 256, 360, 0.24, to_axis_mm=100, rows=40)
    for seed, pair in enumerate(PAIRS[:2]):
        yield Specimen.generated("flange", 7300 + seed, *pair), A, PAPER


SETS = {
    "600/1200": lambda: paper_parts(paper_scanner(600, 2)),
    "500/1500": lambda: paper_parts(paper_scanner(500, 3)),
    "three-metals": three_metals,
    "other-beams": other_beams,
    "cone": cone,
}


def score(volume, specimen, A):
    """PSNR and SSIM of the middle slice against the best mixture of its materials."""
    grid, fine = A.grid, specimen_grid(A.grid, 0)
    middle = slice(grid.slices // 2, grid.slices // 2 + 1)
    alone = np.eye(len(specimen.materials))
    shares = np.concatenate([specimen.volume(one, grid.slices, fine.size)[middle] for one in alone])
    shares = functional.avg_pool2d(torch.from_numpy(shares), 2)
    shares = functional.pad(shares, ((grid.size - fine.size // 2) // 2,) * 4).flatten(1).numpy()
    image = volume.data[middle]
    truth = (np.linalg.lstsq(shares.T, image.ravel())[0] @ shares).reshape(image.shape)
    scores = compare(Volume.of(image), Volume.of(truth, unit="1/mm"))
    return scores["psnr_db"], scores["ssim"]


def results(scan, kvp):
    raw = as_volume(scan, BACKEND)
    yield "uncorrected", raw, ""
    for name, subject, method, keys in (
        ("default", scan, "auto", Keys(kvp=kvp)),
        ("dual-domain", scan, "dual-domain", Keys(kvp=kvp)),
        ("denoised", scan, "auto", Keys(kvp=kvp, denoise=True)),
        ("denoised, kvp unknown", scan, "auto", Keys(denoise=True)),
        ("denoised, stack", raw, "auto", Keys(kvp=kvp, denoise=True)),
    ):
        volume, outcomes = correct(subject, BACKEND, keys, ["metal"], method)
        outcome = next(one for one in outcomes if one.correction == "metal")
        yield name, volume, outcome.method if outcome.applied else outcome.findings[0].text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET", help=", ".join(SETS))
    parser.add_argument("--cases", type=int, metavar="N", help="only the first N of each set")
    parser.add_argument("--each", action="store_true", help="print every case")
    options = parser.parse_args()
    for title in options.sets:
        rows = defaultdict(list)
        for specimen, A, exposure in islice(SETS[title](), options.cases):
            for name, volume, route in results(scan_of(specimen, A, exposure), exposure.kvp):
                rows[name].append(score(volume, specimen, A))
                if options.each:
                    print(f"{rows[name][-1][0]:5.1f} {route[:24]:15}", end="", flush=True)
            if options.each:
                print(*specimen.materials[:2])
        print(f"{title}, {len(rows['default'])} cases")
        for name, figures in rows.items():
            print("  {:22} {:5.1f} dB  SSIM {:.3f}".format(name, *np.mean(figures, 0)), flush=True)


if __name__ == "__main__":
    main()
