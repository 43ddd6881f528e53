import numpy as np
import pytest

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from tests.prepare.scenes import BEADS, Rig, grains, prepared

RIG = Rig(rows=12, angles_deg=np.arange(0, 360, 4.0))
TRUTH = RIG.project()
WHITE = np.full((1, 12, 96), 1e4, np.float32)


def lines(data, rig=RIG, **keys):
    result = prepared(rig, data, axis_column=rig.axis, rings=False, **keys)
    return result.subject.data[:], result


def test_flats_and_darks_are_divided_out():
    rng = np.random.default_rng(0)
    gain, dark = rng.uniform(5e3, 2e4, (1, 12, 96)), rng.uniform(50, 300, (1, 12, 96))
    flats = np.repeat(gain + dark, 6, axis=0)
    flats[2, 5, 40] = 6e4  # a stray hit
    found, result = lines(gain * np.exp(-TRUTH) + dark, flats={0: flats}, darks=dark)
    np.testing.assert_allclose(found, TRUTH, atol=1e-5)
    assert result.measures["repaired_pixels"] == 0


def test_flats_are_interpolated_over_the_scan():
    late = WHITE * np.random.default_rng(0).uniform(0.7, 1, WHITE.shape)
    share = np.linspace(0, 1, len(TRUTH))[:, None, None]
    counts = (WHITE + share * (late - WHITE)) * np.exp(-TRUTH)
    np.testing.assert_allclose(lines(counts, flats={0: WHITE, 89: late})[0], TRUTH, atol=1e-5)


@pytest.mark.parametrize("fault", [0, -500, np.nan, np.inf, 6e4])
def test_a_bad_value_is_repaired_and_counted(fault):
    counts = WHITE * np.exp(-TRUTH)
    counts[7, 5, 40] = counts[30, 0, 0] = fault
    found, result = lines(counts, flats={0: WHITE})
    assert result.measures["repaired_pixels"] == 2
    np.testing.assert_allclose(found, TRUTH, atol=0.02)


@pytest.mark.parametrize("where", [np.s_[5, 44], np.s_[:, 44], np.s_[:, 44:46], np.s_[5, :]])
@pytest.mark.parametrize("in_flat", [False, True])
def test_dead_pixels_and_lines_are_interpolated(where, in_flat):
    truth = RIG.project([(2.0, 0, None, 30, 0.01)])
    counts, flat = WHITE * np.exp(-truth), WHITE.copy()
    counts[:, *where] = 0
    if in_flat:
        flat[:, *where] = 0
    np.testing.assert_allclose(lines(counts, flats={0: flat})[0], truth, atol=1e-3)


@pytest.mark.parametrize("radius", [0.3, 2.0])
def test_starved_rays_are_floored_not_bridged(radius):
    truth = RIG.project([BEADS[0], (3.0, 0, None, radius, 60)])
    counts = np.rint(WHITE * np.exp(-truth)).astype(np.uint16)
    found, result = lines(counts, flats={0: WHITE})
    np.testing.assert_allclose(found[counts == 0], np.log(2e4), rtol=1e-5)
    assert result.measures["repaired_pixels"] == 0
    assert result.measures["starvation"] == pytest.approx(np.mean(counts == 0))


def test_noise_is_not_mistaken_for_bad_pixels():
    counts = np.random.default_rng(0).poisson(100 * np.exp(-6 * TRUTH)).astype(np.uint16)
    assert lines(counts, flats={0: WHITE / 100})[1].measures["repaired_pixels"] == 0


def test_invalid_line_integrals_are_repaired():
    data = TRUTH.copy()
    data[3, 4, 50], data[9, 0, :2] = np.nan, np.inf
    found, result = lines(data)
    assert result.measures["repaired_pixels"] == 3
    np.testing.assert_allclose(found, TRUTH, atol=0.02)


def test_saturation_is_counted():
    counts = np.minimum(7e4 * np.exp(-TRUTH), 65535).astype(np.uint16)
    measures = lines(counts, values="counts", white_level=7e4)[1].measures
    assert measures["saturation"] == pytest.approx(np.mean(counts == 65535))


