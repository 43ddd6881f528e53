import re
from pathlib import Path

import pytest

from ctfix.errors import InputError
from ctfix.settings.missing_keys import missing_keys
from ctfix.settings.profile import Keys, as_yaml, load_profile, load_user_settings, named_profiles
from ctfix.settings.resolve import impossibility

CLEAN = "beam: cone\npixel_mm: [0.2, 0.1]\nviews: 360\nvoxel_mm: 0.001\nflip_rows: true\n"


def load(tmp_path, content):
    path = tmp_path / "lab.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_profile(path).values


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("# 20 µm, José\n" + CLEAN).encode("cp1252"),
        CLEAN.upper(),
        CLEAN.replace(": ", ":\t").replace("\n", "  \n\n"),
        CLEAN.replace(": ", ":\N{NO-BREAK SPACE}"),
        CLEAN.replace("360", "0360").replace("0.001", "1e-3").replace("true", "yes"),
        "---\n" + CLEAN.replace("360", "'360'") + "kvp:\n",
    ],
)
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, variant):
    expected = {"beam": "cone", "pixel_mm": (0.2, 0.1), "views": 360, "voxel_mm": 1e-3}
    assert load(tmp_path, variant) == {**expected, "flip_rows": True}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pixle_mm: 1", "unknown key 'pixle_mm'. Did you mean pixel_mm"),
        ("pixel_mm: 0,2", "pixel_mm is '0,2', but should be a valid number"),
        ("pixel_mm: -1", "pixel_mm is '-1'"),
        ("kvp: .nan", "kvp is '.nan'"),
        ("beam: pencil", "'parallel', 'fan' or 'cone'"),
        ("columns: 1000000", "32768"),
        ("kvp: 1\nKVP: 2", "line 2: KVP is given twice"),
        ("geometry:\n  beam: cone", "line 1: profiles are flat"),
        ("beam=cone", "key: value"),
        ("beam: [", "cannot be read as YAML"),
        ("format_version: 2", "Upgrade"),
        ("#" * 100_000, "too large"),
    ],
    ids=range(12),
)
def test_a_bad_profile_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"lab.yaml.*{re.escape(message)}"):
        load(tmp_path, content)


def test_weights_are_found_beside_the_profile(tmp_path):
    values = load(tmp_path, "metal_weights: Models/A.safetensors")
    assert values["metal_weights"] == tmp_path / "Models/A.safetensors"


def test_overrides_are_typed_and_the_last_wins():
    choices = load_user_settings(None, ["pixel_mm=[0.2, 0.1]", "rings=off", "kvp=80", " KVP = 90"])
    assert choices.overrides == {"pixel_mm": (0.2, 0.1), "rings": False, "kvp": 90}
    with pytest.raises(InputError, match="KEY=VALUE"):
        load_user_settings(None, ["kvp"])


def test_a_labs_own_profile_replaces_the_shipped_one(own_profiles):
    (own_profiles / "MicroCT.yml").write_text("kvp: 55")
    assert load_profile("microct").values == {"kvp": 55}
    with pytest.raises(InputError, match=r"no such profile.*industrial"):
        load_profile("nano")


@pytest.mark.parametrize("name", ["microct", "industrial", "clinical", "synchrotron"])
def test_shipped_profiles_are_complete_and_cannot_mislead(name, tmp_path):
    values = load_profile(named_profiles()[name]).values
    assert not missing_keys(Keys(**values)) and not impossibility(Keys(**values))
    assert ("columns" in values) == ("source_to_axis_mm" in values)
    assert not values.keys() & {"values", "rotation", "flip_rows", "flip_columns"}
    assert load(tmp_path, as_yaml(values)) == values


def test_every_key_is_documented():
    manual = (Path(__file__).parents[3] / "docs/profiles.md").read_text(encoding="utf-8")
    assert [key for key in Keys.model_fields if f"`{key}`" not in manual] == []
