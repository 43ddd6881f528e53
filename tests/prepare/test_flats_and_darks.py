"""Flats and darks that are lit, dim, saturated, not numbers, or of another exposure."""

import numpy as np
import pytest

from tests.prepare.scenes import Rig, prepared

RIG = Rig("parallel", np.arange(0, 180, 4.0), rows=12, columns=64)
# Wider than the detector, so that air cannot hide a wrong reference.
CUT = RIG.project([(1, 0, None, 12, 0.08), (3, 2, None, 1.5, -0.08)])
FITTING = RIG.project([(0.5, 0, None, 5, 0.2), (2, 1, None, 1, -0.2)])
GAIN = np.random.default_rng(0).normal(2e4, 500, (12, 64))
OFFSET = 400


def frames(light, count=1, seed=0):
    rng, mean = np.random.default_rng(seed), np.repeat((GAIN * light)[None], count, axis=0)
    return (rng.poisson(mean) + rng.normal(OFFSET, 3, mean.shape)).astype(np.float32)


def run(flats=None, darks=None, truth=CUT, **keys):
    """The error in the line integrals, less the views' own noise, and the findings."""
    flats = frames(1, 20, 1) if flats is None else flats
    darks = frames(0, 20, 2) if darks is None else darks
    result = prepared(
        RIG,
        (GAIN * np.exp(-truth) + OFFSET).astype(np.float32),
        flats=flats if isinstance(flats, dict) else {0: flats},
        darks=darks if len(darks) else None,
        **{"axis_column": RIG.axis, "axis_tilt_deg": 0, "rings": False, **keys},
    )
    warned = " ".join(finding.text for finding in result.findings if finding.level == "warn")
    return np.abs(result.subject.data[:] - truth).max(), warned, result.findings


def test_sound_references_give_no_finding():
    error, _, findings = run()
    assert error < 0.01
    assert not findings


@pytest.mark.parametrize("light", [0.01, 0.2, 1, np.nan])
@pytest.mark.parametrize("spoilt", [np.s_[:2], np.s_[-1:], np.s_[3:18]], ids=str)
def test_darks_with_beam_or_without_numbers_are_left_out(spoilt, light):
    darks = frames(0, 20)
    darks[spoilt] += GAIN * light
    error, warned, findings = run(darks=darks)
    assert error < 0.01
    assert not warned
    assert "darks" in findings[0].text


def test_darks_of_zeros_among_true_ones_are_left_out():
    darks = frames(0, 10)
    darks[4:7] = 0
    assert run(darks=darks)[0] < 0.01


@pytest.mark.parametrize("light", [0.08, 0.3, 1])
def test_darks_that_are_all_lit_are_named_and_dark_level_replaces_them(light):
    assert "darks" in run(darks=frames(light, 10))[1]
    error, warned, _ = run(darks=frames(light, 10), dark_level=OFFSET)
    assert error < 0.01
    assert not warned


@pytest.mark.parametrize("seed", range(6))
def test_darks_with_half_the_beam_show_in_their_noise_behind_a_faint_sample(seed):
    assert "as noisy as" in run(darks=frames(0.5, 5, seed), truth=FITTING / 10)[1]


@pytest.mark.parametrize("darks", [[], np.zeros((1, 12, 64)), np.full((2, 12, 64), np.nan)])
def test_dark_level_stands_in_for_absent_darks(darks):
    assert run(darks=darks, dark_level=OFFSET)[0] < 0.01
    assert run(darks=darks)[0] > 0.05


def test_true_darks_come_before_dark_level():
    assert run(dark_level=3 * OFFSET)[0] < 0.01


@pytest.mark.parametrize(
    ("light", "spoilt"),
    [
        (0, np.s_[:15]),
        (0.5, np.s_[:5]),
        (0.8, np.s_[-8:]),
        (2, np.s_[:2]),
        (np.nan, np.s_[:4]),
        (np.where(np.abs(np.arange(64) - 30) < 3, 0.6, 1), np.s_[:6]),
    ],
    ids=["no beam", "half", "dim", "bright", "no numbers", "a thin sample"],
)
def test_flats_unlike_the_others_are_left_out(light, spoilt):
    flats = frames(1, 20)
    flats[spoilt] = (flats[spoilt] - OFFSET) * light + OFFSET
    error, warned, _ = run(flats)
    assert error < 0.015
    assert not warned


def test_saturated_flats_among_sound_ones_are_left_out():
    flats = frames(1, 20)
    flats[:12] = 65535
    assert run(flats)[0] < 0.01


@pytest.mark.parametrize("light", [0, np.nan])
def test_a_whole_group_of_useless_flats_is_left_out(light):
    assert run({0: frames(1, 20), 44: frames(0, 5) + light})[0] < 0.01


@pytest.mark.parametrize(
    ("flats", "cause"),
    [
        (frames(0, 5), "no beam"),
        (np.full((5, 12, 64), np.nan), "not numbers"),
        (np.full((5, 12, 64), 65535), "saturated"),
    ],
)
def test_without_a_usable_flat_air_gives_the_level(flats, cause):
    error, warned, _ = run(flats, truth=FITTING)
    assert error < 5 * np.std(GAIN) / GAIN.mean()
    assert cause in warned


def test_pixels_that_are_not_numbers_in_some_frames_cost_nothing():
    flats, darks, rng = frames(1, 20), frames(0, 20), np.random.default_rng(0)
    for series in flats, darks:
        series[rng.random(series.shape) < 0.01] = np.nan
    darks[:, 4, 30] = np.nan
    error, _, findings = run(flats, darks)
    assert error < 0.01
    assert not findings


@pytest.mark.parametrize("exposure", [0.04, 0.5, 3])
def test_the_flats_exposure_time_is_applied(exposure):
    flats = (GAIN * exposure + OFFSET)[None]
    error, _, findings = run(flats, scan={"flat_exposure": exposure})
    assert error < 0.01
    assert not findings


@pytest.mark.parametrize("count", [1, 2, 3, 20])
@pytest.mark.parametrize("kind", ["flats", "darks"])
def test_zingers_in_references_are_removed(kind, count):
    series, clean = (frames(kind == "flats", count) for _ in range(2))
    series[0, 3:6, 20:23] += 15000
    series[-1, 7:11, 40:44] += 12000
    series[count // 2 :: 7, 1, 50] += 20000
    # A lone frame does not tell what lies under its zingers.
    allowed = 0.1 if count == 1 else 0.015
    assert run(**{kind: series})[0] < run(**{kind: clean})[0] + allowed


def test_a_hot_cluster_of_the_detector_stays_in_its_dark():
    dark = np.full((1, 12, 64), OFFSET, np.float32)
    dark[:, 4:6, 30:32] = 6000
    counts = GAIN * np.exp(-CUT) + dark
    keys = {"axis_column": RIG.axis, "rings": False}
    result = prepared(RIG, counts, flats={0: GAIN + dark}, darks=dark, **keys)
    np.testing.assert_allclose(result.subject.data[:], CUT, atol=1e-4)
