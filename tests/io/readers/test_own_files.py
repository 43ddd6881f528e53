"""A user's bare HDF5 file: its layout, its notes, the profile beside it, and what it lacks."""

import shlex

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import ctfix
from ctfix.cli.app import app
from ctfix.errors import InputError
from ctfix.settings.profile import load_profile, load_user_settings
from ctfix.settings.resolve import resolve
from tests.io.readers.opening import PARALLEL, opened, resolved
from tests.io.readers.test_hdf5 import write
from tests.io.readers.test_settings import FAN, scan

ANGLES = np.arange(90) * 2.0
_ACROSS = np.arange(48) - 23.5 - 8 * np.cos(np.radians(ANGLES))[:, None]
SINOGRAM = 0.1 * np.sqrt(np.maximum(100 - _ACROSS**2, 0))
VIEWS = np.repeat(SINOGRAM[:, None], 70, axis=1)


@pytest.mark.parametrize(
    ("views", "axes", "has_angles"),
    [
        (VIEWS, (0, 1, 2), False),
        (VIEWS, (1, 0, 2), False),
        (1000 * np.exp(-VIEWS), (1, 0, 2), False),
        (VIEWS[:, :2], (1, 0, 2), False),
        (VIEWS, (1, 0, 2), True),
        (VIEWS, (1, 2, 0), True),
        (SINOGRAM, (0, 1), False),
        (SINOGRAM, (1, 0), False),
        (SINOGRAM, (1, 0), True),
    ],
)
def test_the_axes_in_any_usual_order(tmp_path, views, axes, has_angles):
    arrays = {"x": views.transpose(axes)} | ({"angles": ANGLES[:, None]} if has_angles else {})
    found, _ = opened(write(tmp_path / "a.h5", arrays), *PARALLEL)
    np.testing.assert_allclose(found.frames[:], views.reshape(90, -1, 48), rtol=1e-6)


def test_a_stopped_scan_with_as_many_angles_as_rows_keeps_its_axes(tmp_path):
    found, _ = opened(write(tmp_path / "a.h5", {"x": VIEWS[:60], "angles": ANGLES[:70]}))
    assert found.frames.shape == (60, 70, 48)


def test_noted_lengths_count_only_with_their_unit(tmp_path):
    path = write(tmp_path / "a.h5", {"sino": SINOGRAM, "geometry/SDD": 0.4}, {"geometry/SDD": "m"})
    with h5py.File(path, "a") as file:
        file.attrs.update(SOD=100, pixel_size_um=50, angles=ANGLES, beam="pink")
    with pytest.raises(InputError, match=r"(?s)lacks beam, source_to_axis_mm\..*SOD=100"):
        opened(path)
    with h5py.File(path, "a") as file:
        file["sino"].attrs["source_to_axis_mm"] = 100
    keys = opened(path, profile="microct")[1].keys
    assert (keys.beam, keys.source_to_detector_mm, keys.pixel_mm) == ("fan", 400, 0.05)


def test_one_message_names_all_that_is_lacking_and_its_advice_works(tmp_path):
    path = write(tmp_path / "my scan.h5", {"sino": np.full((90, 48), 0.6)})
    with pytest.raises(InputError, match=r"lacks source_to_axis_mm, .*pixel_mm, values") as caught:
        ctfix.open_scan(path, profile="microct", kvp=60)
    command = str(caught.value).splitlines()[-1].replace("KIND", "transmission")
    for value in ("100", "400", "0.2"):
        command = command.replace("=MM", f"={value}", 1)
    assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0
    keys = opened(path, profile="my-scanner")[1].keys
    assert (keys.arc_deg, keys.pixel_mm, keys.values, keys.kvp) == (360, 0.2, "transmission", 60)


def test_a_shipped_scale_is_a_warning_and_a_labs_own_is_not(own_profiles):
    [finding] = resolve(scan(), load_user_settings("industrial"))[1]
    assert finding.level == "warn"
    assert "shipped reference profile industrial" in finding.text
    assert not resolve(scan(metadata=FAN), load_user_settings("industrial"))[1]
    (own_profiles / "industrial.yaml").write_text(load_profile("industrial").path.read_text())
    assert not resolve(scan(), load_user_settings("industrial"))[1]


def test_the_scans_own_profile_lies_between_set_and_the_general_one(tmp_path, own_profiles):
    path = write(tmp_path / "a.b.h5", {"sino": SINOGRAM})
    (tmp_path / "a.b.yml").write_text("beam: parallel\npixel_mm: 0.2\nkvp: 50")
    (own_profiles / "lab.yaml").write_text("pixel_mm: 0.1\narc_deg: 180")
    _, settings, findings = resolved(path, "kvp=60", profile="lab")
    assert (settings.keys.pixel_mm, settings.keys.arc_deg, settings.keys.kvp) == (0.2, 180, 60)
    assert "its pixel_mm took the place of profile lab's" in findings[0].text


def test_a_file_named_for_one_scan_comes_before_the_one_beside_it(tmp_path, monkeypatch):
    path = write(tmp_path / "a.h5", {"sino": SINOGRAM})
    (tmp_path / "a.yaml").write_text("beam: parallel\npixel_mm: 0.2")
    (fixed := tmp_path / "fixed.yaml").write_text("pixel_mm: 0.1\narc_deg: 180")
    scan, settings = opened(path, profile=fixed)
    assert (settings.keys.beam, settings.keys.pixel_mm) == ("parallel", 0.1)
    assert "pixel_mm came from profile fixed" in scan.findings[0].text
    assert not load_user_settings(fixed, is_batch=True).is_profile_first
    monkeypatch.setenv("CTFIX_PROFILE", str(fixed))
    assert opened(path, profile=str(fixed))[1].keys.pixel_mm == 0.2


def test_a_shipped_profile_adds_nothing_to_a_complete_one(tmp_path):
    path = write(tmp_path / "a.h5", {"sino": np.ones((90, 900)), "angles": ANGLES})
    (tmp_path / "a.yaml").write_text("\n".join(f"{key}: {value}" for key, value in FAN.items()))
    assert opened(path, profile="clinical")[1].keys == opened(path)[1].keys


@pytest.mark.parametrize(
    "text", ["stage:\n  x: 1\nviews: 90", "beam: pink\nfilter: Al", "flats: 20", "", "- [", "\0"]
)
def test_another_programs_yaml_is_passed_over(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    found, settings = opened(write(tmp_path / "a.h5", {"sino": SINOGRAM, "theta": ANGLES}))
    assert (settings.keys.beam, [each.level for each in found.findings]) == ("parallel", ["info"])


def test_a_mistake_in_the_scans_own_profile_is_not_passed_over(tmp_path):
    path = write(tmp_path / "a.h5", {"sino": SINOGRAM, "theta": ANGLES})
    (tmp_path / "a.yaml").write_text("pixel_mm: 0,1")
    with pytest.raises(InputError, match=r"a\.yaml: pixel_mm is"):
        opened(path)
    (tmp_path / "a.yaml").write_text("pixle_mm: 0.1")
    assert opened(path)[0].findings[0].level == "warn"


@pytest.mark.parametrize("key", ["description", "series", "frames_dataset"])
def test_text_stays_text(key):
    assert (
        load_user_settings(None, [f"{key}=[Hall 2, A] Nikon"]).overrides[key] == "[Hall 2, A] Nikon"
    )
