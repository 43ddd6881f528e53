from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from ctfix.compute.backend import Backend
from ctfix.prepare import filters
from ctfix.prepare.rings import sectors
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
    data = rig.project() + rng.normal(0, 0.005, (len(rig.angles_deg), 8, rig.columns))
    rig, stripes = replace(rig, rows=8), rng.normal(0, 0.02, data.shape[1:])
    left = cleaned(rig, data + stripes) - data
    assert np.median(np.abs(np.diff(left))) < 0.25 * np.median(np.abs(np.diff(stripes)))
    assert sharp(left) < 0.6 * sharp(stripes)  # those on the axis stay, and these rows are short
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


def winding(rig, pitch, starts, off_axis):
    """The shadow of layers ``cos(2 pi r / pitch - starts * azimuth)``, in voxels."""
    across, turn = np.arange(rig.columns) - rig.axis, np.radians(rig.angles_deg)[:, None]
    if rig.beam == "fan":
        fan = np.arctan(across * rig.pixel_mm / rig.to_detector)
        across, turn = np.sin(fan) * 2 * rig.to_axis / rig.pixel_mm, turn - fan
    lines, along = np.arange(-100, 100, 0.25), np.arange(0.25, 100, 0.5)
    radius, azimuth = np.hypot(lines[:, None], along), np.arctan2(along, lines[:, None])
    layers = np.exp(2j * np.pi * radius / pitch) * np.cos(starts * azimuth)
    shadow = (layers * np.clip(27 - np.abs(radius - 38), 0, 1)).sum(1)
    seen = np.interp(across - off_axis * np.cos(turn + 0.7), lines, shadow)
    return 0.01 * (seen * np.exp(-1j * starts * turn)).real[:, None]


@pytest.mark.parametrize(("starts", "off_axis"), [(1, 0), (1, 2), (0, 0), (0, 0.3), (0, 1)])
@pytest.mark.parametrize("rig", [RIGS[0], replace(RIGS[1], angles_deg=np.arange(-70.0, 110))])
def test_a_windings_layers_keep_their_contrast(rig, starts, off_axis):
    rng, pitches = np.random.default_rng(0), (3, 4.5, 6, 9, 14)
    layers = np.concatenate([winding(rig, pitch, starts, off_axis) for pitch in pitches], axis=1)
    layers = layers + np.zeros((len(rig.angles_deg), 1, 1))
    data = rig.project([(0, 0, None, 14, 0.05)]) + layers + rng.normal(0, 0.005, layers.shape)
    data += rng.normal(0, 0.005, data.shape[1:])
    change = cleaned(replace(rig, rows=len(pitches)), data, rings=True) - data
    detail = np.diff(layers)
    assert np.all((np.diff(change) * detail).sum((0, 2)) > -0.05 * (detail**2).sum((0, 2)))


def test_a_faulty_column_among_a_windings_layers_is_mended():
    rig = RIGS[1]
    data = rig.project([(0, 0, None, 14, 0.05)]) + winding(rig, 6, 1, 0)
    faulty = data + 0.8 * (np.arange(rig.columns) == 40)
    assert sharp(cleaned(rig, faulty) - data) < 0.3 * sharp(faulty - data)


def test_stripes_that_grow_and_fade_are_no_layers():
    rig, rng = replace(RIGS[1], rows=8), np.random.default_rng(0)
    data = rig.project() + rng.normal(0, 0.005, (180, 8, rig.columns))
    steady, drift = rng.normal(0, 0.02, (2, *data.shape[1:]))
    stripes = steady + drift * np.linspace(-0.5, 0.5, 180)[:, None, None]
    left = (cleaned(rig, data + stripes) - data).mean(0)
    assert np.median(np.abs(np.diff(left))) < 0.4 * np.median(np.abs(np.diff(steady)))


def test_wide_bands_fall():
    rig = RIGS[2]
    data = rig.project(BEADS[:1])
    band = 0.05 * np.exp(-(((np.arange(640) - 200) / 5) ** 2))
    assert np.abs(cleaned(rig, data + band) - data).max() < 0.02


