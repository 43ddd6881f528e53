"""The angles are those of the frames, however a file or a table offers them."""

import numpy as np
import pytest

from ctfix.io.readers.angle_lists import read_angles
from tests.io.readers.opening import opened
from tests.io.readers.test_hdf5 import write

ANGLES = np.arange(24) * 111.25
VIEWS = np.ones((24, 4, 20))


@pytest.mark.parametrize(
    "arrays",
    [
        {"proton_charge": np.arange(24.0), "theta_list": ANGLES},
        {"angle_error": np.arange(24) / 100, "angles": ANGLES},
        {"angles_rad": np.radians(ANGLES)},
    ],
)
def test_among_the_lists_of_a_file(tmp_path, arrays):
    scan, _ = opened(write(tmp_path / "a.h5", {"data": VIEWS, **arrays}), "beam=parallel")
    np.testing.assert_allclose(scan.angles_deg, ANGLES)


def test_a_list_replaces_damaged_angles(tmp_path):
    path = write(tmp_path / "a.h5", {"exchange/data": VIEWS, "exchange/theta": ANGLES[:9]})
    np.savetxt(tmp_path / "a.txt", ANGLES)
    scan, _ = opened(path, "beam=parallel", f"angles_file={tmp_path}/a.txt")
    np.testing.assert_allclose(scan.angles_deg, ANGLES)


@pytest.mark.parametrize(
    ("heading", "row", "is_sorted"),
    [
        ("# theta (rad)", "{radians}", False),
        ("frame, angle_rad, tilt_deg", "{number}, {radians}, 0", False),
        ("speed_rad, angle", "1, {degrees}", False),
        ("", "rad_{number}.tif {degrees}", False),
        ("frame,angle", "{number},{degrees}", True),
        ("", "rod2_{number:03}.tif\t{degrees}", True),
    ],
)
def test_tables_in_radians_or_sorted_by_angle(tmp_path, heading, row, is_sorted):
    order = np.argsort(ANGLES % 180) if is_sorted else range(24)
    rows = (
        row.format(number=at + 1, degrees=ANGLES[at], radians=np.radians(ANGLES[at]))
        for at in order
    )
    (tmp_path / "a.txt").write_text("\n".join([heading, *rows]))
    np.testing.assert_allclose(read_angles(tmp_path / "a.txt", 24), ANGLES)
