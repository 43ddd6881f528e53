import json

import h5py
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from ctfix.cli.app import app
from ctfix.errors import InputError
from ctfix.settings.profile import load_profile
from tests.io.readers import dumps
from tests.io.readers.conftest import own_profiles  # noqa: F401 - applies itself
from tests.prepare.scenes import BEADS, Rig, tube


def ctfix(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def saved(path, shapes):
    rig = Rig("fan", rows=1, shift=2)
    with h5py.File(path, "w") as file:
        file["exchange/data"], file["exchange/theta"] = rig.project(shapes), rig.angles_deg
        file.create_group("ctfix/geometry").attrs.update(rig.keys)
    return path


def test_inspect_gives_values_sources_and_what_is_missing(tmp_path):
    dumps.nikon(tmp_path)
    (tmp_path / "Lego [a]_1_0007.tif").unlink()
    summary = json.loads(ctfix("inspect", tmp_path, "--json", "--set", "kvp=70"))
    geometry = summary["geometry"]
    assert [geometry[key] for key in ("views", "rows", "columns", "voxel_mm")] == [90, 24, 48, 0.5]
    assert (summary["sources"]["kvp"], summary["sources"]["pixel_mm"]) == ("--set", "metadata")
    assert summary["needs"]["result_bytes"] > 6 * np.prod(summary["volume_shape"])
    assert "Missing: 1 of 90 projections (number 7)" in ctfix("inspect", tmp_path)


def test_the_axis_sheet_is_sharpest_in_its_middle_and_overwrites_nothing(tmp_path):
    line = ("inspect", saved(tmp_path / "a.h5", BEADS), "--axis-sheet", tmp_path / "s.png")
    ctfix(*line)
    tiles = np.asarray(Image.open(tmp_path / "s.png"), float).reshape(3, 480, 3, 480)[:, 40:]
    assert np.square(np.diff(tiles, axis=3)).sum(axis=(1, 3)).argmax() == 4
    with pytest.raises(InputError, match="new name"):
        ctfix(*line)


def test_a_profile_is_created_listed_shown_and_checked(tmp_path):
    line = ("profiles", "create", "Lab", dumps.nikon(tmp_path), "--set", "flip_rows=true")
    ctfix(*line)
    values = load_profile("lab").values
    assert (values["source_to_axis_mm"], values["columns"], values["flip_rows"]) == (100, 48, True)
    assert "white_level" not in values
    assert "lab           yours" in ctfix("profiles")
    assert "beam: cone\n" in ctfix("profiles", "show", "lab")
    assert "valid and complete" in ctfix("profiles", "check", "lab")
    with pytest.raises(InputError, match="--overwrite"):
        ctfix(*line)


def test_checking_names_an_impossible_key(tmp_path):
    (path := tmp_path / "p.yaml").write_text("source_to_axis_mm: 9\nsource_to_detector_mm: 5")
    with pytest.raises(InputError, match="source_to_axis_mm is 9"):
        ctfix("profiles", "check", path)


def test_water_is_measured_inside_its_tube(tmp_path):
    filled = [*tube(9, 1, 1.5, 0.035), (1.5, 0, None, 8, 0.0213), (0, 1, None, 0.5, -0.0213)]
    ctfix("profiles", "create", "lab", saved(tmp_path / "w.h5", filled), "--water")
    assert load_profile("lab").values["water_per_mm"] == pytest.approx(0.0213, rel=0.005)
    with pytest.raises(InputError, match="not plain water"):
        ctfix("profiles", "create", "x", saved(tmp_path / "e.h5", filled[:2]), "--water")