def share_kept(rig, trace, peak):
    """Of a feature's contrast in each row's slice, when its ``peak`` is so many stripes high."""
    rng = np.random.default_rng(0)
    data = replace(rig, rows=1).project([(0.6, -0.4, None, 12, 0.02)])
    data = data + rng.normal(0, 0.005, (len(data), rig.rows, rig.columns))
    data += rng.normal(0, 0.01, data.shape[1:])
    trace = trace * (0.01 * peak / np.abs(trace).max())
    spectrum = np.fft.rfft(trace)
    filtered = np.fft.irfft(spectrum * np.arange(spectrum.shape[-1]))
    seen = cleaned(rig, data + trace) - cleaned(rig, data)
    return (seen * filtered).sum(axis=(0, 2)) / ((trace * filtered).sum(axis=(0, 2)) + 1e-30)


@pytest.mark.parametrize("peak", [0.5, 2, 5])
@pytest.mark.parametrize("radius", [0.2, 0.6])
@pytest.mark.parametrize("rig", [RIGS[0], RIGS[1]])
def test_a_pore_on_the_axis_is_kept_however_faint(rig, radius, peak):
    assert share_kept(rig, rig.project([(0, 0, None, radius, -1)]), peak) > 0.9


def test_a_round_pore_a_few_rows_high_is_kept():
    rig = replace(RIGS[1], rows=15)
    assert share_kept(rig, rig.project([(0, 0, 0, 0.5, -1)]), peak=3)[6:9].min() > 0.9


@pytest.mark.parametrize(
    ("rig", "shapes", "peak"),
    [
        (replace(RIGS[0], rows=12), curved_crack(0, 180), 3),  # a fan's rows are taken singly
        (replace(RIGS[1], rows=12), curved_crack(45, 135), 3),
        (replace(RIGS[1], rows=12), tube(8, 0.4, 0, -1), 2),
    ],
)
def test_a_curved_crack_little_stronger_than_the_stripes_is_kept(rig, shapes, peak):
    assert share_kept(rig, replace(rig, rows=1).project(shapes), peak).mean() > 0.75


def test_a_faulty_pixel_beside_the_axis_is_mended():
    rig = replace(RIGS[1], rows=5)
    data = rig.project(BEADS[:1])
    faulty = data.copy()
    faulty[:, 2, round(rig.axis) + 3] += 0.05
    assert np.abs(cleaned(rig, faulty) - data).max() < 0.005


@pytest.mark.parametrize("beam", ["parallel", "cone"])
def test_the_rows_asked_for_and_the_memory_do_not_change_the_result(beam):
    rig, rng = Rig(beam, np.arange(0, 360, 6.0), 40, 400, 0.15), np.random.default_rng(0)
    data = (rig.project(tube(8, 0.15, 0, 0.01)) + rng.normal(0, 0.01, (40, 400))).astype("f4")
    whole = cleaned(rig, data)
    np.testing.assert_array_equal(cleaned(rig, data, backend=Backend(memory_bytes=1 << 20)), whole)
    part = prepared(rig, data, axis_column=rig.axis, options={"slices": slice(19, 20)}).subject
    first = round(19.5 - part.geometry.centre_row)
    np.testing.assert_array_equal(part.data[:], whole[:, first : first + part.geometry.rows])


def test_the_compiled_filters_agree_with_scipy():
    values = np.random.default_rng(0).normal(size=(12, 3, 50)).astype(np.float32)
    np.testing.assert_array_equal(sectors.sort_sectors(values), np.sort(values, axis=0))
    blurred = ndimage.gaussian_filter1d(values, 2, mode="nearest")
    np.testing.assert_allclose(filters.gaussian(values, 2), blurred, atol=1e-6)
    for stride in (1, 3):
        footprint = np.arange(8 * stride + 1) % stride == 0
        median = ndimage.median_filter(values, footprint=footprint, axes=2)
        found = filters.median_of_nine(values, stride)
        np.testing.assert_array_equal(found[..., 12:-12], median[..., 12:-12])
