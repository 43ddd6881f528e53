import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.io.readers import open_input
from ctfix.settings.profile import UserSettings
from tests.io.readers import dumps
from tests.io.readers.compound import write_txrm
from tests.io.readers.opening import assert_reads_as, loaded, opened, ramp
from tests.prepare.scenes import chord


def assert_holds_the_ball(path):
    """In the right place, of the right size and density, with nothing typed."""
    result = loaded(path)
    assert [finding.text for finding in result.findings if finding.level != "info"] == []
    volume = reconstruct(result.subject, Backend())
    data, voxel = volume.data[:], volume.spacing_mm[1]
    solid = np.argwhere(data > 0.05)
    z, y, x = ((np.array(data.shape) - 1) / 2 - solid.mean(axis=0)) * voxel
    assert (-x, y, z) == pytest.approx(dumps.BALL[:3], abs=0.08)
    assert (len(solid) * 3 / 4 / np.pi) ** (1 / 3) * voxel == pytest.approx(3, rel=0.02)
    assert np.median(data[data > 0.08]) == pytest.approx(0.1, rel=0.02)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("vendor", dumps.VENDORS)
def test_a_vendors_folder_reconstructs_as_it_is(tmp_path, vendor):
    vendor(tmp_path)
    assert_holds_the_ball(tmp_path)


@pytest.mark.parametrize("vendor", dumps.VENDORS)
def test_metadata_reads_the_same_however_it_was_saved(tmp_path, vendor):
    path = vendor(tmp_path)
    text, expected = path.read_text(), opened(path)[1].as_json()
    note = "<!-- µ ú -->" if path.suffix == ".xml" else "[Notes]\nPath=D:\\µ ú"
    for variant in [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        (text + note).encode("cp1252"),
        ("\n" + text.replace("\n", " \n\n  ")).encode(),
        re.sub(r"(?<!version=\"1)(?<=\d)\.(?=\d)", ",", text).encode(),
        re.sub(r"(?m)^[^<=\n]+(?==)", lambda key: key[0].upper(), text).encode(),
    ]:
        path.write_bytes(variant)
        assert opened(path)[1].as_json() == expected


@pytest.mark.parametrize("vendor", dumps.VENDORS)
def test_without_frames_the_geometry_is_known_and_they_are_listed_as_missing(tmp_path, vendor):
    vendor(tmp_path)
    for frame in [*tmp_path.rglob("*.tif"), *tmp_path.rglob("*.raw")]:
        frame.unlink()
    scan, settings = opened(tmp_path)
    assert (scan.frames.shape, settings.keys.pixel_mm) == ((90, 24, 48), 1)
    with pytest.raises(InputError, match="90 of 90 projections"):
        loaded(tmp_path)


@pytest.mark.parametrize("vendor", [dumps.nikon, dumps.waygate, dumps.tescan])
def test_the_stored_axis_is_where_the_frames_show_it(tmp_path, vendor):
    stored = opened(vendor(tmp_path))[0].stored_axis_column
    assert abs(stored - 23.5) == dumps.RIG.shift
    assert loaded(tmp_path).settings.keys.axis_column == pytest.approx(stored, abs=0.1)


@pytest.mark.parametrize(
    "keys",
    [
        "CentreOfRotationTop=-1\nCentreOfRotationBottom=-2",
        "CentreOfRotationTop=-1\nCentreOfRotationBottom=-2\nObjectOffsetX=-0.75",
        "ObjectOffsetX=0.25\nDetectorOffsetX=2",
    ],
)
def test_other_nikon_keys_give_the_same_stored_axis(tmp_path, keys):
    edit(path := dumps.nikon(tmp_path), "ObjectOffsetX=-0.75", keys)
    assert opened(path)[0].stored_axis_column == 23.5 - dumps.RIG.shift


