"""Angles in any order, and the text files that list them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

from ctfix.errors import InputError
from ctfix.io.readers.angle_lists import read_angles
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import UserSettings
from ctfix.settings.resolve import angles_rad, resolve
from tests.io.readers.opening import opened, ramp
from tests.io.readers.test_hdf5 import ANGLES, DATA, write

GOLDEN = (5**0.5 - 1) / 2
STEPS = np.arange(240)
LISTED = [0, 111.25, 42.5, -153.75]


def interlaced(arc):
    return (STEPS * arc / 240).reshape(-1, 4).T.ravel()


def scan_at(angles):
    frames = Frames((len(angles), 1, 50), read=None)
    return Scan(path=Path("s.h5"), format="HDF5", frames=frames, angles_deg=np.asarray(angles))


@pytest.mark.parametrize(
    ("angles", "arc"),
    [
        (STEPS * 180 * GOLDEN % 180, 180),
        (STEPS * 360 * GOLDEN % 360, 360),
        (STEPS * 360 * GOLDEN, 360),
        (STEPS * 180 * GOLDEN % 180 - 90, 180),
        ((STEPS * 180 * GOLDEN % 180 + 270) % 360, 180),
        (interlaced(180), 180),
        (interlaced(200), 200),
        ((STEPS * 0.75 + 300) % 360, 180),
        ((STEPS * 1.5 + 180) % 360 - 180, 360),
        ((30 - STEPS * 0.75) % 360, -180),
        (STEPS * 4.5 % 360, 1080),
        (STEPS * 15.0, 3600),
        (STEPS * 19.5, 360),
        (np.repeat(np.arange(181.0), 3), 181),
        (np.r_[np.arange(181.0), 90, 0], 181),
        (np.random.default_rng(0).permutation(STEPS * 0.75), 180),
    ],
)
def test_the_arc_is_what_the_views_cover_and_each_keeps_its_direction(angles, arc):
    scan = scan_at(angles)
    settings, _ = resolve(scan, UserSettings(None, {"beam": "parallel"}))
    assert settings.keys.arc_deg == pytest.approx(arc, abs=1)
    used = angles_rad(scan, settings)
    np.testing.assert_allclose(np.exp(1j * used), np.exp(1j * np.radians(angles)), atol=1e-9)
    assert np.ptp(np.degrees(used)) <= abs(arc)
    if abs(arc) < 182:
        assert resolve(scan, UserSettings())[0].keys.beam == "parallel"
    else:
        with pytest.raises(InputError, match="lacks beam"):
            resolve(scan, UserSettings())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "0\n111.25\n42.5\n-153.75",
        "\r\n0\r\n\r\n111.25 \r\n4.25e1\r\n-153.75\r\n\r\n",
        "Scan 12, 4 views\nAngle (deg)\n0\n111.25\n42.5\n-153.75\n",
        "# theta\n0°\n111.25 deg\n42.5 # again\n\N{MINUS SIGN}153.75\n",
        "Winkel\n0,00\n111,25\n42,5\n-153,75\n",
        "0\n111,25\n42,5\n-153,75\n",
        "0.0,111.25,42.5,-153.75",
        "[  0.   111.25  42.5\n -153.75]",
        "1;0\n2;111,25\n3;42,5\n4;-153,75\n",
        "Proj\tAngle(deg)\n1: 0\n2: 111.25\n3: 42.5\n4: -153.75\n",
        'time,"angle",note\n3,0,ok\n8,111.25,look again\n9,42.5,\n20,-153.75,ok\n',
        "a_1.tif 0\na_2.tif 111.25\na_3.tif 42.5\na_4.tif -153.75\n",
    ],
)
def test_a_list_as_users_save_it(tmp_path, text, encoding):
    (path := tmp_path / "angles.txt").write_bytes(text.encode(encoding))
    assert read_angles(path, 4).tolist() == LISTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n10\n20\n", "has 3 angles, but the scan has 4"),
        ("0\n10\n20\n30\n40\n", "has 5 angles"),
        ("1 0.5\n2 90.5\n", "has 2 angles"),
        ("", "has 0 angles"),
        ("frame,angle\n1,\n2,\n3,\n4,\n", "but no angles"),
        ("0\n10\nnan\n30\n", "line 3: 'nan'"),
        ("frame,angle\n1,0.5\n2,\n3,20.5\n4,30.5\n", "line 3"),
        ("0,0\n1,2\n2,4\n3,6\n", "two columns or mark decimals"),
        ("3 0.5\n8 10\n9 20\n20 30\n", "which of its columns"),
    ],
)
def test_a_list_that_is_wrong_or_ambiguous_is_refused_by_name(tmp_path, text, message):
    (path := tmp_path / "angles.txt").write_text(text)
    with pytest.raises(InputError, match=f"angles.txt.*{message}"):
        read_angles(path, 4)


def test_whose_angles_win(tmp_path):
    path = write(tmp_path / "a.h5", {"data": DATA, "angles": ANGLES})
    np.savetxt(tmp_path / "Other.txt", ANGLES[::-1])
    (tmp_path / "lab.yaml").write_text("beam: parallel\nangles_file: Other.txt")
    scan, _ = opened(path, profile=tmp_path / "lab.yaml")
    assert (scan.angles_deg[0], scan.findings[0].level) == (0, "warn")
    scan, settings = opened(path, f"angles_file={tmp_path}/Other.txt", "arc_deg=90")
    np.testing.assert_allclose(np.degrees(angles_rad(scan, settings)), ANGLES[::-1])
    (tmp_path / "lab.yaml").rename(tmp_path / "a.yaml")
    assert opened(path)[0].angles_deg[0] == 165


@pytest.mark.parametrize(
    "name", ["rod_{a}_{n:03}", "rod_{n}_{a}deg", "rod2_{n:04}_{a:+08.3f}", "r_{w}_{n}", "r_{p}-{n}"]
)
def test_files_that_carry_their_angle_are_in_the_order_of_their_number(tmp_path, name):
    data, angles = ramp((24, 5, 8)), np.round(np.arange(24) * 111.25 % 180 - 90, 2)
    for n, (frame, a) in enumerate(zip(data, angles, strict=True)):
        stem = name.format(a=a, n=n, w=int(a + 90), p=f"{a + 90:.2f}".replace(".", "p"))
        tifffile.imwrite(tmp_path / f"{stem}.tif", frame)
    np.savetxt(tmp_path / "angles.txt", angles)
    scan, _ = opened(tmp_path, "beam=parallel", f"angles_file={tmp_path}/angles.txt")
    np.testing.assert_array_equal(scan.frames[:], data)


@pytest.mark.parametrize(("unit", "per_degree"), [("deg", 1), ("rad", np.pi / 180), ("°", 1)])
def test_a_row_of_units_belongs_to_the_headings(unit, per_degree, tmp_path):
    angles = np.arange(12) * 14.5
    rows = [f"{0.3 * view:.1f},{one * per_degree:.9f},{view**2}" for view, one in enumerate(angles)]
    (tmp_path / "angles.csv").write_text("\n".join(["time,angle,z", f"s,[{unit}],mm", *rows]))
    assert read_angles(tmp_path / "angles.csv", 12) == pytest.approx(angles)
