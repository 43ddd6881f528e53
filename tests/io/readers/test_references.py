"""Flats and darks are found wherever labs keep them, or else named in a warning."""

import h5py
import numpy as np
import pytest
import tifffile

from ctfix.errors import InputError
from ctfix.io.readers import is_flat_dark_file
from tests.io.readers.opening import PARALLEL, opened
from tests.io.readers.test_hdf5 import write

ANGLES = np.arange(24) * 7.5
FLAT, DARK = np.full((3, 4, 20), 900, np.uint16), np.full((2, 4, 20), 70, np.uint16)
VIEWS = np.tile(np.repeat(np.uint16([900, 400, 400, 900]), 5), (24, 4, 1))
BARE = {"data": VIEWS, "angles": ANGLES}
EXCHANGE = {"exchange/data": VIEWS, "exchange/theta": ANGLES}


def levels(scan):
    """The mean of the flats and of the darks."""
    flats = [frames[:].mean() for frames in scan.flats.values()]
    return np.mean(flats) if flats else None, scan.darks[:].mean() if scan.darks else None


def warnings(scan):
    return " ".join(finding.text for finding in scan.findings if finding.level == "warn")


def nexus(path, views=VIEWS, flats=FLAT[:0], darks=DARK[:0], times=None):
    counts = [len(darks), len(flats), len(views)]
    arrays = {
        "entry/detector/data": np.concatenate([darks, flats, views]),
        "entry/detector/image_key": np.repeat([2, 1, 0], counts),
        "entry/rotation_angle": np.r_[np.zeros(sum(counts[:2])), ANGLES[: len(views)]],
    }
    if times:
        arrays["entry/detector/count_time"] = np.repeat(times, counts)
    return write(path, arrays)


def images(folder, name, frames):
    folder.mkdir(exist_ok=True, parents=True)
    for number, frame in enumerate(frames):
        tifffile.imwrite(folder / name.format(number), frame, photometric="minisblack")
    return folder


@pytest.mark.parametrize(
    "arrays",
    [
        {**BARE, "flat": FLAT, "dark": DARK},
        {**BARE, "FlatField/data": FLAT, "darkImages": DARK[0]},
        {**BARE, "ob_before": FLAT, "ob_after": FLAT, "dc": DARK, "flat_corrected": VIEWS / 900},
        {**EXCHANGE, "exchange/data_flat": FLAT, "calibration/darks": DARK},
        {"sino": VIEWS[:, 0], "theta": ANGLES, "white": FLAT[:, 0], "dark": DARK[0, 0]},
    ],
)
def test_under_other_names_in_the_file(tmp_path, arrays):
    scan, _ = opened(write(tmp_path / "a.h5", arrays))
    assert (levels(scan), len(scan.frames), warnings(scan)) == ((900, 70), 24, "")


@pytest.mark.parametrize("other", [{"reference": np.ones((20, 20))}, {"gain": np.ones((1, 20))}])
def test_a_reference_slice_or_a_gain_map_is_no_flat(tmp_path, other):
    scan, _ = opened(write(tmp_path / "a.h5", {"sino": VIEWS[:, 0], "theta": ANGLES, **other}))
    assert (levels(scan), warnings(scan)) == ((None, None), "")


@pytest.mark.parametrize(
    ("flats", "darks"),
    [
        ("/Cal/A", "/Cal/B"),
        ("Rod.h5:/Cal/A", "Rod.h5:Cal/B"),
        ("Other.nxs", "Other.nxs"),
        ("Mixed", "Mixed"),
        ("Open", "Mixed/dark_0.tif"),
    ],
)
def test_where_a_profile_says(tmp_path, flats, darks):
    path = write(tmp_path / "Rod.h5", {**BARE, "Cal/A": FLAT, "Cal/B": DARK, "white": FLAT * 2})
    nexus(tmp_path / "Other.nxs", flats=FLAT, darks=DARK)
    images(images(tmp_path / "Mixed", "flat_{}.tif", FLAT), "dark_{}.tif", DARK)
    images(tmp_path / "Open", "img{}.tif", FLAT)
    (tmp_path / "lab.yaml").write_text(f"beam: parallel\nflats: {flats}\ndarks: {darks}\n")
    assert levels(opened(path, profile=tmp_path / "lab.yaml")[0]) == (900, 70)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("none.tif", "no such file"),
        ("a.h5:/none", "has no array /none"),
        ("a.h5", "holds no flats"),
        ("small.h5", "are 10 x 4 pixels"),
    ],
)
def test_flats_that_cannot_be_the_scans_are_refused(tmp_path, name, message):
    write(tmp_path / "small.h5", {"x": FLAT[..., :10]})
    with pytest.raises(InputError, match=message):
        opened(write(tmp_path / "a.h5", BARE), f"flats={tmp_path}/{name}")


