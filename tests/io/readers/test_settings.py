from pathlib import Path

import numpy as np
import pytest

from ctfix.errors import InputError
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import Profile, UserSettings, load_user_settings
from ctfix.settings.resolve import angles_rad, resolve

FAN = {"beam": "fan", "source_to_axis_mm": 100, "source_to_detector_mm": 300, "pixel_mm": 0.2}


def scan(views=320, columns=704, arc=360, **fields):
    angles = None if arc is None else np.arange(views) * arc / views
    frames = Frames((views, 1, columns), read=None)
    return Scan(path=Path("s.h5"), format="HDF5", frames=frames, angles_deg=angles, **fields)


def test_set_beats_metadata_which_beats_the_profile_except_for_the_installation():
    found = scan(metadata={**FAN, "kvp": 80, "rotation": "clockwise"}, hints={"centre_row": 3})
    lab = {
        "kvp": 70,
        "pixel_mm": 9,
        "filter": "hann",
        "rotation": "counterclockwise",
        "centre_row": 4,
    }
    settings, _ = resolve(found, UserSettings(Profile("lab", lab), {"pixel_mm": 0.1}))
    values, sources = settings.as_json(), settings.all_sources()
    assert {key: (values[key], sources[key]) for key in (*lab, "rings", "views")} == {
        "pixel_mm": (0.1, "--set"),
        "kvp": (80, "metadata"),
        "filter": ("hann", "profile lab"),
        "rotation": ("counterclockwise", "profile lab"),
        "centre_row": (4, "profile lab"),
        "rings": ("auto", "default"),
        "views": (320, "data"),
    }


def test_a_profile_lends_no_scale_to_another_detector():
    with pytest.raises(InputError, match=r"(?s)704 columns.*has 700.*--set source_to_axis_mm="):
        resolve(scan(columns=700), load_user_settings("industrial"))


@pytest.mark.parametrize("name", ["microct", "industrial", "clinical", "synchrotron"])
def test_a_scan_with_its_own_geometry_works_with_any_profile(name):
    found = scan(columns=64, metadata=FAN)
    assert (
        resolve(found, load_user_settings(name))[0].as_json()
        == resolve(found, UserSettings())[0].as_json()
    )


@pytest.mark.parametrize("arc", [180, -180, 180 * 320 / 319])
def test_half_a_turn_without_distances_is_parallel_and_uncalibrated(arc):
    keys = resolve(scan(arc=arc), UserSettings())[0].keys
    assert (keys.beam, keys.pixel_mm) == ("parallel", None)


@pytest.mark.parametrize("arc", [360, None])
def test_the_one_profile_of_that_size_is_taken_with_a_warning(arc, own_profiles):
    settings, findings = resolve(scan(arc=arc), UserSettings())
    assert (settings.keys.source_to_detector_mm, findings[0].level) == (1200, "warn")
    (own_profiles / "twin.yaml").write_text("columns: 704\nviews: 320")
    with pytest.raises(InputError, match="lacks beam"):
        resolve(scan(arc=arc), UserSettings())


def test_an_unrelated_broken_profile_does_not_stop_the_match(own_profiles):
    (own_profiles / "draft.yaml").write_text("colums: 3")
    assert resolve(scan(), UserSettings())[0].keys.beam == "fan"


def test_angles_follow_the_arc_the_start_and_the_direction():
    keys = ["beam=parallel", "arc_deg=180", "start_deg=10", "rotation=counterclockwise"]
    found = scan(views=4, arc=None)
    angles = angles_rad(found, resolve(found, load_user_settings(None, keys))[0])
    np.testing.assert_allclose(np.degrees(angles), [-10, -55, -100, -145])


@pytest.mark.parametrize(
    "assignment",
    ["source_to_axis_mm=400", "pixel_mm=200", "axis_column=704", "views=300", "arc_deg=6.28"],
)
def test_impossible_geometry_is_refused_by_key(assignment):
    with pytest.raises(InputError, match=f"{assignment.split('=')[0]} is .*from --set"):
        resolve(scan(metadata=FAN), load_user_settings(None, [assignment]))


def test_a_voxel_size_does_not_pass_for_a_scale():
    with pytest.raises(InputError, match="--set pixel_mm"):
        resolve(scan(), load_user_settings(None, ["beam=parallel", "voxel_mm=0.5"]))
