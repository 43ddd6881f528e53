from dataclasses import replace

import numpy as np
import pytest

from ctfix.errors import InputError
from ctfix.prepare.axis_tilt import TiltEstimate
from tests.prepare.scenes import BEADS, Rig, grains, prepared, tube

TURN, SHORT, HALF = np.arange(0, 360, 2.0), np.arange(0, 200, 1.0), np.arange(0, 180, 1.0)


def warnings(result):
    return [finding.text for finding in result.findings if finding.level == "warn"]


def noisy(data, sigma=0.01):
    return data + np.random.default_rng(0).normal(0, sigma, data.shape).astype(np.float32)


@pytest.mark.parametrize("shift", [0, 7.3, -20])
@pytest.mark.parametrize(
    ("beam", "angles"),
    [
        ("parallel", HALF),
        ("parallel", np.linspace(0, 180, 181)),
        ("parallel", TURN),
        ("fan", TURN),
        ("fan", 350 + SHORT),
        ("fan", 20 - SHORT),
        ("fan", np.linspace(0, 361, 170)),
        ("fan", np.random.default_rng(0).permutation(TURN + 20 * np.sin(np.radians(TURN)))),
    ],
)
def test_the_axis_is_found_on_any_orbit(beam, angles, shift):
    rig = Rig(beam, angles, rows=1, columns=128, shift=shift)
    result = prepared(rig, noisy(rig.project(), 0.004))
    assert result.settings.keys.axis_column == pytest.approx(rig.axis, abs=0.25)
    assert result.settings.sources["axis_column"] == "measured"
    assert not warnings(result)


@pytest.mark.parametrize(
    ("rig", "shapes"),
    [
        (Rig("fan", rows=1, shift=33.4), grains(0, 16, 0.3)),  # offset detector
        (Rig("fan", rows=1, shift=-33.4), grains(0, 16, 0.3)),
        (Rig("fan", rows=1, shift=4.6), grains(1, 30, 0.3, 150)),  # truncated
        (Rig("fan", SHORT, rows=1, shift=4.6), grains(1, 30, 0.3, 150)),
        (Rig("parallel", HALF, rows=8, shift=4.6), grains(1, 30, 1, 150)),
        (Rig("fan", rows=1, shift=4.6, curved=True, to_axis=30, to_detector=60), BEADS),
        (Rig(shift=4.6), BEADS[3:]),  # nothing level with the source
    ],
)
def test_the_axis_is_found_in_hard_scans(rig, shapes):
    result = prepared(rig, noisy(rig.project(shapes)))
    assert result.settings.keys.axis_column == pytest.approx(rig.axis, abs=0.25)


@pytest.mark.parametrize("leak", [0, 200])
@pytest.mark.parametrize("angles", [HALF, TURN])
def test_rows_behind_the_slits_do_not_pull_the_axis(angles, leak):
    rig, rng = Rig("parallel", angles, rows=24, shift=2.6), np.random.default_rng(0)
    white = np.where(np.arange(24)[:, None] < 14, leak, 2e4) * np.ones((5, 24, 96))
    counts, flats, darks = (
        np.rint(rng.poisson(light) + rng.normal(100, 2, light.shape)).astype(np.uint16)
        for light in (white[0] * np.exp(-rig.project()), white, 0 * white)
    )
    keys = prepared(rig, counts, flats={0: flats}, darks=darks).settings.keys
    assert (keys.axis_column, keys.axis_tilt_deg) == (pytest.approx(rig.axis, abs=0.2), 0)


def test_a_centred_tubes_wall_is_not_taken_for_the_axis():
    rig = Rig("fan", rows=1, columns=160, pixel_mm=0.3, shift=48)
    result = prepared(rig, noisy(rig.project(tube(14, 1))), scan={"stored_axis_column": rig.axis})
    assert result.settings.keys.axis_column == pytest.approx(rig.axis, abs=1)


@pytest.mark.parametrize("seed", range(40))
def test_a_noisy_featureless_truncated_scan_gives_the_axis_or_a_warning(seed):
    rng = np.random.default_rng(seed)
    beam, arc = [("parallel", 180), ("fan", 200), ("fan", 360)][seed % 3]
    rig = Rig(beam, np.arange(120) * arc / 120, 1, 400, 0.12, shift=rng.uniform(-30, 30))
    data = rig.project([(*rng.uniform(-3, 3, 2), None, rng.uniform(14, 30), 0.03)])
    result = prepared(rig, noisy(data, rng.uniform(0.003, 0.03)), rings=False)
    assert warnings(result) or result.settings.keys.axis_column == pytest.approx(rig.axis, abs=1)


@pytest.mark.parametrize(("off", "source"), [(0.5, "metadata"), (60, "measured")])
def test_a_stored_axis_settles_a_doubt_unless_the_data_rule_it_out(off, source):
    rig = Rig("parallel", HALF, rows=1, columns=600, pixel_mm=0.08, shift=7.3)
    data = noisy(rig.project([(3, 2, None, 20, 0.03)]), 0.02)
    result = prepared(rig, data, scan={"stored_axis_column": rig.axis + off})
    assert result.settings.sources["axis_column"] == source
    assert result.settings.keys.axis_column == pytest.approx(
        rig.axis, abs=3 * result.measures["axis_error_columns"]
    )
    assert "do not show the rotation axis" in warnings(result)[0]