@pytest.mark.parametrize(
    ("scan", "beside", "level"),
    [
        ("rod", {"flat_field": 1}, 900),
        ("rod", {"flat": 2, "rod_flat": 1, "bar_flat": 3, "bar": None}, 900),
        ("rod_proj", {"rod_white": 1}, 900),
        ("scan_002", {"flat_1": 2, "flat_2": 1, "scan_001": None}, 900),
        ("scan_1", {"flat_0": 1, "flat_1": 2, "flat_2": 6}, 2700),
        ("rod", {"bar_flat": 1, "bar": None}, None),
        ("rod", {"flat_bar": None, "white": None}, None),
    ],
)
def test_in_files_beside_the_scan(tmp_path, scan, beside, level):
    for name, factor in beside.items():
        write(tmp_path / f"{name}.h5", {"entry/data": FLAT * factor} if factor else BARE)
    found, _ = opened(nexus(tmp_path / f"{scan}.nxs"))
    assert (levels(found)[0], warnings(found)) == (level, "")


@pytest.mark.parametrize(
    ("own", "name", "flats"),
    [
        ({}, "monday_flat", FLAT),
        ({}, "flat", FLAT[..., :10]),
        ({"flat": FLAT[..., :10]}, "x", FLAT),
    ],
)
def test_flats_that_go_unused_are_named(tmp_path, own, name, flats):
    write(tmp_path / f"{name}.h5", {"data": flats})
    scan, _ = opened(write(tmp_path / "rod.h5", BARE | own))
    assert not scan.flats
    assert "may hold flats" in warnings(scan)


@pytest.mark.parametrize("given", ["", "tiffs"])
def test_views_in_a_subfolder(tmp_path, given):
    images(images(tmp_path, "flat_{}.tif", FLAT), "dark_{}.tif", DARK)
    images(tmp_path / "tiffs", "raw_{}.tif", VIEWS)
    scan, _ = opened(tmp_path / given, *PARALLEL)
    assert (len(scan.frames), levels(scan)) == (24, (900, 70))


@pytest.mark.parametrize("given", ["", "proj0.tif"])
def test_views_in_one_tiff_among_flats(tmp_path, given):
    images(images(tmp_path, "flat_{}.tif", FLAT), "proj{}.tif", [VIEWS])
    scan, _ = opened(tmp_path / given, *PARALLEL)
    assert (len(scan.frames), levels(scan)) == (24, (900, None))


@pytest.mark.parametrize(
    ("darks", "expected"),
    [(DARK[:1] * 0, (None, 100)), (DARK * 0, (None, 100)), (DARK, (70, None))],
)
def test_a_stated_dark_level_stands_in_for_a_placeholder(tmp_path, darks, expected):
    stated = {
        "exchange/data_dark": darks,
        "process/acquisition/dark_fields/dark_field_value": [100],
    }
    scan, settings = opened(write(tmp_path / "a.h5", EXCHANGE | stated))
    assert (levels(scan)[1], settings.keys.dark_level) == expected


@pytest.mark.parametrize(("switch", "ratio"), [(b"Different", 0.25), (b"Same", 1)])
def test_tomoscans_exposure_times(tmp_path, switch, ratio):
    stated = {
        "exchange/data_white": FLAT,
        "measurement/instrument/detector/exposure_time": [0.2],
        "process/acquisition/flat_fields/flat_exposure_time": [0.05],
        "process/acquisition/flat_fields/different_flat_exposure": [switch],
    }
    assert opened(write(tmp_path / "a.h5", EXCHANGE | stated))[0].flat_exposure == ratio


def test_nexus_count_times_in_one_file_or_two(tmp_path):
    first = nexus(tmp_path / "a.nxs", flats=FLAT, times=[1, 0.5, 2])
    assert opened(first)[0].flat_exposure == 0.25
    second = nexus(tmp_path / "b.nxs", times=[1, 1, 4])
    assert opened(second, f"flats={first}")[0].flat_exposure == 0.125


@pytest.mark.parametrize(
    ("name", "arrays", "expected"),
    [
        ("flat_field", {"x": FLAT}, True),
        ("rod_dark", {"x": DARK[0]}, True),
        ("rod", {"x": FLAT}, False),
        ("white_oak", BARE, False),
        ("white_oak", {"x": VIEWS}, False),
        ("dark_rock", {"x": -np.log(VIEWS[:, 0] / 1000)}, False),
    ],
)
def test_a_scan_of_something_flat_or_dark_is_still_a_scan(tmp_path, name, arrays, expected):
    assert is_flat_dark_file(write(tmp_path / f"{name}.h5", arrays)) is expected


