import subprocess
import sys

import numpy as np
import pytest
import torch

from ctfix.physics.beam import PolychromaticBeam, detect_counts
from ctfix.physics.spectrum import MATERIALS, attenuation_per_mm, tube_spectrum


# Mass attenuation in cm^2/g from NIST's tables (Hubbell and Seltzer).
@pytest.mark.parametrize(
    ("material", "kev", "per_gram"),
    [
        ("water", 60, 0.2059),
        ("water", 100, 0.1707),
        ("aluminium", 50, 0.3681),
        ("iron", 100, 0.3717),
        ("iron", 300, 0.1099),
        ("bone", 60, 0.3148),
    ],
)
def test_attenuation_agrees_with_nist(material, kev, per_gram):
    expected = per_gram * MATERIALS[material][1] / 10
    assert attenuation_per_mm(material, kev) == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize("kvp", [20, 45, 120, 260, 450, 800])
def test_a_spectrum_ends_at_its_voltage_and_hardens_behind_a_filter(kvp):
    kev, shares = tube_spectrum(kvp)
    assert len(kev) == 30
    assert kev.max() < kvp
    assert shares.min() >= 0
    assert shares.sum() == pytest.approx(1)
    assert kev @ tube_spectrum(kvp, copper_mm=0.3)[1] > kev @ shares


def test_transmission_is_the_sum_of_beer_lambert_over_the_bins():
    beam = PolychromaticBeam(
        torch.tensor([[0.25, 0.75]]), torch.tensor([[[0.4, 0.1], [0.2, 0.05]]])
    )
    paths = torch.tensor([[[2.0], [4.0]]])
    expected = 0.25 * np.exp(-1.6) + 0.75 * np.exp(-0.4)
    assert beam.transmission(paths).item() == pytest.approx(expected)


def test_noise_has_the_variance_of_photons_plus_electronics():
    counts = detect_counts(torch.full((200_000,), 0.1), 1000, 6, torch.Generator().manual_seed(0))
    assert counts.mean().item() == pytest.approx(100, rel=0.002)
    assert counts.var().item() == pytest.approx(100 + 36, rel=0.02)


def test_the_tables_load_no_pytorch():
    check = (
        "import sys, ctfix.physics.spectrum, ctfix.physics.tissue; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
