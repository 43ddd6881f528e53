"""Gaps in the angles: what is reconstructed despite them, and what is said of them."""

import numpy as np
import pytest

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.geometry.angles import angular_gaps, closes_circle
from tests.prepare.scenes import Rig, prepared

TURN = np.arange(360.0)
ROD = ((0.4, 0.2, None, 11, 0.05), (2, 1, None, 1.5, -0.05), (-6, -5, None, 1.5, -0.05))


def without(*gaps, angles=TURN):
    return np.delete(angles, np.r_[gaps])


def offset_scan(angles, shift, shapes=ROD):
    rig = Rig("fan", angles, rows=1, columns=72, shift=shift)
    result = prepared(rig, rig.project(shapes), rings=False)
    return reconstruct(result.subject, Backend()).data[:][0], result


@pytest.mark.parametrize("shift", [-18, 18])
@pytest.mark.parametrize("gaps", [[np.s_[100:108]], [np.s_[0:20]], [np.s_[40:50], np.s_[300:310]]])
def test_an_offset_detector_keeps_its_wide_field_across_a_gap(gaps, shift):
    whole, _ = offset_scan(TURN, shift)
    image, result = offset_scan(without(*gaps), shift)
    assert image.shape == whole.shape
    place = (np.arange(len(image)) - (len(image) - 1) / 2) * 0.25
    radius = np.hypot(place, place[:, None])
    assert image[(radius > 9) & (radius < 10)].mean() == pytest.approx(0.05, rel=0.02)
    assert image[(radius > 4) & (radius < 6)].mean() == pytest.approx(0.05, rel=0.01)
    assert any("gap of" in one.text for one in result.findings if one.level == "warn")


@pytest.mark.parametrize("shift", [-12, 12])
def test_near_the_axis_the_opposite_views_make_up_for_a_gap(shift):
    small = [(0.5, 0.3, None, 3, 0.05), (1, 1, None, 0.8, 0.05)]
    whole, gapped = (offset_scan(one, shift, small)[0] for one in (TURN, without(np.s_[100:130])))
    assert np.std(gapped - whole) < 0.015 * 0.05


def test_an_offset_detector_in_a_short_scan_says_why_its_field_is_narrow():
    image, result = offset_scan(TURN[:250], 18)
    assert len(image) < 40
    assert any("needs a full turn" in one.text for one in result.findings)


@pytest.mark.parametrize(
    ("beam", "angles", "level", "text"),
    [
        ("parallel", without(np.s_[60:80], angles=TURN[:180]), "warn", "21.0 degrees after 59.0"),
        ("fan", without(np.s_[60:80], angles=TURN[:240]), "warn", "21.0 degrees after 59.0"),
        ("fan", without(np.s_[60:80], np.s_[240:255]), "warn", "and 1 more"),
        ("fan", without(np.s_[60:80]), "info", "21.0 degrees after 59.0"),
        ("parallel", without(np.s_[60:80], np.s_[300:310]), "info", "opposite views"),
        ("fan", without(np.s_[60:63]), None, ""),
        ("fan", TURN[:240], None, ""),
        ("fan", TURN[::12], None, ""),
    ],
)
def test_a_gap_is_named_and_warns_if_lines_are_lost(beam, angles, level, text):
    rig = Rig(beam, angles, rows=1)
    found = [one for one in prepared(rig, rig.project(ROD)).findings if "gap" in one.text]
    assert [one.level for one in found] == [level] * bool(level)
    assert all(text in one.text for one in found)


def test_turns_that_nearly_repeat_their_angles_have_no_gaps():
    jitter = np.random.default_rng(0).normal(0, 0.01, 120)
    assert closes_circle(np.radians(np.arange(120) * 12 + jitter))
    (gap,) = np.degrees(angular_gaps(np.radians(without(np.s_[10:30]))))
    assert gap == pytest.approx((9, 21))
