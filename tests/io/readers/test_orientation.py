"""Directions and flips: the maker's, the file's and the user's."""

from itertools import product

import h5py
import numpy as np
import pytest

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from tests.io.readers import dumps
from tests.io.readers.compound import write_txrm
from tests.io.readers.opening import loaded, opened, resolved
from tests.io.readers.test_hdf5 import nxtomo, write

COUNTERCLOCKWISE, FLIPPED = "rotation=counterclockwise", "flip_columns=true"


def zeiss(folder):
    white = {"ReferenceData/Image": np.full((24, 48), dumps.WHITE, np.float32)}
    images = np.ascontiguousarray(dumps.counts(False)[:, ::-1])
    return write_txrm(folder / "a.txrm", images, dumps.RIG.angles_deg, **white)


def ball_in(result):
    """Its x, y and z, and its attenuation."""
    volume = reconstruct(result.subject, Backend())
    data = volume.data[:]
    middle = (np.array(data.shape) - 1) / 2
    z, y, x = (middle - np.argwhere(data > 0.05).mean(axis=0)) * volume.spacing_mm[1]
    return np.array([-x, y, z]), np.median(data[data > 0.08])


@pytest.mark.parametrize("vendor", [dumps.nikon, dumps.tescan, dumps.diondo, dumps.yxlon, zeiss])
@pytest.mark.parametrize("key", [COUNTERCLOCKWISE, FLIPPED])
def test_one_key_in_a_profile_never_blurs_nor_mirrors_in_silence(tmp_path, vendor, key):
    """Either key alone made these scans sharp when all were taken to be clockwise."""
    vendor(tmp_path)
    (profile := tmp_path / "lab.yaml").write_text(key.replace("=", ": "))
    result = loaded(tmp_path, profile=profile)
    place, attenuation = ball_in(result)
    assert np.abs(place) == pytest.approx(dumps.BALL[:3], abs=0.08)
    assert attenuation == pytest.approx(0.1, rel=0.02)
    said = " ".join(finding.text for finding in result.findings)
    assert ("is mirrored" in said) == (np.prod(place) < 0)
    assert ("upside down" in said) == (np.prod(place) > 0 > place[2])


@pytest.mark.parametrize(
    "stated", list(product(["clockwise", "counterclockwise"], *[[False, True]] * 2))
)
def test_all_three_keys_are_taken_without_a_word(tmp_path, stated):
    names = ("rotation", "flip_columns", "flip_rows")
    _, settings, findings = resolved(zeiss(tmp_path), *map("{}={}".format, names, stated))
    assert tuple(getattr(settings.keys, name) for name in names) == stated
    assert findings == []


@pytest.mark.parametrize("key", ["rotation=clockwise", FLIPPED, "flip_rows=false"])
def test_a_key_that_agrees_with_the_maker_changes_nothing(tmp_path, key):
    _, settings, findings = resolved(dumps.nikon(tmp_path), key)
    assert (settings.keys, findings) == (opened(tmp_path)[1].keys, [])


def test_flipping_the_rows_keeps_the_makers_direction(tmp_path):
    _, settings, findings = resolved(dumps.nikon(tmp_path), "flip_rows=true")
    assert settings.keys.flip_columns
    assert [finding.level for finding in findings] == ["warn"]


def test_a_stated_direction_that_the_data_contradict_is_refused(tmp_path):
    with pytest.raises(InputError, match="flip_columns"):
        loaded(dumps.tescan(tmp_path), "rotation=clockwise")


def test_skyscans_logged_direction_goes_with_a_users_flip(tmp_path):
    log = dumps.bruker(tmp_path)
    log.write_text(log.read_text().replace("=CW", "=CC"))
    keys = opened(log, FLIPPED)[1].keys
    assert (keys.rotation, keys.flip_columns) == ("counterclockwise", True)


def test_the_data_overrule_skyscans_log(tmp_path):
    log = dumps.bruker(tmp_path)
    log.write_text(log.read_text().replace("=CW", "=CC"))
    result = loaded(log)
    assert ball_in(result)[0] == pytest.approx(dumps.BALL[:3], abs=0.08)
    assert "hand is unconfirmed" in result.findings[0].text


@pytest.mark.parametrize(
    ("attributes", "fields", "rotation", "axis"),
    [
        ({"NeXus_Coordinate_System": "McStas"}, {}, "counterclockwise", 5.5),
        ({"definition": "NXtomo", "version": 1.4}, {}, "counterclockwise", 5.5),
        ({}, {"field_of_view": "Full"}, "counterclockwise", 5.5),
        ({}, {}, "clockwise", 2),
    ],
)
def test_esrfs_files_turn_alike_and_store_the_axis_as_an_offset(
    tmp_path, attributes, fields, rotation, axis
):
    fields = {"x_rotation_axis_pixel_position": 2.0, **fields}
    arrays = {f"entry/instrument/detector/{name}": value for name, value in fields.items()}
    with h5py.File(path := write(nxtomo(tmp_path / "a.nx"), arrays), "a") as file:
        file["entry"].attrs.update(attributes)
    scan, settings = opened(path)
    assert (settings.keys.rotation, scan.stored_axis_column) == (rotation, axis)
