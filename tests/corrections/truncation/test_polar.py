import math

import numpy as np
import pytest
import torch

from ctfix.corrections.truncation.cylinder import cylinder_tails
from ctfix.corrections.truncation.key_slices import choose_keys, interpolate
from ctfix.corrections.truncation.networks import (
    FIELD_RADII,
    SINOGRAM_ANGLES,
    SINOGRAM_EDGES,
    STACK_EDGES,
    SinogramModel,
)
from ctfix.corrections.truncation.parameters import KeySlices
from ctfix.corrections.truncation.polar import PolarSampler, centres, to_polar
from ctfix.corrections.truncation.rebin import Rebinner
from tests.operators import spheres

ANGLES, RADII = (
    np.arange(SINOGRAM_ANGLES)[:, None] * math.tau / SINOGRAM_ANGLES,
    centres(SINOGRAM_EDGES),
)


def gaussian(centre, width):
    """A blob's polar image and its exact polar sinogram."""
    image = np.exp(-(np.abs(RADII * np.exp(1j * ANGLES) - centre) ** 2) / (2 * width**2))
    miss = RADII - (centre * np.exp(-1j * ANGLES)).real
    sinogram = math.sqrt(math.tau) * width * np.exp(-(miss**2) / (2 * width**2))
    return torch.tensor(image[None]).float(), torch.tensor(sinogram[None]).float()


@pytest.mark.parametrize("centre", [0, 0.4 + 0.3j, -1.2j])
def test_polar_operators_match_a_gaussian_blob(centre):
    image, sinogram = gaussian(centre, 0.35)
    model = SinogramModel()
    assert (model.fbp(sinogram) - image).abs().max() < 0.025
    assert (model.project(image) - sinogram).abs().max() < 0.01


@pytest.mark.parametrize(
    "geometry",
    [
        spheres.scan("parallel", range(180)),
        spheres.scan("fan", range(360)),
        spheres.scan("fan", range(20, -190, -1)),
        spheres.scan("fan", range(360), columns=44, axis_column=11.0),
    ],
    ids=["half turn", "fan", "short scan", "offset detector"],
)
def test_any_scan_rebins_to_the_same_lines(geometry):
    radius = geometry.seen_radius_mm

    def blob(width, miss_squared):
        return math.sqrt(math.tau) * width * np.exp(-miss_squared / (2 * width**2))

    views = spheres.exact_projections(geometry, [(0.3 * radius, -0.4 * radius, 0, 5.0, 1.0)], blob)
    polar = Rebinner(geometry, "cpu")(torch.from_numpy(views[:, 1:2])) / radius
    expected = gaussian(0.3 - 0.4j, 5 / radius)[1][..., :FIELD_RADII]
    assert (polar - expected).abs().max() < 0.015


def test_a_smooth_image_comes_back_from_the_polar_grid():
    y, x = np.indices((101, 121)) - np.reshape([48.0, 63.0], (2, 1, 1))
    image = torch.tensor(np.sin(x / 20) + y / 50).float()[None]
    polar = to_polar(image, (48, 63), 45, 256, STACK_EDGES)
    back = PolarSampler(np.arctan2(y, x), np.hypot(y, x) / 45, STACK_EDGES, "cpu")(polar)
    assert (back - image)[0, (np.hypot(y, x) < 45) & (np.hypot(y, x) > 1)].abs().max() < 0.005


def test_the_water_cylinder_continues_a_disc_of_its_material():
    chords = 0.02 * spheres.chord(200, (np.arange(-200.0, 220)) ** 2)
    tails = cylinder_tails(torch.tensor(chords[None, None, :320]), 0.02, 100, fitted=2)
    assert np.abs(tails[0, 0].numpy() - chords[320:]).mean() < 0.005 * chords.max()


def test_key_slices_are_the_corners_and_blending_restores_the_rest():
    levels = torch.tensor([*range(1, 11), *[10] * 9, 30, 30, 30], dtype=torch.float32)
    polar = levels[:, None, None].expand(-1, 8, 8)
    chosen, z_mm = choose_keys(polar, tolerance=0.01), 3 - 0.3 * np.arange(len(polar))
    assert chosen.tolist() == [0, 9, 18, 19, 21]
    keys = KeySlices(z_mm[chosen], polar[chosen].numpy())
    torch.testing.assert_close(interpolate(keys, z_mm[3:21], polar.device), polar[3:21])


def test_slices_that_share_nothing_are_all_keys_however_many():
    polar = torch.from_numpy(np.random.default_rng(0).random((300, 4, 4), np.float32))
    unrelated = polar.repeat_interleave(8, 1).repeat_interleave(8, 2)
    assert choose_keys(unrelated, tolerance=0.01).tolist() == list(range(300))
