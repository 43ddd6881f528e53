"""Air that does not read zero, and samples that must not be taken for it."""

import numpy as np
import pytest

from ctfix.compute.backend import Backend
from ctfix.corrections import Request
from ctfix.corrections.truncation.detect import find_cut
from ctfix.pipeline.steps import as_volume, run_correction
from tests.prepare.scenes import Rig, prepared

RIG = Rig("parallel", np.arange(0, 180, 3.0), rows=16, columns=128)  # a field 32 mm wide
ROD = [(1.0, 0.5, None, 9, 0.03), (4, 2, None, 1.5, -0.03)]
TRUTH = RIG.project(ROD)
DOWN, ACROSS = np.linspace(0, 1, 16)[:, None], np.linspace(-1, 1, 128)
TIME = np.linspace(0, 1, 60)[:, None, None]
AIRS = {
    "bright flats": 0.3,
    "dim flats": -0.5,
    "four times the exposure": np.log(4),
    "top to bottom": 0.15 * DOWN,
    "a bell of a beam": 0.8 * (DOWN - 0.4) ** 2,
    "side to side": -np.log(1 + 0.1 * ACROSS),
    "a vignette": 0.1 * (ACROSS**2 + DOWN**2),
    "warming up": 0.1 - 0.1 * TIME * DOWN,
    "flicker": 0.2 + np.random.default_rng(0).normal(0, 0.03, TIME.shape),
}


def measured(lines, stored_as="flats", rig=RIG, photons=3e4, seed=0, **keys):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(photons * np.exp(-lines)).astype(np.float32)
    data, given = {
        "flats": (counts, {"flats": {0: rng.poisson(photons, (10, *lines.shape[1:]))}}),
        "counts": (counts, {"values": "counts"}),
        "transmission": (counts / photons, {"values": "transmission"}),
        "line_integrals": (-np.log(counts / photons), {}),
    }[stored_as]
    return prepared(rig, data, axis_column=rig.axis, axis_tilt_deg=0, rings=False, **given, **keys)


def bias(result, truth):
    """The largest error in the mean of a few views, rows and columns."""
    miss = result.subject.data[:] - truth
    return np.abs(miss.reshape(6, 10, 4, 4, 8, 16).mean(axis=(1, 3, 5))).max()


def warnings(result):
    return " ".join(finding.text for finding in result.findings if finding.level != "info")


def corrected(result, **request):
    return run_correction("truncation", result.subject, Backend(), Request(**request))


@pytest.mark.parametrize("stored_as", ["flats", "counts", "transmission", "line_integrals"])
@pytest.mark.parametrize("air", AIRS)
def test_air_is_set_to_zero_and_is_no_truncation(air, stored_as):
    result = measured(TRUTH + AIRS[air], stored_as)
    assert bias(result, TRUTH) < 0.015 * TRUTH.max()
    assert not warnings(result)
    assert "No truncation" in corrected(result)[1].findings[0].text


def test_the_sample_then_reads_its_true_value():
    result = measured(TRUTH + 0.3 + 0.1 * DOWN + 0.05 * ACROSS)
    volume = as_volume(result.subject, Backend()).data[:]
    np.testing.assert_allclose(volume[:, 60:76, 48:64].mean(axis=(1, 2)), 0.03, rtol=0.01)


def test_a_slice_on_its_own_is_corrected_like_the_whole():
    lines = TRUTH + AIRS["warming up"]
    part = measured(lines, options={"slices": slice(13, 14)}).subject.data[:]
    np.testing.assert_array_equal(part, measured(lines).subject.data[:, 13:14])


@pytest.mark.parametrize("offset", [-0.007, 0, 0.007])
def test_line_integrals_that_are_nearly_right_are_left_exactly(offset):
    lines = TRUTH + np.float32(offset)
    result = prepared(RIG, lines, axis_column=RIG.axis, rings=False)
    np.testing.assert_array_equal(result.subject.data[:], lines)


@pytest.mark.parametrize("depth", [0.1, 0.5, 2.0])
@pytest.mark.parametrize("widths", [1.05, 1.5, 3, 6])
def test_a_centred_cylinder_wider_than_the_detector_is_cut_and_keeps_its_level(widths, depth):
    truth = RIG.project([(0, 0, None, 16 * widths, depth / (32 * widths))])
    result = measured(truth)
    assert bias(result, truth) < 0.005
    assert find_cut(result.subject).views_share == 1


