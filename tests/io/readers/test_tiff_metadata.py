import numpy as np
import pytest
import tifffile

from ctfix.errors import InputError
from tests.io.readers.opening import opened, ramp

DATA = ramp((6, 5, 8))


def volume_in(path):
    return opened(path, kind="stack")[0].volume


@pytest.mark.parametrize(
    ("stated", "spacing_mm"),
    [
        ({"unit": "mm"}, (1, 0.25, 0.5)),
        ({"unit": "cm", "spacing": -0.2}, (2, 2.5, 5)),
        ({"unit": "um", "zunit": "mm", "spacing": 0.1}, (0.1, 0.00025, 0.0005)),
        ({"unit": "mm", "yunit": "cm"}, (1, 2.5, 0.5)),
        ({"unit": "pixel", "spacing": 3}, None),
    ],
)
def test_imagej_voxel_sizes(tmp_path, stated, spacing_mm):
    tifffile.imwrite(tmp_path / "a.tif", DATA, imagej=True, resolution=(2, 4), metadata=stated)
    assert volume_in(tmp_path / "a.tif").spacing_mm == pytest.approx(spacing_mm)


def test_single_imagej_images_state_no_spacing_and_lie_a_pixel_apart(tmp_path):
    for index, image in enumerate(DATA):
        tags = {"resolution": (50, 50), "metadata": {"unit": "mm", "vunit": "HU"}}
        tifffile.imwrite(tmp_path / f"{index}.tif", image, imagej=True, **tags)
    volume = volume_in(tmp_path)
    assert (volume.spacing_mm, volume.unit) == (pytest.approx((0.02,) * 3), "HU")


@pytest.mark.parametrize(
    ("stated", "spacing_mm"),
    [
        ({"X": 10, "Y": 20, "Z": 30}, (0.03, 0.02, 0.01)),
        ({"X": 10, "Y": 10}, (0.01, 0.01, 0.01)),
        ({"X": 50, "XUnit": "nm", "Y": 2, "YUnit": "µm", "Z": 1, "ZUnit": "mm"}, (1, 2e-3, 5e-5)),
        ({}, None),
    ],
)
def test_ome_voxel_sizes(tmp_path, stated, spacing_mm):
    sizes = {f"PhysicalSize{name}": value for name, value in stated.items()}
    tifffile.imwrite(tmp_path / "a.ome.tif", DATA, metadata={"axes": "ZYX", **sizes})
    volume = volume_in(tmp_path / "a.ome.tif")
    assert volume.spacing_mm == pytest.approx(spacing_mm)
    np.testing.assert_array_equal(volume.data[:], DATA)


@pytest.mark.parametrize(
    ("shape", "how"),
    [
        *(((3, 2), {"ome": True, "metadata": {"axes": f"{a}YX"}}) for a in ("ZC", "CZ", "TZ")),
        ((2,), {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": ["low", "high"]}}}),
        ((2,), {"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}}),
        ((3, 2), {}),
    ],
)
def test_channels_and_time_points_are_not_read_as_slices(tmp_path, shape, how):
    tifffile.imwrite(tmp_path / "a.tif", ramp((*shape, 5, 8)), photometric="minisblack", **how)
    with pytest.raises(InputError, match="channels or time points"):
        volume_in(tmp_path / "a.tif")


def test_separate_ome_images_are_not_joined(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for _ in range(2):
            file.write(DATA, metadata={"axes": "ZYX"})
    with pytest.raises(InputError, match="2 separate images"):
        volume_in(tmp_path / "a.ome.tif")


def test_an_ome_file_that_was_written_page_by_page_is_one_stack(tmp_path):
    images = np.arange(6 * 8 * 9, dtype=np.uint16).reshape(6, 8, 9)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for image in images:
            file.write(image)
    stack, _ = opened(tmp_path / "a.ome.tif", kind="stack")
    np.testing.assert_array_equal(stack.volume.data[:], images)
