import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.pipeline.scans import read_tiffs, reconstruct, small_scan


@pytest.fixture
def uneven_stack(tmp_path):
    """An empty slice, one with a dense bead and one with a hot voxel."""
    images = np.zeros((3, 40, 40), np.float32)
    images[1:, 10:30, 10:30] = 0.02
    images[1, 18:21, 18:21], images[2, 15, 15] = 0.3, 4
    tifffile.imwrite(tmp_path / "stack.tif", images, photometric="minisblack")
    return tmp_path / "stack.tif", images


def test_another_reader_finds_the_values_and_the_voxel_size(tmp_path):
    reconstruct(small_scan(tmp_path / "scan.h5"), tmp_path / "out", settings=("voxel_mm=0.4",))
    with Image.open(tmp_path / "out/tiff/slice_00001.tif") as image:
        assert image.mode == "F"
        assert 25.4 / np.array(image.info["dpi"], float) == pytest.approx([0.4, 0.4])
        assert json.loads(image.tag_v2[270]) == {"unit": "1/mm", "spacing_mm": [0.5, 0.4, 0.4]}
        assert np.array(image)[44:52, 30:38].mean() == pytest.approx(0.02, rel=0.01)


def test_sixteen_bits_share_one_recorded_window(uneven_stack, tmp_path):
    path, images = uneven_stack
    report = reconstruct(path, tmp_path / "out", formats=("tiff16",), input_kind="stack")
    [series], levels = report["output"]["series"], read_tiffs(tmp_path / "out/tiff16")
    assert levels.dtype == np.uint16
    assert np.abs(levels * series["slope"] + series["intercept"] - images).max() < series["slope"]


def test_a_fixed_window_is_kept_and_its_clipping_counted(uneven_stack, tmp_path):
    options = {"formats": ("tiff16",), "window": (0, 0.1), "input_kind": "stack"}
    report = reconstruct(uneven_stack[0], tmp_path / "out", **options)
    assert report["output"]["clipped_voxels"] == 3 * 3 + 1
    assert np.unique(read_tiffs(tmp_path / "out/tiff16")).tolist() == [0, 65535 // 5, 65535]