def test_stripes_do_not_pull_the_axis():
    rig = Rig("fan", rows=1, shift=3.4)
    data = rig.project()
    data[..., 40] += 2
    assert prepared(rig, data).settings.keys.axis_column == pytest.approx(rig.axis, abs=0.25)


@pytest.mark.parametrize("tilt", [0, -0.9])
@pytest.mark.parametrize(("beam", "angles"), [("cone", TURN), ("cone", SHORT), ("parallel", HALF)])
def test_tilt_is_measured_with_the_axis(beam, angles, tilt):
    rig = Rig(beam, angles, shift=-3.7, tilt_deg=tilt)
    keys = prepared(rig, noisy(rig.project(), 0.005)).settings.keys
    assert keys.axis_column == pytest.approx(rig.axis, abs=0.15)
    assert keys.axis_tilt_deg == pytest.approx(tilt, abs=0.1 if tilt else 0)


@pytest.mark.parametrize("tilt", [1, -1])
@pytest.mark.parametrize("ball", [(3, 2, 4, 6, 0.05), (-2, 3, -4, 5, 0.1)])
def test_a_smooth_sample_in_a_short_wide_cone_shows_its_tilt(ball, tilt):
    rig = Rig("cone", np.arange(0, 210, 2.0), 96, 96, to_axis=55, to_detector=110, tilt_deg=tilt)
    keys = prepared(rig, noisy(rig.project([ball]), 0.005)).settings.keys
    assert keys.axis_tilt_deg == pytest.approx(tilt, abs=0.1)


def test_a_tilt_is_applied_as_far_as_it_is_likely():
    assert TiltEstimate(0, 1.0, 0.01).likeliest_deg == pytest.approx(1, abs=1e-3)
    assert TiltEstimate(0, -0.4, 0.2).likeliest_deg == pytest.approx(-0.32)
    assert TiltEstimate(0, 0.2, 0.2).likeliest_deg == TiltEstimate(0, 3.0, 1.0).likeliest_deg == 0


@pytest.mark.parametrize("ball", [(3, 2, 4, 6, 0.05), (1, 1.5, 0, 8, 0.04), (-2, 4, -6, 4, 0.1)])
def test_a_smooth_sample_in_a_short_wide_cone_gets_no_false_tilt(ball):
    rig = Rig("cone", np.arange(0, 210, 2.0), 96, 96, to_axis=55, to_detector=110, shift=3.3)
    assert prepared(rig, noisy(rig.project([ball]), 0.02)).settings.keys.axis_tilt_deg == 0


@pytest.mark.parametrize("sigma", [0, 0.01])
def test_an_empty_scan_is_flagged_and_falls_back_on_the_stored_axis(sigma):
    rig = Rig()
    data = noisy(np.zeros((180, 64, 96), np.float32), sigma)
    result = prepared(rig, data, scan={"stored_axis_column": 50.0})
    assert result.settings.keys.axis_column == 50
    assert "do not show the rotation axis" in warnings(result)[-1]


def test_a_stored_axis_is_reported_but_the_data_decide():
    rig = Rig("fan", rows=1, shift=5)
    result = prepared(rig, rig.project(), scan={"stored_axis_column": rig.axis - 10})
    assert result.settings.keys.axis_column == pytest.approx(rig.axis, abs=0.1)
    assert result.measures["stored_axis_column"] == rig.axis - 10


def test_a_given_axis_is_kept_and_questioned():
    rig = Rig("fan", rows=1, shift=5)
    result = prepared(rig, rig.project(), axis_column=47.5)
    assert result.subject.geometry.axis_column == 47.5
    assert "52.5" in warnings(result)[0]


def test_a_tubes_wall_in_the_middle_of_an_offset_detector_is_not_passed_as_the_axis():
    rig = Rig("fan", TURN, 1, 64, pixel_mm=0.78, to_axis=40, to_detector=80, shift=19.2)
    result = prepared(rig, noisy(rig.project(tube(9, 1, 0.05)), 0.003))
    is_found = abs(result.settings.keys.axis_column - rig.axis) < 0.5
    assert is_found or "do not show the rotation axis" in " ".join(warnings(result))


@pytest.mark.parametrize("given", [{}, {"axis_column": 47.5}])
@pytest.mark.parametrize("angles", [TURN, np.arange(0, 230, 1.0)])
def test_a_wrong_direction_is_named_and_either_key_cures_it(angles, given):
    rig = Rig("fan", angles, rows=1, to_axis=45, to_detector=90)
    data = noisy(replace(rig, angles_deg=-angles).project(), 0.003)
    with pytest.raises(InputError, match=r"(?s)rotation=counterclockwise.*flip_columns=true"):
        prepared(rig, data, **given)
    for cure in ({"rotation": "counterclockwise"}, {"flip_columns": True}):
        assert not warnings(prepared(rig, data, **given, **cure))


@pytest.mark.parametrize("seed", range(20))
def test_a_right_direction_is_never_refused(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, rng.choice([181, 195, 240, 360]), rng.integers(40, 200))
    rig = Rig("fan", angles, rows=1, shift=rng.uniform(-8, 8), to_axis=rng.uniform(60, 190))
    data = noisy(rig.project(grains(seed, rng.uniform(3, 20), 0.3, 8)), rng.uniform(0, 0.05))
    result = prepared(rig, data)
    assert warnings(result) or result.settings.keys.axis_column == pytest.approx(rig.axis, abs=1)
