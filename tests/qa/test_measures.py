"""The measures against images whose noise, blur and shading are known."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import erf

from ctfix.compute.backend import Backend
from ctfix.qa import noise_spectrum, rings, slices
from ctfix.qa.summary import summarise_volume


def disc(size=300, sigma=1.0, noise=0.02):
    radius = np.hypot(*np.mgrid[:size, :size] - (size - 1) / 2)
    image = (1 - erf((radius - 0.35 * size) / (sigma * np.sqrt(2)))) / 2
    return (image + np.random.default_rng(0).normal(0, noise, image.shape)).astype("f4"), radius


@pytest.mark.parametrize(
    ("unit", "gain", "air"), [("1/mm", 0.02, 0), ("HU", 1000, -1000), ("unknown", 9000, 20000)]
)
@pytest.mark.parametrize("size", [120, 700])
def test_noise_is_the_same_in_every_unit_and_size(unit, gain, air, size):
    normalised = slices.normalise(disc(size, noise=0.05)[0] * gain + air, unit)
    assert normalised.contrast == pytest.approx(gain, rel=0.03)
    assert noise_spectrum.sigma(noise_spectrum.from_quiet_patches(normalised)) == pytest.approx(
        0.05, rel=0.1
    )
    assert slices.measure_cupping(normalised) < 0.02
    assert slices.measure_streaks(normalised) < 0.01
    assert rings.measure_ripple(normalised) < 0.01


@pytest.mark.parametrize("sigma", [1, 2, 4])
def test_blur_is_the_rise_of_a_gaussian_edge(sigma):
    rise = 2 * 1.2816 * sigma
    assert slices.measure_blur(slices.normalise(disc(sigma=sigma)[0], "1/mm")) == pytest.approx(
        rise, 0.1
    )


def test_cupping_is_the_rim_over_the_core():
    image, radius = disc()
    normalised = slices.normalise(image * (0.9 + 0.2 * (radius / 105) ** 2).astype("f4"), "1/mm")
    assert slices.measure_cupping(normalised) == pytest.approx(
        0.2 * 5 / 6, rel=0.15
    )  # between band middles


@pytest.mark.parametrize(("width", "seed"), [(1.5, 42), (2, 6), (2, 47), (5, 0)])
def test_struts_and_pores_are_no_rings(width, seed):
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(300, 300)), width)
    bone = disc()[0] * ndimage.gaussian_filter((pattern > 0).astype("f4"), 0.6)
    assert rings.measure_ripple(slices.normalise(bone, "1/mm")) < 0.03


def test_the_pores_of_a_slice_cut_from_within_an_object_are_its_air():
    image = np.random.default_rng(0).normal(30_000, 1000, (120, 120)).astype("f4")
    image[50:66, 40:56] -= 20_000
    normalised = slices.normalise(image, "unknown")
    assert noise_spectrum.sigma(noise_spectrum.from_quiet_patches(normalised)) == pytest.approx(
        0.05, rel=0.1
    )
    assert slices.measure_streaks(normalised) < 0.01


def test_the_summary_does_not_depend_on_the_block_size():
    volume = np.zeros((20, 40, 30), np.float32)
    volume[12:17] = np.random.default_rng(0).random((5, 40, 30))
    volume[3, 5, 5], volume[4, 1, 2] = 9, np.nan
    whole, by_slice = (
        summarise_volume(volume, Backend(memory_bytes=size)) for size in (1 << 40, 1)
    )
    for found in (whole, by_slice):
        assert (found.low, found.high, found.not_finite, found.brightest_slice) == (0, 9, 1, 3)
        assert set(found.typical_slices) <= set(range(12, 17))
        np.testing.assert_array_equal(found.front, volume[:, 20])
    np.testing.assert_array_equal(whole.sample, by_slice.sample)
