"""The check of the geometry against the data: each fault is named, and no sound scan is."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.prepare.alignment import align
from ctfix.prepare.consistency.continuity import Continuity, continuity
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import UserSettings
from ctfix.settings.resolve import angles_rad, resolve
from tests.prepare.scenes import BEADS, Rig, grains

PORES = ((0.7, -0.3, None, 8, 0.1), (4, 2, None, 1.5, -0.1), (-3, -4, None, 1, -0.1))
ROUND_AT_MID_HEIGHT = ((0, 0, None, 9, 0.03), (5, 1, 4.5, 1.2, 0.1), (-3, 4, -4.5, 1.2, 0.1))
WIDE_CONE = Rig(angles_deg=np.arange(0, 360, 3.0), rows=48, to_axis=60, to_detector=120)


def over(arc_deg, views=180, beam="fan", **changes):
    return Rig(beam, np.arange(views) * arc_deg / views, **{"rows": 1, "columns": 128} | changes)


def noisy(data, sigma=0.003, seed=0):
    return (data + np.random.default_rng(seed).normal(0, sigma, data.shape)).astype(np.float32)


def aligned(rig, data, scan=None, **keys):
    """The keys, sources and findings; the angles in degrees; and the measures."""
    frames = data if isinstance(data, Frames) else Frames.of(data)
    found = Scan(path=Path("scan"), format="test", frames=frames, **(scan or {}))
    settings, findings = resolve(found, UserSettings(None, {**rig.keys, **keys}))
    measured, angles, measures = align(
        found, frames, angles_rad(found, settings), settings, Backend(), findings
    )
    result = SimpleNamespace(**vars(settings.including(measured)), findings=findings)
    return result, np.degrees(angles), measures


def said(result):
    return " ".join(finding.text for finding in result.findings if finding.level != "info")


@pytest.mark.parametrize("seed", range(48))
def test_a_sound_scan_keeps_its_geometry_without_a_word(seed):
    rng = np.random.default_rng(seed)
    beam = ("parallel", "fan", "cone")[seed % 3]
    arc = rng.choice([180 if beam == "parallel" else 230, 360, 360, 720]).item()
    distance, is_offset = rng.choice([30, 60, 150]), arc >= 360 and seed % 4 == 0
    rig = over(
        arc,
        rng.choice([40, 91, 140]),
        beam,
        rows=16 if beam == "cone" else 2,
        columns=80,
        pixel_mm=0.6,
        shift=22 if is_offset else rng.uniform(-4, 4),
        to_axis=distance,
        to_detector=2 * distance,
    )
    metal, rod = (3, 2, None, 1, 2), (0, 0, None, 9, 0.04)
    shapes = (grains(seed, 9, 2, 8), grains(seed, 20, 2, 12), (*BEADS, metal), [rod])[seed // 3 % 4]
    hardened = np.log1p(rig.project(shapes))
    stripes = rng.normal(0, 0.005, hardened.shape[1:])
    data = noisy(hardened + stripes, rng.choice([0, 0.005, 0.05]), seed)
    result, angles, _ = aligned(rig, data, arc_deg=arc, axis_column=rig.axis)
    np.testing.assert_allclose(angles, rig.angles_deg, atol=1e-9)
    assert all("axis_column is" in finding.text for finding in result.findings)


@pytest.mark.parametrize(
    ("beam", "typed", "true"),
    [
        *(("fan", 360, true) for true in (300, 355, 358, 363.5, 400)),
        *(("parallel", 180, true) for true in (178, 183)),
        ("fan", 220, 215),
        ("fan", -360, -357),
        ("parallel", 720, 726),
    ],
)
def test_a_typed_arc_is_measured_used_and_named(beam, typed, true):
    rig = over(true, 240, beam, shift=2.3)
    across_pixel = [replace(rig, shift=rig.shift + by).project(PORES) for by in (-1 / 3, 0, 1 / 3)]
    result, angles, measures = aligned(rig, noisy(np.mean(across_pixel, axis=0)), arc_deg=typed)
    tolerance = 1 if abs(true) < 180 else 0.4  # ends that do not meet are extrapolated
    assert result.keys.arc_deg == pytest.approx(true, abs=tolerance)
    assert result.sources["arc_deg"] == "measured"
    np.testing.assert_allclose(angles, rig.angles_deg, atol=tolerance)
    assert result.keys.axis_column == pytest.approx(rig.axis, abs=0.25)
    assert f"arc_deg is {typed}" in said(result)
    assert measures["geometry_misfit"] < 0.01


@pytest.mark.parametrize(("beam", "arc"), [("fan", 360), ("parallel", 180)])
def test_a_last_view_at_the_very_end_of_the_arc_is_taken_exactly(beam, arc):
    rig = replace(over(arc, beam=beam), angles_deg=np.linspace(0, arc, 61))
    result, angles, _ = aligned(rig, noisy(rig.project(PORES)), arc_deg=arc)
    np.testing.assert_allclose(angles, rig.angles_deg, atol=1e-3)
    assert not said(result)


def test_a_full_turn_typed_as_half_is_named():
    rig = over(360, 240, "parallel", shift=2.3)
    assert "360" in said(aligned(rig, noisy(rig.project(PORES)), arc_deg=180)[0])


def test_recorded_angles_are_questioned_but_kept():
    rig, recorded = over(364), np.arange(0, 360, 2.0)
    result, angles, _ = aligned(rig, noisy(rig.project(PORES)), {"angles_deg": recorded})
    np.testing.assert_allclose(angles, recorded)
    assert float(said(result).rpartition("arc_deg=")[2][:-1]) == pytest.approx(364, abs=0.3)


@pytest.mark.parametrize("true", [120, 153, 170])
def test_frames_missing_from_half_a_turn_are_named(true):
    rig = over(true, 120, "parallel")
    result, _, _ = aligned(rig, noisy(rig.project(PORES)), arc_deg=180)
    assert "frames are missing" in said(result)
    assert result.keys.arc_deg == 180


@pytest.mark.parametrize("given", [{}, {"axis_column": WIDE_CONE.axis}])
@pytest.mark.parametrize("sigma", [0.003, 0.1])
def test_the_direction_shows_through_noise_and_away_from_mid_height(sigma, given):
    data = noisy(WIDE_CONE.project(ROUND_AT_MID_HEIGHT), sigma)
    with pytest.raises(InputError, match="contradict rotation=counterclockwise") as refusal:
        aligned(WIDE_CONE, data, arc_deg=360, rotation="counterclockwise", **given)
    assert str(refusal.value).index("mirrors") < str(refusal.value).index("--set rotation")
    assert "rotation=" not in said(aligned(WIDE_CONE, data, arc_deg=360, **given)[0])


@pytest.mark.parametrize("shift", [-66, 66, 85])
def test_a_noisy_scan_on_an_offset_detector_is_checked_in_its_narrow_overlap(shift):
    rig = over(360, 360, columns=220, pixel_mm=0.23, shift=shift)
    data = noisy(rig.project(grains(1, 9, 0.1, 8)), 0.04)
    result, _, measures = aligned(rig, data, arc_deg=360, axis_column=rig.axis)
    assert measures["geometry_misfit"] < 0.1
    assert not said(result)


@pytest.mark.parametrize(("beam", "rows"), [("fan", 1), ("cone", 20)])
def test_a_short_scan_of_a_lone_rod_shows_its_direction(beam, rows):
    rig = over(220, 361, beam, rows=rows, pixel_mm=0.39)
    data = noisy(rig.project([(5, 2, None, 1.2, 0.3)]))
    assert not said(aligned(rig, data, arc_deg=220)[0])
    with pytest.raises(InputError, match="contradict"):
        aligned(rig, data, arc_deg=-220)


def test_thin_bands_that_miss_every_feature_are_widened(monkeypatch):
    monkeypatch.setattr("ctfix.prepare.consistency.sampled_scan.MOST_PIXELS", 1)
    rig = replace(WIDE_CONE, rows=84, pixel_mm=0.5, columns=64, to_axis=100, to_detector=200)
    between_bands = [(0, 0, None, 7, 0.03), (4, 1, 4.5, 0.7, 0.5), (-3, 3, -4.5, 0.7, 0.5)]
    with pytest.raises(InputError, match="contradict"):
        aligned(rig, noisy(rig.project(between_bands)), arc_deg=-360)


@pytest.mark.parametrize("assumed", ["clockwise", "counterclockwise"])
def test_clear_data_decide_a_direction_that_a_reader_only_assumed(assumed):
    rig = over(360)
    scan = {"hints": {"rotation": assumed}}
    result, angles, _ = aligned(rig, noisy(rig.project()), scan, arc_deg=360)
    assert result.keys.rotation == "clockwise"
    np.testing.assert_allclose(angles, rig.angles_deg)
    (finding,) = result.findings
    assert "hand is unconfirmed" in finding.text
    assert finding.level == ("info" if assumed == "clockwise" else "warn")


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"pixel_mm": 0.0005}, "about 1000 times as wide"),
        ({"pixel_mm": 0.125}, "about 4 times as wide"),
        ({"pixel_mm": 0.25}, "about 2 times as wide"),
        ({"pixel_mm": 1.0}, "about 0.5 times as wide"),
        ({"beam": "parallel"}, "fan out by about 18 degrees"),  # 2 atan(32 / 200)
    ],
)
def test_lengths_that_make_the_fan_wrong_are_named(keys, named):
    rig = over(360)
    assert named in said(aligned(rig, noisy(rig.project(PORES)), arc_deg=360, **keys)[0])


@pytest.mark.parametrize(("quarters", "value"), [(1, 90), (3, 270)])
def test_an_axis_along_the_rows_is_named_with_the_turn_that_undoes_it(quarters, value):
    data = np.rot90(noisy(WIDE_CONE.project()), quarters, (1, 2))  # counterclockwise
    result, _, _ = aligned(WIDE_CONE, np.ascontiguousarray(data), arc_deg=360)
    assert f"turn_frames_deg={value};" in result.findings[0].text
    assert result.findings[0].level == "fail"


@pytest.mark.parametrize(("moved", "is_named"), [((0, 0), False), ((0, 24), True), ((5, 0), True)])
def test_turns_that_disagree_are_named(moved, is_named):
    rig = over(720, 144, "cone", rows=40, columns=64, pixel_mm=0.75)
    moves = np.linspace(-0.5, 0.5, 144)[:, None] * moved
    result, _, _ = aligned(rig, noisy(rig.project(moves=moves)), arc_deg=720)
    assert ("turns disagree" in said(result)) == is_named


GOLDEN = np.arange(144) * 137.50776 % 360
INTERLACED = np.concatenate([np.arange(0, 360, 8.0) + start for start in (0, 4, 2, 6)])


@pytest.mark.parametrize("angles", [GOLDEN, INTERLACED], ids=["golden", "interlaced"])
def test_any_order_of_angles_is_checked(angles):
    rig = replace(over(360), angles_deg=angles)
    data, scan = noisy(rig.project(PORES)), {"angles_deg": angles}
    result, _, measures = aligned(rig, data, scan)
    assert not result.findings
    assert measures["geometry_misfit"] < 0.01
    with pytest.raises(InputError, match="contradict"):
        aligned(rig, data, scan, rotation="counterclockwise")


@pytest.mark.parametrize(("beam", "arc"), [("parallel", 180), ("fan", 360)])
@pytest.mark.parametrize(
    "order",
    [
        sorted(range(180), key=lambda view: f"frame{view}.tif"),
        np.random.default_rng(0).permutation(180),
        np.arange(180) * 67 % 180,
    ],
    ids=["by name", "shuffled", "golden"],
)
def test_frames_out_of_order_are_named(beam, arc, order):
    rig = over(arc, beam=beam)
    result, _, _ = aligned(rig, noisy(rig.project(PORES))[order], arc_deg=arc)
    assert "not in the order of their angles" in said(result)
    assert result.keys.arc_deg == arc


@pytest.mark.parametrize(("beam", "arc"), [("parallel", 180), ("fan", 220), ("fan", 360)])
def test_frames_lost_midway_are_named_unless_the_angles_say_so(beam, arc):
    rig, kept = over(arc, beam=beam), np.r_[:70, 78:180]
    data = noisy(rig.project(PORES))[kept]
    result, _, _ = aligned(rig, data, arc_deg=arc)
    assert "near view 69," in said(result)
    assert result.keys.arc_deg == arc
    assert not said(aligned(rig, data, {"angles_deg": rig.angles_deg[kept]})[0])


@pytest.mark.parametrize("change", ["beam", "shift"])
def test_other_sudden_changes_are_not_taken_for_lost_frames(change):
    rig = over(360, 360)
    data = noisy(rig.project(PORES))
    if change == "beam":
        data[150:] += 0.05 * np.sin(np.arange(128) / 6)
    else:
        data[150:] = np.roll(data[150:], 4, axis=2)
    assert continuity(data, np.radians(rig.angles_deg)) == Continuity()


def bolt_circle(count, radius, size):
    places = radius * np.exp(2j * np.pi * np.arange(count) / count)
    return [(place.real, place.imag, None, size, 0.1) for place in places]


@pytest.mark.parametrize("views", [60, 120, 240, 233])
@pytest.mark.parametrize(
    "shapes",
    [
        *(bolt_circle(*each) for each in [(24, 8, 0.6), (24, 14, 0.6), (8, 13, 1.5), (36, 8, 0.3)]),
        [(x, 1, None, 0.7, 0.2) for x in np.arange(-40, 40, 0.7)],
        [*PORES, *bolt_circle(2, 60, 5)],
    ],
)
def test_a_shadow_that_changes_quickly_is_no_break(shapes, views):
    rig = over(360, views)
    data = noisy(rig.project(shapes))
    assert continuity(data, np.radians(rig.angles_deg)) == Continuity()


def test_a_sample_that_rose_in_one_turn_is_given_no_other_arc():
    rig = over(360, 100, "cone", rows=32, columns=96, shift=3.3)
    moves = np.linspace(-0.5, 0.5, 100)[:, None] * (0, 16)
    result, _, _ = aligned(rig, noisy(rig.project(grains(4, 9, 5, 12), moves)), arc_deg=360)
    assert "neither moved nor rose" in said(result)
    assert "--set arc_deg" not in said(result)


@pytest.mark.parametrize("flip", [False, True])
def test_each_remedy_for_a_wrong_direction_is_complete_and_works(flip):
    rig = over(360)
    data = noisy(rig.project(PORES))
    wrong = {"rotation": "clockwise" if flip else "counterclockwise", "flip_columns": flip}
    with pytest.raises(InputError) as refusal:
        aligned(rig, data, arc_deg=360, **wrong)
    remedies = re.findall(r"--set rotation=(\w+) --set flip_columns=(\w+)", str(refusal.value))
    assert sorted(remedies) == [("clockwise", "false"), ("counterclockwise", "true")]
    for rotation, flipped in remedies:
        keys = {"rotation": rotation, "flip_columns": flipped == "true"}
        assert not said(aligned(rig, data, arc_deg=360, **keys)[0])


def test_a_large_scan_is_checked_on_a_small_share_of_it():
    rig, read_pixels = over(360, 1000, columns=400, pixel_mm=0.12), []
    sinogram = noisy(rig.project(PORES))

    def read(views, rows):
        block = np.repeat(sinogram[views], len(range(2000)[rows]), axis=1)
        read_pixels.append(block.size)
        return block

    frames = Frames((1000, 2000, 400), read)
    _, _, measures = aligned(rig, frames, arc_deg=360, axis_column=rig.axis)
    assert measures["geometry_misfit"] < 0.01
    assert sum(read_pixels) < 0.06 * np.prod(frames.shape)