@pytest.mark.parametrize(
    ("shift", "line", "level", "words"),
    [
        (2.4, "", "info", "0.8 pixels"),
        (-7.5, "", "warn", "2.5 pixels"),
        (-7.5, "TS modified at=July20,12:15:07", "info", "has corrected"),
    ],
)
def test_skyscans_drift_table_is_sized_in_stored_pixels(tmp_path, shift, line, level, words):
    edit(
        dumps.bruker(tmp_path), "[Reconstruction]", f"Camera binning=3x3\n{line}\n[Reconstruction]"
    )
    rows = "".join(f"{view:05}, 0.10, {shift * view / 89:.3f}\r\n" for view in range(90))
    (tmp_path / "Control01_TS.csv").write_text(f"Shifts\r\n90\r\nline, dX, dY\r\n{rows}")
    (finding,) = opened(tmp_path)[0].findings
    assert finding.level == level and words in finding.text


def test_nikons_measured_angles_are_used_when_its_own_program_would(tmp_path):
    path = dumps.nikon(tmp_path)
    rows = "".join(f"{view + 1}\t{3.9 * view:08.4f}\t0.5\n" for view in range(91))
    (tmp_path / "_ctdata.txt").write_text(
        f"Projections\tFrames\n90\t1\t708\nProjection\tAngle\n{rows}"
    )
    assert opened(path)[0].angles_deg[-1] == 356
    edit(path, "[Xrays]", "[CTPro]\nAngleFile_Use=True\n[Xrays]")
    assert opened(path)[0].angles_deg[-1] == pytest.approx(3.9 * 89)


@pytest.mark.parametrize(
    ("vendor", "old", "new", "message"),
    [
        (dumps.nikon, "ObjectTilt=0", "ObjectTilt=30", "laminography"),
        (dumps.nikon, "Projections=90", "Projections=9e12", "limits"),
        (dumps.nikon, "PixelsX=48", "PixelsX=96", "48 x 24 pixels.*says 96 x 24"),
        (dumps.nikon, "SrcToObject=100", "SrcToObject=0", "SrcToObject is 0"),
        (dumps.nikon, "SrcToObject=100", "SrcToObject=far", "SrcToObject is 'far'"),
        (dumps.nikon, "SrcToObject=100", "", "no value for XTekCT/SrcToObject"),
        (dumps.bruker, "ROUND", "SPIRAL", "helical"),
        (dumps.bruker, "Positions=1", "Positions=2", "tiled"),
        (dumps.waygate, "Active=0", "Active=1", "helical"),
        (dumps.waygate, "NumTiles=1", "NumTiles=2", "tiled"),
        (dumps.yxlon, "CircleTrajectory", "HelixTrajectory", "Helix"),
        (dumps.diondo, "False", "TRUE", "helical"),
    ],
)
def test_what_cannot_be_reconstructed_is_refused_by_name(tmp_path, vendor, old, new, message):
    edit(path := vendor(tmp_path), old, new)
    with pytest.raises(InputError, match=message):
        opened(path)


def test_a_helical_nikon_scan_is_refused(tmp_path):
    dumps.nikon(tmp_path).rename(tmp_path / "a.xtekhelixct")
    with pytest.raises(InputError, match="helical"):
        opened(tmp_path)


def test_a_stacked_scan_has_parts_and_unrelated_scans_need_a_choice(tmp_path):
    logs = [dumps.bruker(tmp_path, f"bone~0{part}", parts=2) for part in (0, 1)]
    (tmp_path / "bone.log").write_bytes(logs[1].read_bytes())
    assert [part.path for part in open_input(tmp_path, UserSettings())] == logs
    assert [part.path for part in open_input(logs[1], UserSettings())] == logs[1:]
    dumps.bruker(tmp_path, "tooth")
    with pytest.raises(InputError, match="several scans"):
        opened(tmp_path)