@pytest.mark.parametrize(
    ("scan", "beside", "level"),
    [
        ("rod_80kV", {"flat_80kV": 1, "flat_120kV": 2}, 900),
        ("rod_80kV", {"flat_80kV_1": 1, "flat_80kV_2": 3, "flat_120kV_1": 9}, 1800),
        ("rod_20240105", {"flat_20240105": 1, "flat_20240104": 2}, 900),
        ("run_88001", {"flat_88000": 1}, 900),
        ("rod", {"rodFlat": 1}, 900),
        ("rod_80kV", {"flat_120kV": 1}, None),
        ("rod_1", {"rod_2_flat": 1}, None),
    ],
)
def test_numbers_in_names_tell_whose_flats_they_are(tmp_path, scan, beside, level):
    for name, factor in beside.items():
        write(tmp_path / f"{name}.h5", {"x": FLAT * factor})
    found, _ = opened(write(tmp_path / f"{scan}.h5", BARE))
    assert (levels(found)[0], bool(warnings(found))) == (level, level is None)


@pytest.mark.parametrize(
    ("name", "frames", "views"),
    [
        ("reference", VIEWS[:12], VIEWS),
        ("rod_offset", VIEWS[:12], VIEWS),
        ("gain", FLAT / np.float32(900), VIEWS),
        ("monday_flats", FLAT, -np.log(VIEWS / 900)),
    ],
)
def test_what_is_only_named_like_flats_or_darks_is_passed_over(tmp_path, name, frames, views):
    images(tmp_path / name, "{}.tif", frames)
    scan, _ = opened(write(tmp_path / "rod.h5", BARE | {"data": views}))
    assert (levels(scan), warnings(scan)) == ((None, None), "")


@pytest.mark.parametrize("pattern", [0, 0.002, 0.03])
@pytest.mark.parametrize("is_corrected", [False, True])
def test_views_are_not_divided_by_flats_a_second_time(tmp_path, pattern, is_corrected):
    rng = np.random.default_rng(0)
    gain = 1 + pattern * rng.normal(size=(16, 100))
    beam = np.tile(np.repeat([9000, 4000, 4000, 9000], 25), (24, 16, 1))
    write(tmp_path / "flat.h5", {"x": rng.poisson(9000 * gain, (3, 16, 100))})
    views = rng.poisson(beam if is_corrected else beam * gain)
    scan, _ = opened(write(tmp_path / "rod.h5", BARE | {"data": views}))
    assert bool(scan.flats) == (not is_corrected or pattern < 0.01)


def test_darks_that_are_stored_with_the_flats(tmp_path):
    both = write(tmp_path / "monday.h5", {"exchange/data_white": FLAT, "exchange/data_dark": DARK})
    mixed = images(images(tmp_path / "Mixed", "flat_{}.tif", FLAT), "dark_{}.tif", DARK)
    path = write(tmp_path / "rod.h5", BARE)
    for place in (both, mixed, nexus(tmp_path / "other.nxs", flats=FLAT, darks=DARK)):
        assert levels(opened(path, f"flats={place}")[0]) == (900, 70)
    assert levels(opened(path, f"flats={both}", "dark_level=5")[0]) == (900, None)
    both.rename(tmp_path / "rod_flats.h5")
    assert levels(opened(path)[0]) == (900, 70)


@pytest.mark.parametrize(
    "arrays",
    [
        {**EXCHANGE, "exchange/data_dark": 70},
        {**EXCHANGE, "exchange/data_dark": [[[70]]]},
        {**BARE, "dark": 70},
        {**BARE, "darkCurrent": [70.0]},
    ],
)
def test_a_dark_that_is_one_number(tmp_path, arrays):
    scan, settings = opened(write(tmp_path / "a.h5", arrays))
    assert (settings.keys.dark_level, warnings(scan)) == (70, "")
    with pytest.raises(InputError, match="--set dark_level=70"):
        opened(scan.path, "darks=70")


@pytest.mark.parametrize(("unit", "ratio"), [(None, 2), ("ms", 2), ("s", 0.002)])
def test_an_exposure_time_without_a_unit_is_in_the_others(tmp_path, unit, ratio):
    flats = nexus(tmp_path / "a.nxs", flats=FLAT, times=[1, 100, 1])
    views = nexus(tmp_path / "b.nxs", times=[1, 1, 50])
    for path, stated in (flats, "ms"), (views, unit):
        with h5py.File(path, "a") as file:
            file["entry/detector/count_time"].attrs.update({"units": stated} if stated else {})
    assert opened(views, f"flats={flats}")[0].flat_exposure == pytest.approx(ratio)


def test_flats_are_judged_by_the_views_that_are_there(tmp_path):
    folder = images(tmp_path / "rod", "p{}.tif", VIEWS)
    (folder / f"p{len(VIEWS) // 2}.tif").unlink()
    write(tmp_path / "flat.h5", {"x": FLAT})
    scan, _ = opened(folder, "beam=parallel", "arc_deg=180", f"views={2 * len(VIEWS)}")
    assert (levels(scan)[0], len(scan.absent_views)) == (900, len(VIEWS) + 1)
