import numpy as np
import pytest
import tifffile
from PIL import Image

from ctfix.errors import InputError
from ctfix.io.readers.images.frames import frames_in_files, series_frames
from tests.io.readers.opening import assert_reads_as, ramp

DATA = ramp((5, 70, 40)) % 4096


def tiffs(folder, images, **how):
    paths = [folder / f"{index}.tif" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        tifffile.imwrite(path, image, **how)
    return paths


@pytest.mark.parametrize(
    ("data", "how", "reads_whole_frames"),
    [
        (DATA, {"byteorder": ">", "rowsperstrip": 3}, False),
        (DATA, {"photometric": "miniswhite"}, False),
        (DATA, {"photometric": "palette", "colormap": np.zeros((3, 1 << 16), "u2")}, False),
        (DATA, {"bitspersample": 12}, True),
        (DATA, {"tile": (16, 16)}, False),
        (DATA, {"compression": "packbits"}, True),
        (DATA, {"compression": "zlib", "tile": (16, 32), "byteorder": ">"}, False),
        (-np.int16(DATA), {"compression": "lzw", "predictor": True, "rowsperstrip": 8}, False),
        (
            np.float32(DATA / 7),
            {"compression": "zlib", "predictor": True, "rowsperstrip": 9},
            False,
        ),
    ],
)
def test_tiff_layouts(tmp_path, data, how, reads_whole_frames):
    tifffile.imwrite(tmp_path / "all.tif", data, **how)
    for frames in (
        series_frames(tiffs(tmp_path, data, **how)),
        frames_in_files([tmp_path / "all.tif"]),
    ):
        assert_reads_as(frames, data)
        assert frames.reads_whole_frames == reads_whole_frames


def test_jpeg_strips_read_as_tifffile_reads_them(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (2, 20, 36), np.uint8)
    paths = tiffs(tmp_path, images, compression="jpeg", rowsperstrip=8)
    assert_reads_as(series_frames(paths), np.stack([tifffile.imread(path) for path in paths]))


def test_only_the_wanted_strips_are_decoded(tmp_path):
    (path,) = tiffs(tmp_path, DATA[:1], compression="zlib", rowsperstrip=10)
    path.write_bytes(path.read_bytes()[:-20])
    np.testing.assert_array_equal((frames := series_frames([path]))[:, 5:60], DATA[:1, 5:60])
    with pytest.raises(InputError, match="ends early"):
        frames[:]


def test_an_image_of_another_depth_does_not_belong_to_the_series(tmp_path):
    with pytest.raises(InputError, match=r"1\.tif: .* uint8, but .* uint16"):
        series_frames(tiffs(tmp_path, [DATA[0], DATA[1].astype("u1")]))[:]


@pytest.mark.parametrize("mode", ["I;16", "LA", "RGBA", "P"])
def test_grey_pictures_in_any_mode(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    image = DATA[0] if mode == "I;16" else DATA[0].astype("u1")
    picture = Image.fromarray(image).convert(mode)
    if mode == "P":
        picture = picture.remap_palette(np.random.default_rng(0).permutation(256).tolist())
    picture.save(tmp_path / "a.png")
    assert_reads_as(frames_in_files([tmp_path / "a.png"]), image[None])