def test_skyscan_slices(tmp_path):
    log = dumps.bruker(tmp_path).read_text() + "[File name convention]\nFilename Prefix=C_rec"
    (folder := tmp_path / "Rec").mkdir()
    (folder / "C_rec.log").write_text(log)
    for name, level in {"00000027": 1, "00000028": 2, "_spr": 9}.items():
        Image.new("L", (6, 5), level).save(folder / f"C_rec{name}.bmp")
    volume = loaded(folder).subject
    assert (volume.data[:].mean(axis=(1, 2)).tolist(), volume.spacing_mm) == ([1, 2], (0.5,) * 3)


def test_zeiss_with_a_reference_and_shifts(tmp_path):
    moves = np.random.default_rng(0).uniform(-2, 2, (90, 2))
    rig = replace(dumps.RIG, angles_deg=-dumps.RIG.angles_deg)
    images = np.float32(1e4 * np.exp(-rig.project([dumps.BALL], moves * [1, -1])))[:, ::-1]
    more = {f"alignment/{axis}-Shifts": np.float32(-moves[:, i]) for i, axis in enumerate("XY")}
    more["ReferenceData/Image"] = np.full((24, 48), 1e4, np.float32)
    write_txrm(tmp_path / "a.txrm", images, dumps.RIG.angles_deg, **more)
    assert_holds_the_ball(tmp_path)


@pytest.mark.parametrize("name", ["ReferenceData/Image", "MultiReferenceData/Image1"])
@pytest.mark.parametrize(("own", "other"), [(np.float32, np.uint16), (np.uint16, np.float32)])
def test_a_zeiss_reference_need_not_have_the_frames_type(tmp_path, name, own, other):
    images, flat = ramp((5, 6, 8), other), ramp((6, 8), own)
    path = write_txrm(tmp_path / "a.txrm", images, np.arange(5) * 72, **{name: flat})
    np.testing.assert_array_equal(opened(path)[0].flats[0][:], [flat])


@pytest.mark.parametrize("shape", [(120, 6, 8), (5, 100, 90)])
def test_zeiss_frames_are_read_in_part(tmp_path, shape):
    flats = {f"MultiReferenceData/Image{n}": ramp(shape[1:]) for n in (1, 2)}
    path = write_txrm(tmp_path / "a.txrm", ramp(shape), np.linspace(0, 360, shape[0]), **flats)
    scan, _ = opened(path)
    assert_reads_as(scan.frames, ramp(shape))
    assert list(scan.flats) == [0, shape[0] - 1]
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(InputError, match="cannot be read"):
        opened(path)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_rx_poses_saved_again_by_a_spreadsheet(tmp_path, separator):
    expected = opened(dumps.rx(tmp_path))[0].warps
    edit(tmp_path / "geom.csv", ";", separator)
    edit(tmp_path / "geom.csv", "Tomo", "Smith, J")
    np.testing.assert_array_equal(opened(tmp_path)[0].warps, expected)


def test_a_nikon_axis_that_leans_away_from_the_source(tmp_path):
    """Traced in the scanner's frame, in which the detector is upright and the sample moves."""
    lean, (x, y, z, *matter) = np.radians(4), dumps.BALL
    up, across = np.mgrid[11.5:-12:-1, -23.5:24]
    images = []
    for angle in np.radians(dumps.RIG.angles_deg):
        right, back = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        leaned = back * np.cos(lean) + z * np.sin(lean), z * np.cos(lean) - back * np.sin(lean)
        path = chord((0, -100, 0), (across, 200 + 0 * up, up), (right, *leaned, *matter))
        images.append(np.rint(dumps.WHITE * np.exp(-path)).astype(np.uint16))
    edit(dumps.nikon(tmp_path, images), "ObjectTilt=0", "ObjectTilt=4")
    assert_holds_the_ball(tmp_path)
    scan, settings = opened(tmp_path)
    # The ray square to the axis is level with the source, and falls by the lean.
    _, row, weight = scan.warps[0] @ [23.5, settings.keys.centre_row, 1]
    assert row / weight == pytest.approx(11.5 + 200 * np.tan(lean))
