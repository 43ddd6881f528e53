"""What can be seen in the linearised slices can still be seen once they are denoised."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage

from ctfix.algorithms.fdk import fdk
from ctfix.compute.backend import Backend
from ctfix.corrections.metal import part_denoiser
from ctfix.corrections.metal.scene import Scene
from ctfix.data import Volume
from ctfix.geometry import CircularGeometry
from ctfix.networks.weights import Weights
from ctfix.operators import Projector

SIZE, SLICES, NOISE = 160, 9, 0.05
Y, X = np.indices((SIZE, SIZE)) - (SIZE - 1) / 2
INNER = np.hypot(Y, X) < 60
# In the mean of the slices each stands 15 to 20 standard deviations out, and in one 5 to 7.
FEATURES = {
    "crack": -0.06 * np.clip(1 - abs(0.95 * (X + 30) + 0.31 * Y), 0, 1) * (abs(Y) < 25),
    "grain": 0.04 * (np.hypot(Y - 25, X - 25) < 3),
    "pore": -0.15 * (np.hypot(Y + 25, X - 25) < 1.2),
}


def slices_of(features=0.0):
    geometry = CircularGeometry.create(
        "parallel", angles_rad=np.arange(240) * np.pi / 240, columns=SIZE
    )
    rays = torch.randn(SLICES, 240, SIZE, generator=torch.Generator().manual_seed(0))
    noise = fdk(Projector(geometry, geometry.default_grid()), rays.transpose(0, 1)).numpy()
    sample = ndimage.gaussian_filter((np.hypot(Y, X) < 70) + features, 0.5)
    return (sample + NOISE * noise / noise[:, INNER].std()).astype(np.float32)


def denoised(images):
    scene, weights = Scene.of(Volume.of(images), Backend()), Weights.for_model("metal-parts")
    return part_denoiser.denoise_part(scene, images, 1.0, [0], weights)[0][:]


@cache
def flawed():
    return denoised(slices_of(sum(FEATURES.values())))


def kept(result, feature):
    feature = ndimage.gaussian_filter(feature, 0.5)
    return np.vdot(result.mean(0) - 1, feature) / np.vdot(feature, feature)


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_that_takes_several_slices_to_see_survives(name):
    assert kept(flawed(), FEATURES[name]) > 0.5


def test_a_faint_texture_survives():
    grains = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=Y.shape), 2)
    texture = 0.008 * np.sign(grains) * INNER
    assert kept(denoised(slices_of(texture)), texture) > 0.5


def test_noise_is_cleared_and_no_flaw_is_drawn():
    result = denoised(slices_of())[:, INNER]
    assert result.std() < 0.1 * NOISE
    assert np.abs(result - 1).max() < NOISE


def test_a_gpus_batches_give_the_same_slices(monkeypatch):
    expected = flawed()
    monkeypatch.setattr(part_denoiser, "batch_length", lambda *_: 4)
    np.testing.assert_allclose(denoised(slices_of(sum(FEATURES.values()))), expected, atol=1e-3)
