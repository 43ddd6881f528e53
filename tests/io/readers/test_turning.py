"""Turned frames give what frames stored upright give."""

from pathlib import Path

import numpy as np
import pytest

import ctfix
from ctfix.errors import InputError
from ctfix.io.readers.turning import turn_frames, turn_scan
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import as_yaml, load_user_settings
from tests.io.readers.opening import PARALLEL, assert_reads_as, opened, ramp
from tests.io.readers.test_hdf5 import ANGLES, DATA, write


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (90, [[3, 0], [4, 1], [5, 2]]),
        (180, [[5, 4, 3], [2, 1, 0]]),
        (270, [[2, 5], [1, 4], [0, 3]]),
    ],
)
def test_the_turn_is_clockwise(degrees, expected, monkeypatch):
    assert turn_frames(Frames.of(ramp((1, 2, 3))), degrees)[:].tolist() == [expected]
    monkeypatch.setattr("ctfix.io.readers.turning._PIXELS_AT_ONCE", 50)
    assert_reads_as(turn_frames(Frames.of(DATA), degrees), np.rot90(DATA, -degrees // 90, (1, 2)))


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_warp_points_at_the_same_pixel_after_the_turn(degrees):
    data, shift = ramp((1, 7, 9)), np.array([[[1, 0, 2], [0, 1, 1], [0, 0, 1]]], float)
    scan = Scan(path=Path(), format="", frames=Frames.of(data), warps=shift, stored_axis_column=3)
    turned = turn_scan(scan, degrees)
    steady = np.rot90(np.roll(data[0], (-1, -2), (0, 1)), -degrees // 90)
    column, row, _ = (turned.warps[0] @ [3, 3, 1]).round().astype(int)
    assert turned.frames[:][0, row, column] == steady[3, 3]
    assert turned.stored_axis_column == (5 if degrees == 180 else None)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_flats_darks_and_pitch_follow(tmp_path, degrees):
    rng = np.random.default_rng(0)
    flat, dark = rng.uniform(800, 900, (2, 6, 16)), rng.uniform(50, 60, (2, 6, 16))
    lines = (
        np.sqrt(np.maximum(25 - (np.arange(16) - 7.5) ** 2, 0)) * np.linspace(0.1, 0.2, 6)[:, None]
    )
    views = np.tile(dark.mean(0) + (flat - dark).mean(0) * np.exp(-lines), (12, 1, 1))
    keys = {"angles_deg": ANGLES, "beam": "parallel", "axis_column": 7.5, "rings": False}
    upright = ctfix.open_scan(views, flats=flat, darks=dark, pixel_mm=(0.2, 0.1), **keys)
    views, flat, dark = (np.rot90(each, degrees // 90, (1, 2)) for each in (views, flat, dark))
    pitch = (0.2, 0.1) if degrees == 180 else (0.1, 0.2)
    path = write(tmp_path / "a.h5", {"data": views, "flat": flat})
    turned = ctfix.open_scan(path, darks=dark, pixel_mm=pitch, turn_frames_deg=degrees, **keys)
    np.testing.assert_allclose(ctfix.reconstruct(turned), ctfix.reconstruct(upright), atol=1e-6)
    assert turned.settings.as_json()["pixel_mm"] == list(pitch)


def test_a_saved_profile_reads_raw_frames_as_before(tmp_path):
    ramp((12, 8, 5)).tofile(path := tmp_path / "a.raw")
    layout = ("raw_type=uint16", "rows=8", "columns=5", "pixel_mm=[0.1,0.2]")
    _, settings = opened(path, *PARALLEL, *layout, "turn_frames_deg=-90")
    (tmp_path / "lab.yaml").write_text(as_yaml(settings.reusable()))
    scan, again = opened(path, profile=tmp_path / "lab.yaml")
    assert (scan.frames.shape, again.keys.pitch_mm) == ((12, 5, 8), (0.2, 0.1))
    assert again.keys == settings.keys


def test_only_quarter_turns():
    with pytest.raises(InputError, match="should be 0, 90, 180 or 270"):
        load_user_settings(None, ["turn_frames_deg=45"])