def test_flux_drift_is_measured_in_air_and_removed():
    flux = np.linspace(1, 0.9, 90) + 0.01 * np.random.default_rng(0).normal(size=90)
    found, result = lines(WHITE * np.exp(-TRUTH) * flux[:, None, None], flats={0: WHITE})
    np.testing.assert_allclose(found, TRUTH, atol=1e-4)
    assert result.measures["drift"] == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    "shapes",
    [
        [(0, 0, None, 40, 0.0005)],
        [(4, 0, None, 9, 0.02)],
        [(10, 0, None, 8, 0.002), (-10, 0, None, 8, 0.002), (0, 0, None, 2, 0.5)],
        [(8, 0, None, 25, 0.001), (0, 0, None, 2, 0.5)],
    ],
)
def test_a_sample_at_the_edges_is_not_taken_for_drift(shapes):
    truth = RIG.project(shapes)
    np.testing.assert_allclose(lines(WHITE * np.exp(-truth), flats={0: WHITE})[0], truth, atol=1e-4)


@pytest.mark.parametrize("flux", [0.95, 0.55, 1.4, np.linspace(0.9, 0.7, 90)[:, None, None]])
def test_air_is_zero_although_the_flats_saw_another_flux(flux):
    rig, rng = Rig(rows=12, columns=192, angles_deg=RIG.angles_deg), np.random.default_rng(0)
    truth = 4 * rig.project()
    counts, flats = rng.poisson(1e4 * np.exp(-truth) * flux), rng.poisson(1e4, (20, 12, 192))
    found, result = lines(counts, rig, flats={0: flats})
    assert np.abs((found - truth).mean(axis=(1, 2))).max() < 0.01
    assert "of the open beam" in result.findings[0].text


@pytest.mark.parametrize("seed", range(8))
def test_noise_does_not_make_a_wide_body_with_metal_pass_for_air(seed):
    rig, rng = Rig("fan", rows=1, columns=128), np.random.default_rng(seed)
    truth = rig.project([(0, 0, None, 38, 0.005), (4, 0, None, 2, 0.8)])
    flats = rng.poisson(3000, (10, 1, 128))
    found, _ = lines(rng.poisson(3000 * np.exp(-truth)), rig, flats={0: flats})
    assert abs(np.mean(found - truth)) < 0.01


