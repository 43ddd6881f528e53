"""Which stacks count as truncated, and what is left at the edge of their field."""

from functools import cache

import numpy as np
import pytest

from ctfix.compute.backend import Backend
from ctfix.corrections import Request
from ctfix.corrections.truncation.circle import find_circle
from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.networks.weights import Weights
from tests.corrections.truncation.test_correction import BODY, SCANS, correct, plain, scan_of

FAN = SCANS["fan"]
WIDE_ROD = (2.0, -1.0, 0.0, 26.0, BODY)


def attempt(image, spacing_mm=None, unit="unknown", **request):
    volume = Volume.of(image[None].astype(np.float32), spacing_mm, unit)
    result, outcome = correct(volume, Backend(), Request(**request))
    return result.data[:][0], outcome


@cache
def truncated(*sample):
    return plain(scan_of(FAN, sample or [WIDE_ROD]))[1]


def radii(size):
    return np.hypot(*np.indices((size, size)) - (size - 1) / 2)


def hardened_rod(margin):
    """A round part whose surface is half as bright again as its core, in noisy air."""
    radius = radii(2 * (50 + margin))
    noise = np.random.default_rng(margin).normal(0, 0.01, radius.shape)
    return np.clip((50 - radius) / 1.5 + 0.5, 0, 1) * (1 + 0.5 * (radius / 50) ** 6) + noise


@pytest.mark.parametrize("is_automatic", [False, True])
@pytest.mark.parametrize("cropped", [0, 3, 8])
def test_no_bright_rim_is_left(cropped, is_automatic):
    image = truncated()[cropped : -cropped or None, cropped : -cropped or None]
    result, outcome = attempt(image, is_automatic=is_automatic)
    assert outcome.applied and image.max() > 4 * BODY
    assert result.max() < 1.7 * BODY
    assert np.mean(result[(radii(len(image)) > 60) & (image != 0)]) == pytest.approx(BODY, rel=0.15)
    assert not result[image == 0].any()


def test_a_crack_on_the_last_pixels_of_the_field_keeps_its_contrast():
    image = truncated()
    crack = (radii(len(image)) > 58) & (image != 0) & (np.arange(len(image)) == 50)
    change = attempt(image - BODY * crack)[0] - attempt(image)[0]
    np.testing.assert_allclose(change, -BODY * crack, atol=0.15 * BODY)


@pytest.mark.parametrize(("down", "across"), [(1, 2), (3, 1), (2, 3)])
def test_pixels_that_are_not_square_get_the_same_correction(down, across):
    image, size = truncated(), len(truncated())
    stretched = image.repeat(down, 0).repeat(across, 1)
    spacing_mm = (1, 0.25 / down, 0.25 / across)
    circle = find_circle(Volume.of(stretched[None], spacing_mm))
    assert circle.radius * max(spacing_mm[1:]) == pytest.approx(FAN.seen_radius_mm, rel=0.01)
    result = attempt(stretched, spacing_mm, sample_diameter_mm=52)[0]
    square = attempt(image, (1, 0.25, 0.25), sample_diameter_mm=52)[0]
    miss = result.reshape(size, down, size, across).mean((1, 3)) - square
    assert np.sqrt(np.mean(miss[radii(size) < 58] ** 2)) < 0.04 * BODY


@pytest.mark.parametrize("margin", [2, 4, 10])
@pytest.mark.parametrize("stored", [lambda a: a, lambda a: np.rint(150 * (a - 0.1).clip(0))])
def test_a_round_part_that_was_cropped_close_is_left_alone(margin, stored):
    outcome = attempt(stored(hardened_rod(margin)))[1]
    assert not outcome.applied and outcome.findings[0].text.startswith("No truncation")


@pytest.mark.parametrize("margin", [1, 3, 8])
def test_a_square_part_that_crosses_the_inscribed_circle_is_left_alone(margin):
    part = np.pad(200 + 0.02 * radii(100) ** 2, margin)
    image = np.rint(part + np.random.default_rng(0).normal(25, 4, part.shape))
    outcome = attempt(image)[1]
    assert not outcome.applied and outcome.findings[0].text.startswith("No truncation")


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_grey_values_cut_out_of_a_porous_sample_are_left_alone(seed, is_masked):
    rng, (y, x) = np.random.default_rng(seed), np.indices((128, 128))
    pores = [np.hypot(y - a, x - b) < r for a, b, r in rng.uniform(0, (128, 128, 6), (60, 3))]
    image = np.rint(np.where(np.any(pores, 0), 40, 100) + rng.normal(0, 4, x.shape))
    outcome = attempt(image * (radii(128) < 64 if is_masked else 1), is_automatic=True)[1]
    assert not outcome.applied and outcome.findings[0].level == "info"
    assert "cannot tell" in outcome.findings[0].text


def test_truncation_shows_in_grey_values_and_beside_metal():
    assert attempt(np.rint(truncated() * 1e5), is_automatic=True)[1].applied
    with_metal = truncated(WIDE_ROD, (3.0, 3.0, 0.0, 2.0, 25 * BODY))
    assert attempt(with_metal, is_automatic=True)[1].applied


def test_a_faint_artifact_is_corrected_only_when_asked_and_never_denied():
    request = Request(method="extrapolate", water_per_mm=0.6 * BODY)
    scan = scan_of(FAN, [WIDE_ROD, (5.0, -4.0, 0.0, 3.0, -BODY)])
    padded = plain(correct(scan, Backend(), request)[0])[1]
    assert attempt(padded, unit="1/mm")[1].applied
    for image, how in (
        (padded, {"unit": "1/mm", "is_automatic": True}),
        (np.rint(padded * 1e5), {}),
    ):
        outcome = attempt(image, **how)[1]
        assert not outcome.applied
        assert (outcome.findings[0].level, "cannot tell" in outcome.findings[0].text) == (
            "warn",
            True,
        )


@pytest.mark.parametrize("is_automatic", [False, True])
def test_a_named_method_is_applied_to_any_stack_and_warns_without_evidence(is_automatic):
    zoomed = plain(scan_of(FAN.widened(86, 86), [WIDE_ROD], FAN.default_grid()))[1]
    for image, is_evident in ((truncated(), True), (zoomed, False), (hardened_rod(10), False)):
        outcome = attempt(image, method="pidnet", is_automatic=is_automatic)[1]
        assert (outcome.applied, outcome.method) == (True, "pidnet")
        assert ("no clear truncation" in outcome.findings[0].text) != is_evident


@pytest.mark.parametrize("model", ["pidnet", "truncation-stack"])
@pytest.mark.parametrize("radius", [12.0, 17.0, 26.0])
def test_a_profiles_weights_act_only_on_a_cut_and_never_deny_one(model, radius):
    scan = scan_of(FAN, [(0.0, 0.0, 0.0, radius, BODY)])
    request = Request(weights=Weights.for_model(model).path, is_automatic=True)
    assert correct(scan, Backend(), request)[1].applied == (radius > 16)
    assert not attempt(hardened_rod(10), weights=request.weights, is_automatic=True)[1].applied


def test_a_field_too_small_to_judge_is_not_called_complete():
    tiny = truncated()[::8, ::8]
    [finding] = attempt(tiny)[1].findings
    assert (finding.level, "cannot tell" in finding.text) == ("warn", True)
    with pytest.raises(InputError, match="under 24 pixels"):
        attempt(tiny, method="pidnet")
