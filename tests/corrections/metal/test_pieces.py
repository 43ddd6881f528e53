import numpy as np
import pytest
import torch
from scipy import ndimage

from ctfix.corrections.metal.beam_fit import fit_beam_model
from ctfix.corrections.metal.linearisation import Linearisation
from ctfix.corrections.metal.parts import average_over_voxel
from ctfix.corrections.metal.trace import dilate, inpaint_normalised, inpaint_trace
from ctfix.physics import tissue
from ctfix.physics.spectrum import attenuation_per_mm
from tests.operators import spheres


def test_inpainting_is_linear_interpolation():
    rng = np.random.default_rng(0)
    rays, trace = rng.random((2, 30, 20)), rng.random((2, 30, 20)) < 0.6
    trace[..., 7] = False
    columns = np.arange(20)
    expected = [
        np.interp(columns, columns[~hidden], ray[~hidden])
        for ray, hidden in zip(rays.reshape(-1, 20), trace.reshape(-1, 20), strict=True)
    ]
    result = inpaint_trace(torch.tensor(rays).float(), torch.from_numpy(trace))
    np.testing.assert_allclose(result.reshape(-1, 20), expected, atol=1e-6)


@pytest.mark.parametrize("reach", [1, 2, 3, 12])
def test_dilation_is_a_maximum_filter(reach):
    images = np.random.default_rng(reach).normal(size=(2, 9, 40)).astype(np.float32)
    expected = ndimage.maximum_filter(images, 2 * reach + 1, mode="nearest", axes=(1, 2))
    assert np.array_equal(dilate(torch.from_numpy(images), reach), expected)


def test_nmar_with_a_perfect_prior_restores_the_rays():
    truth = 20 * torch.rand(1, 5, 30, generator=torch.Generator().manual_seed(0))
    trace = (torch.arange(30) % 10 > 5).expand_as(truth)
    torch.testing.assert_close(inpaint_normalised(truth + 99 * trace, truth, trace), truth)


def test_the_short_tables_of_water_and_bone_agree_with_the_full_ones():
    for kev in np.geomspace(16, 280, 30):
        water, bone = (attenuation_per_mm(name, kev) for name in ("water", "bone"))
        short = tissue.water_per_mm(kev), tissue.bone_over_water(kev), tissue.kev_of_water(water)
        assert short == pytest.approx((water, bone / water, kev), rel=0.04)


def test_a_voxel_two_columns_wide_averages_a_column_and_half_of_each_neighbour():
    impulse = torch.eye(7)[None, 3:4]
    averaged = average_over_voxel(impulse, spheres.projector("parallel", voxel_mm=1.0))
    assert averaged.flatten().tolist() == [0, 0, 0.25, 0.5, 0.25, 0, 0]


@pytest.mark.parametrize("kvp", [150, None])
def test_the_fit_straightens_a_beam_that_is_not_of_its_own_family(kvp):
    paths = np.linspace(0, 20, 2000)
    rays = -np.log(np.exp(-np.outer(paths, [0.6, 0.3, 0.15])) @ [0.2, 0.4, 0.4])
    model, _ = fit_beam_model(rays, paths[None], [0.2], kvp)
    straight = Linearisation(model)(rays.astype(np.float32))
    assert np.abs(straight - model.levels[0] * paths).max() < 0.005 * straight.max()
    assert model.hardening[0] > 0.2
