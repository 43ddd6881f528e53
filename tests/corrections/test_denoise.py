"""``--denoise`` on any volume: what it removes, what it keeps, and what the report says."""

import numpy as np
import pytest
from scipy import ndimage

import ctfix
from ctfix.corrections.denoise import denoise_slice
from tests.operators import spheres
from tests.pipeline.scans import ctfix as command
from tests.pipeline.scans import read_tiffs, report_of, save

Y, X = np.indices((200, 200)) - 99.5
RADIUS, NOISE = np.hypot(Y, X), 0.05


def noisy(image, grain=0.0, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=image.shape), grain)
    return ((image + NOISE * noise / noise.std()) * (RADIUS < 98)).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("grain", "left"), [(0, 0.25), (0.7, 0.5)])
def test_noise_falls_and_no_pore_is_drawn(grain, left, seed):
    before = noisy(RADIUS < 80, grain, seed)
    after, inner = denoise_slice(before), RADIUS < 70
    assert after[inner].std() < left * NOISE
    assert after[inner].mean() == pytest.approx(before[inner].mean(), abs=1e-3)
    assert after[inner].min() > 1 - 0.6 * (1 - before[inner].min())
    assert not after[RADIUS >= 98].any()


@pytest.mark.parametrize("period", [4, 7, 12])
def test_layers_are_kept(period):
    layers = 0.3 * np.sin(2 * np.pi * RADIUS / period) * (RADIUS < 75)
    after = denoise_slice(noisy((RADIUS < 80) + layers))
    assert np.vdot(after - 1, layers) / np.vdot(layers, layers) > 0.9


def test_a_crack_one_voxel_wide_is_kept():
    crack = (X == 0.5) & (np.abs(Y) < 40)
    assert 1 - denoise_slice(noisy((RADIUS < 80) - 0.5 * crack))[crack].mean() > 0.8 * 0.5


def test_the_option_works_without_a_correction_and_the_report_gives_both_figures(tmp_path):
    geometry = spheres.scan("fan", range(360), columns=160, rows=1, column_mm=0.5)
    sinograms = spheres.exact_projections(geometry)
    sinograms += np.random.default_rng(0).normal(0, 0.01, sinograms.shape)
    scan = save(tmp_path / "scan.h5", geometry, sinograms)
    assert command("reconstruct", scan, "--denoise", "-o", tmp_path / "out").returncode == 0
    report, plain = report_of(tmp_path / "out"), ctfix.reconstruct(ctfix.open_scan(scan))
    before, after = report["measures"]["noise_before"], report["measures"]["noise"]
    assert after < before / 2
    texts = [finding["text"] for finding in report["findings"]]
    assert any(f"{before:.1%}" in text and f"{after:.1%}" in text for text in texts)
    denoised = ctfix.reconstruct(ctfix.open_scan(scan, denoise=True))
    assert np.array_equal(read_tiffs(tmp_path / "out/tiff"), denoised)
    assert not np.array_equal(denoised, plain)