def test_a_light_truncated_body_is_not_taken_for_air():
    truth = RIG.project([(0, 0, None, 18, 0.004), (2, 0, None, 3, 0.3)])
    found, _ = lines(WHITE * np.exp(-truth), values="counts", scan={"hints": {"white_level": 1e4}})
    np.testing.assert_allclose(found, truth, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_truncated_sample_without_flats_is_not_taken_for_drift(seed):
    rig, rng = Rig("fan", rows=1, columns=400, pixel_mm=0.12), np.random.default_rng(seed)
    truth = rig.project([(3, 2, None, 20, 0.03), *grains(seed, 20, 0.1, 100)])
    found, result = lines(rng.poisson(3e4 * np.exp(-truth)), rig, values="counts")
    assert np.std((found - truth).mean(axis=(1, 2))) < 0.005
    assert "white_level" in result.findings[0].text


@pytest.mark.parametrize(("white", "values"), [(1, "transmission"), (3000, "counts")])
def test_starved_rays_in_fractions_stay_within_the_noise(white, values):
    truth, rng = RIG.project([(3.0, 0, None, 3, 4)]), np.random.default_rng(0)
    data = white * (np.exp(-truth) + rng.normal(0, 1 / 3000, truth.shape))
    found, _ = lines(data.astype(np.float32), values=values, white_level=white)
    assert np.log(3000) < found.max() < np.log(3000) + 2.5


def test_a_scan_that_stopped_early_is_named_as_such():
    counts = np.rint(WHITE * np.exp(-TRUTH)).astype(np.uint16)
    counts[30:] = 0
    found, result = lines(counts, flats={0: WHITE})
    assert (len(found), "view 30 to 89" in result.findings[0].text) == (30, True)


@pytest.mark.parametrize("spoilt", [0, np.exp(-TRUTH[0])])
def test_flats_without_beam_or_with_the_sample_are_left_out(spoilt):
    flats = np.repeat(WHITE, 8, axis=0)
    flats[:3] *= spoilt
    np.testing.assert_allclose(lines(WHITE * np.exp(-TRUTH), flats={0: flats})[0], TRUTH, atol=1e-5)


def test_saturated_flats_are_named():
    white = np.broadcast_to(18000 - 0.9 * (np.arange(96.0) - 48) ** 2, WHITE.shape)
    result = lines(white * np.exp(-TRUTH), flats={0: np.minimum(white, 16383)})[1]
    assert "saturated" in result.findings[0].text


def test_line_integrals_beside_placeholder_flats():
    found, result = lines(TRUTH, flats={0: WHITE / 1e4}, values=None)
    np.testing.assert_array_equal(found, TRUTH)
    assert "flats were not used" in result.findings[0].text


def test_values_that_a_camera_on_its_side_hides_are_blamed_on_the_camera():
    rig = Rig(angles_deg=RIG.angles_deg)
    with pytest.raises(InputError, match=r"(?s)moves up and down.*turn_frames_deg=90 or 270"):
        lines(np.rot90(rig.project(), 1, (1, 2)).copy(), rig, values=None)


@pytest.mark.parametrize("seed", range(4))
def test_noise_in_narrow_margins_is_not_taken_for_shading(seed):
    rig, rng = Rig(angles_deg=RIG.angles_deg, rows=24), np.random.default_rng(seed)
    truth = rig.project([(0.6, -0.4, None, 10, 0.03)])
    flats = rng.poisson(400, (8, 24, 96))
    _, result = lines(rng.poisson(400 * np.exp(-truth)), rig, flats={0: flats})
    assert not result.findings


def test_gaps_between_a_counting_detectors_modules_are_bridged():
    counts, flat = (each.astype(np.uint32) for each in (WHITE * np.exp(-TRUTH), WHITE))
    counts[..., 40:44] = flat[..., 40:44] = 2**32 - 1
    assert np.abs(lines(counts, flats={0: flat})[0] - TRUTH)[..., 40:44].mean() < 0.02


def test_a_view_without_beam_is_left_out():
    counts = np.rint(WHITE * np.exp(-TRUTH)).astype(np.uint16)
    counts[17] = 0
    found, result = lines(counts, flats={0: WHITE})
    np.testing.assert_allclose(found, np.delete(TRUTH, 17, axis=0), atol=1e-3)
    assert np.degrees(result.subject.geometry.angles_rad[17]) == pytest.approx(72)
    assert "view 17" in result.findings[0].text


@pytest.mark.parametrize(
    ("data", "values"),
    [
        (np.rint(3e4 * np.exp(-TRUTH)).astype(np.uint16), "counts"),
        (3e4 * np.exp(-TRUTH), "counts"),
        (np.exp(-TRUTH), "transmission"),
        (TRUTH, "line_integrals"),
    ],
)
def test_the_kind_of_values_and_the_white_level_come_from_the_data(data, values):
    found, result = lines(data, values=None)
    assert result.settings.keys.values == values
    np.testing.assert_allclose(found, TRUTH, atol=1e-4)


@pytest.mark.parametrize("data", [np.full_like(TRUTH, 0.5), (1e4 * TRUTH).astype(np.uint16)])
def test_values_that_could_be_either_are_refused(data):
    with pytest.raises(InputError, match="--set values="):
        lines(data, values=None)


def test_counts_without_flats_or_air_are_flagged():
    counts = WHITE * np.exp(-RIG.project([(1, 0, None, 16, 0.02)]))
    assert "white_level" in lines(counts, values="counts")[1].findings[0].text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"values": "counts", "dark_level": 2e4}, "no brighter"),
        ({"flats": {0: WHITE[:, :5]}}, "96 x 5"),
    ],
)
def test_useless_flats_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        lines(WHITE * np.exp(-TRUTH), **keys)


def test_one_setting_flattens_a_hardened_cylinder():
    rig = Rig("fan", rows=1)
    path = rig.project([(0, 0, None, 10, 1)])
    hardened = -np.log(0.5 * np.exp(-0.15 * path) + 0.5 * np.exp(-0.055 * path))

    def cupping(strength):
        image = reconstruct(
            lines(hardened, rig, beam_hardening=strength)[1].subject, Backend()
        ).data[:][0]
        return 1 - image[44:52, 44:52].mean() / image[44:52, 12:16].mean()

    assert cupping(0) > 0.08
    assert abs(cupping(0.15)) < 0.02