@pytest.mark.parametrize("widths", [1.2, 1.8, 2.5])
def test_a_light_medium_around_a_dense_part_is_not_air(widths):
    truth = RIG.project([(0, 0, None, 16 * widths, 0.3 / (32 * widths)), (2, 1, None, 4, 0.25)])
    result = measured(truth)
    assert bias(result, truth) < 0.005
    assert find_cut(result.subject)


@pytest.mark.parametrize("length", [25, 50, 100])
def test_a_wide_plate_is_not_a_flickering_source(length):
    truth = RIG.project([(x, 0, None, 1.5, 0.005) for x in np.arange(-length, length + 0.1, 0.5)])
    result = measured(truth)
    assert bias(result, truth) < 0.01 * truth.max()
    assert find_cut(result.subject)


def test_a_wide_stage_below_the_sample_is_not_shading():
    truth = np.where(DOWN > 0.7, RIG.project([(0, 0, None, 150, 0.001)]), TRUTH)
    result = measured(truth + 0.2)
    assert bias(result, truth) < 0.005
    assert find_cut(result.subject)


@pytest.mark.parametrize(("radius", "is_cut"), [(20, False), (24, False), (29, True), (50, True)])
def test_an_offset_detector_is_judged_by_its_long_side(radius, is_cut):
    rig = Rig("parallel", np.arange(0, 360, 6.0), rows=16, columns=128, shift=44)
    truth = rig.project([(0.5, 0, None, radius, 0.02)])
    result = measured(truth + (0 if is_cut else 0.25), rig=rig)
    assert bias(result, truth) < 0.005
    assert bool(find_cut(result.subject)) == is_cut


def test_air_in_only_some_views_still_gives_the_level():
    truth = RIG.project([(6, 0, None, 12, 0.03)])
    result = measured(truth + 0.25)
    assert bias(result, truth) < 0.005
    assert 0.2 < find_cut(result.subject).views_share < 0.8


@pytest.mark.parametrize(("diameter", "expected"), [(18, 0), (400, 0.4)])
def test_the_diameter_says_whether_level_margins_are_air(diameter, expected):
    assert bias(measured(TRUTH + 0.4, sample_diameter_mm=diameter), TRUTH + expected) < 0.005


@pytest.mark.parametrize("is_automatic", [False, True])
def test_without_flats_or_air_no_truncation_is_never_claimed(is_automatic):
    result = measured(RIG.project([(0, 0, None, 30, 0.01)]), "counts")
    subject, outcome = corrected(result, is_automatic=is_automatic)
    (finding,) = outcome.findings
    assert subject is result.subject
    assert finding.level == "warn"
    assert "cannot tell" in finding.text
    assert "white_level" in finding.text


def test_a_cut_sample_under_dim_flats_is_flagged():
    result = measured(RIG.project([(0, 0, None, 30, 0.01)]) - 0.9)
    assert "below zero" in warnings(result)
    assert corrected(result)[1].findings[0].level == "warn"


def test_doubtful_margins_are_continued_only_when_asked():
    rig = Rig("parallel", RIG.angles_deg, rows=1, columns=128)
    result = measured(rig.project([(0, 0, None, 14, 0.06)]) + 1.5, rig=rig)
    assert "sample_diameter_mm" in warnings(result)
    assert find_cut(result.subject) is None
    assert not corrected(result, is_automatic=True)[1].applied
    assert corrected(result)[1].applied


def test_a_named_method_is_applied_to_a_sample_that_fits_and_does_no_harm():
    result = measured(TRUTH)
    subject, outcome = corrected(result, method="extrapolate")
    assert outcome.applied
    found, plain = (as_volume(each, Backend()).data[:] for each in (subject, result.subject))
    assert np.abs(found - plain)[:, 16:-16, 16:-16].max() < 0.0005


def test_a_detector_too_narrow_to_judge_says_so():
    rig = Rig("parallel", RIG.angles_deg, rows=1, columns=16)
    result = prepared(rig, rig.project(ROD), axis_column=rig.axis)
    (finding,) = corrected(result)[1].findings
    assert (finding.level, "too few" in finding.text) == ("warn", True)


def test_a_view_that_holds_no_numbers_is_left_out():
    counts = 1e4 * np.exp(-TRUTH)
    counts[17] = np.nan
    result = prepared(RIG, counts, axis_column=RIG.axis, rings=False, values="counts")
    np.testing.assert_allclose(result.subject.data[:], np.delete(TRUTH, 17, axis=0), atol=1e-4)
    assert "no numbers in view 17" in warnings(result)
