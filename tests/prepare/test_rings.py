import numpy as np
import pytest

from tests.prepare.scenes import BEADS, Rig, grains, prepared, tube

RIGS = [
    Rig("fan", np.arange(360.0), 1, 160, 0.4, shift=2.3),
    Rig("parallel", np.arange(180.0), 1, 160, 0.4, shift=-3.6),
    Rig("fan", np.arange(200.0), 1, 640, 0.1, shift=9.2),
    Rig("fan", np.arange(360.0), 1, 100, 0.4, shift=30.2),  # offset detector
]
CENTRED = {
    "tube": tube(10, 0.6),
    "thin tube": tube(10, 0.15),
    "wobbling tube": tube(10, 0.4, 0.3),
    "wire": ((0, 0, None, 0.2, 0.5), (1, 0, None, 12, 0.02)),
    "crack": (*tube(8, 0.2, 0, -0.02), (0, 0, None, 12, 0.02)),
    "cable": tuple(shape for n in range(2, 15) for shape in tube(n * 1.1, 0.5, 0, 0.03)),
}


def cleaned(rig, data, **keys):
    return prepared(rig, data.astype(np.float32), axis_column=rig.axis, **keys).subject.data[:]


def sharp(values):
    """What the ramp filter turns into rings."""
    return np.std(np.diff(values, axis=-1))


@pytest.mark.parametrize("sigma", [0, 0.005])
@pytest.mark.parametrize("rig", RIGS)
@pytest.mark.parametrize("name", [*CENTRED, "beads", "grains"])
def test_a_clean_scan_is_left_alone(rig, name, sigma):
    data = rig.project({**CENTRED, "beads": BEADS, "grains": grains(1, 13, 0.5)}[name])
    data += np.random.default_rng(0).normal(0, sigma, data.shape)
    assert np.abs(cleaned(rig, data) - data).max() <= 0.002 * data.max() + sigma / 3


@pytest.mark.parametrize("rig", RIGS)
def test_uneven_gains_fall(rig):
    rng = np.random.default_rng(0)
    data = rig.project() + rng.normal(0, 0.005, (len(rig.angles_deg), 1, rig.columns))
    stripes = rng.normal(0, 0.02, rig.columns)
    assert sharp(cleaned(rig, data + stripes) - data) < 0.4 * sharp(stripes)
    np.testing.assert_allclose(cleaned(rig, data + stripes, rings=False), data + stripes, atol=1e-6)


@pytest.mark.parametrize("rig", RIGS[:3])
@pytest.mark.parametrize("name", ["tube", "thin tube", "wire"])
def test_a_centred_feature_survives_among_stripes(rig, name):
    data = rig.project(CENTRED[name])
    stripes = np.random.default_rng(1).normal(0, 0.01, rig.columns)
    peak = data[0, 0].argmax() if name != "wire" else round(rig.axis)
    change = (cleaned(rig, data + stripes, rings=True) - data).mean(axis=(0, 1))
    assert abs(change[peak]) < 0.03


@pytest.mark.parametrize("fault", [lambda p: p + 0.05, lambda p: 0 * p, lambda p: 1.5 * p])
def test_a_lone_faulty_column_is_mended(fault):
    rig = RIGS[0]
    data = rig.project()
    faulty = data.copy()
    faulty[..., 60] = fault(data[..., 60])
    assert sharp(cleaned(rig, faulty) - data) < 0.3 * sharp(faulty - data)


def test_a_column_that_errs_only_in_shadow_is_mended():
    rig = RIGS[0]
    data = rig.project(((8, 0, None, 4, 0.4), (0, 0, None, 14, 0.01)))
    data += np.random.default_rng(0).normal(0, 0.02, data.shape)
    faulty = data.copy()
    faulty[..., 125] = -np.log(np.exp(-data[..., 125]) - 0.025)
    shadow = data[..., 125] > 3
    assert sharp((cleaned(rig, faulty) - data)[shadow]) < 0.2 * sharp((faulty - data)[shadow])


def curved_crack(first_deg, last_deg):
    places = 8 * np.exp(1j * np.radians(np.arange(first_deg, last_deg, 2.5)))
    return [(place.real, place.imag, None, 0.2, -0.02) for place in places]


@pytest.mark.parametrize("rig", RIGS[:2])
@pytest.mark.parametrize(
    "feature",
    [
        curved_crack(45, 135),
        curved_crack(0, 180),
        curved_crack(180, 360),
        [(0, 0.4, None, 0.2, 0.2)],  # beside the axis, half a turn shows it on one side only
    ],
)
def test_a_feature_without_a_mirror_image_is_kept(rig, feature):
    data, trace = rig.project([(0.6, -0.4, None, 12, 0.02), *feature]), rig.project(feature)
    data += np.random.default_rng(0).normal(0, 0.002, data.shape)
    assert sharp(cleaned(rig, data) - data) < 0.2 * sharp(trace)


def test_wide_bands_fall():
    rig = RIGS[2]
    data = rig.project(BEADS[:1])
    band = 0.05 * np.exp(-(((np.arange(640) - 200) / 5) ** 2))
    assert np.abs(cleaned(rig, data + band) - data).max() < 0.02
