"""Padding, air and Hounsfield units, however a stack stores them."""

import numpy as np
import pytest
import tifffile
from pydicom import dcmread

import ctfix
from ctfix.data import Volume
from ctfix.stack.grey_scale import estimate_grey_scale
from tests.io.readers.opening import loaded
from tests.io.readers.test_dicom import plane, write
from tests.io.writers.test_dicom_output import read_series
from tests.io.writers.validators import assert_valid_series, shown_by_dcmtk
from tests.pipeline.scans import read_tiffs, reconstruct

Y, X = np.mgrid[-48:48, -48:48] + 0.5
OUTSIDE = np.hypot(Y, X) > 48
BODY, BONE = np.hypot(Y, X / 1.2) < 30, np.hypot(Y - 5, X + 12) < 6
NOISE = np.random.default_rng(0).normal(0, 8, (4, 96, 96))
HU = np.rint(np.maximum(-1000 + 1000 * BODY + 1200 * BONE + NOISE, -1024))
AIR_OUTSIDE = np.where(OUTSIDE, -1000, HU)


def save_series(folder, stored, padding=(), **attributes):
    """``padding`` is the declared value, and perhaps the limit of its range."""
    folder.mkdir()
    for z, image in enumerate(stored):
        write(folder / f"{z}.dcm", image, **plane(z), **attributes)
        dataset = dcmread(folder / f"{z}.dcm")
        for name, value in zip(
            ("PixelPaddingValue", "PixelPaddingRangeLimit"), padding, strict=False
        ):
            dataset.add_new(name, "SS" if value < 0 else "US", value)
        dataset.save_as(folder / f"{z}.dcm")
    return folder


def padded(folder, dtype, filler, declared):
    intercept = -1024 if dtype == "u2" else 0
    stored = np.where(OUTSIDE, filler, HU - intercept).astype(dtype)
    return save_series(folder, stored, declared, RescaleSlope=1, RescaleIntercept=intercept)


PADDINGS = {
    "low": ("i2", -2000, [-2000]),
    "low, declared without its sign": ("i2", -2000, [63536]),
    "high": ("u2", 63536, [63536]),
    "high, declared with a sign": ("u2", 63536, [-2000]),
    "a high range": ("u2", 65000 + np.abs(X), [65535, 65000]),
    "a low range": ("i2", -3000 + np.abs(X), [-3000, -2900]),
    "water, declared": ("i2", 0, [0]),
    "declared wrongly": ("i2", -2000, [-32768]),
    "undeclared and low": ("i2", -32768, []),
    "undeclared and high": ("u2", 4095, []),
    "undeclared water": ("i2", 0, []),
}


@pytest.mark.parametrize("name", PADDINGS)
def test_corrections_and_measures_see_air_in_place_of_padding(tmp_path, name):
    volume = loaded(padded(tmp_path / "in", *PADDINGS[name])).subject
    np.testing.assert_array_equal(volume.data[:], AIR_OUTSIDE)
    assert (volume.unit, volume.air) == ("HU", -1000)


@pytest.mark.parametrize(("name", "shown_as"), [("low", -2000), ("high", -3000)])
def test_results_keep_padding_dark_and_marked(tmp_path, name, shown_as):
    reconstruct(padded(tmp_path / "in", *PADDINGS[name]), tmp_path / "out")
    slices, values = read_series(tmp_path / "out/dicom")
    np.testing.assert_array_equal(values, np.where(OUTSIDE, shown_as, HU))
    np.testing.assert_array_equal(read_tiffs(tmp_path / "out/tiff"), values)
    np.testing.assert_array_equal(slices[0].pixel_array == slices[0].PixelPaddingValue, OUTSIDE)
    assert_valid_series(tmp_path / "out/dicom")
    picture = shown_by_dcmtk(tmp_path / "out/dicom/slice_00000.dcm", "+Wi", "1")
    assert picture[OUTSIDE].max() == 0 < picture[BODY].min()


def test_padding_is_not_binned_into_the_image(tmp_path):
    folder = padded(tmp_path / "in", *PADDINGS["high"])
    reconstruct(folder, tmp_path / "out", binning=2, slices=(2, 4), region=((0, 40), (10, 96)))
    expected = AIR_OUTSIDE[2:].reshape(2, 48, 2, 48, 2).mean((0, 2, 4))
    expected[OUTSIDE.reshape(48, 2, 48, 2).all((1, 3))] = -3000
    np.testing.assert_allclose(read_tiffs(tmp_path / "out/tiff")[0], expected[:20, 5:])


@pytest.mark.parametrize(("value", "inside"), [(4095, 3071), (60000, -1000)])
def test_saturated_metal_is_told_from_declared_padding_inside_the_field(tmp_path, value, inside):
    spot = np.hypot(Y + 9, X - 9) < 3
    stored = np.where(OUTSIDE | spot, value, HU + 1024).astype("u2")
    folder = save_series(tmp_path / "in", stored, [value], RescaleIntercept=-1024)
    assert (loaded(folder).subject.data[:][:, spot] == inside).all()


@pytest.mark.parametrize("filler", [None, -2000, 30000])
@pytest.mark.parametrize(("offset", "unit"), [(0, "HU"), (1024, "unknown")])
def test_hounsfield_values_without_rescale_tags(tmp_path, offset, unit, filler):
    stored = np.where(OUTSIDE, filler or HU + offset, HU + offset).astype("i2")
    folder = save_series(tmp_path / "in", stored)
    volume = loaded(folder).subject
    assert volume.unit == "HU"
    np.testing.assert_array_equal(volume.data[:], AIR_OUTSIDE if filler else HU)
    assert reconstruct(folder, tmp_path / "out")["output"]["unit"] == unit
    np.testing.assert_array_equal(read_series(tmp_path / "out/dicom")[1], stored)


@pytest.mark.parametrize(("dtype", "offset"), [("i2", 0), ("f4", 0), ("u2", 1024), ("u2", 32768)])
def test_bone_in_a_hounsfield_tiff_is_not_metal_and_values_are_kept(tmp_path, dtype, offset):
    stored = (HU + offset).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack")
    assert loaded(tmp_path / "a.tif", kind="stack").subject.unit == "HU"
    report = reconstruct(tmp_path / "a.tif", tmp_path / "out", ("metal",), input_kind="stack")
    assert not any(one["applied"] for one in report["corrections"])
    np.testing.assert_array_equal(read_tiffs(tmp_path / "out/tiff"), stored)
    np.testing.assert_array_equal(ctfix.reconstruct(ctfix.open_scan(stored, kind="stack")), stored)


@pytest.mark.parametrize(
    ("air", "solid", "is_hounsfield"),
    [
        *((air, 2000, abs(air + 1000) < 50) for air in (-1300, -1100, -1024, -970, -900, -500)),
        *((lung, 0, -1150 < lung < -650) for lung in (-1300, -850, -700, -500)),
        *((24, solid, abs(solid - 1024) < 120) for solid in (250, 850, 950, 1100, 1200, 3e4)),
    ],
)
def test_other_grey_values_are_not_taken_for_hounsfield_units(air, solid, is_hounsfield):
    images = np.rint(np.where(BODY, solid, air) + NOISE)
    assert (estimate_grey_scale(Volume.of(images)).unit == "HU") == is_hounsfield


@pytest.mark.parametrize("filler", [None, 0, 8000, 65535, np.nan])
def test_air_is_found_among_shifted_grey_values_whatever_surrounds_them(filler):
    images = np.rint(8000 + 15000 * BODY + 20 * NOISE)
    scale = estimate_grey_scale(
        Volume.of(images if filler is None else np.where(OUTSIDE, filler, images))
    )
    assert scale.air == pytest.approx(8000, abs=250)
    assert (scale.filler is None) == (filler in (None, 8000))


@pytest.mark.parametrize("mask", [BODY, ~OUTSIDE])
def test_zeros_around_a_sample_are_air(mask):
    """A masked sample, and one that fills the field and is brightest at its rim."""
    images = mask * (5000 + (Y**2 + X**2) + 9000 * BONE + np.rint(NOISE))
    scale = estimate_grey_scale(Volume.of(images))
    assert (scale.air, scale.filler) == (0, None)


@pytest.mark.parametrize("filler", [np.nan, -1e30])
def test_a_filler_that_is_no_usable_number_becomes_air(tmp_path, filler):
    images = (0.02 * BODY + 1e-5 * NOISE).astype(np.float32)
    tifffile.imwrite(
        tmp_path / "a.tif", np.where(OUTSIDE, filler, images), photometric="minisblack"
    )
    report = reconstruct(tmp_path / "a.tif", tmp_path / "out", input_kind="stack")
    assert report["preparation"]["repaired_pixels"] == 0
    np.testing.assert_array_equal(read_tiffs(tmp_path / "out/tiff"), images * ~OUTSIDE)


def test_slices_with_bright_padding_are_not_taken_for_radiographs(tmp_path):
    stored = np.where(OUTSIDE, 65535, HU + 1024).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack")
    prepared = loaded(tmp_path / "a.tif", kind="stack")
    np.testing.assert_array_equal(prepared.subject.data[:], AIR_OUTSIDE)


@pytest.mark.parametrize("fat", [-100, -800])
def test_a_crop_with_no_air_is_told_by_its_fat_or_lung(fat):
    scale = estimate_grey_scale(Volume.of(np.rint(np.where(X > 40, fat, 50) + 900 * BONE + NOISE)))
    assert (scale.unit, scale.offset) == ("HU", 0)


def test_a_crop_of_only_tissue_and_bone_could_be_in_any_unit():
    assert estimate_grey_scale(Volume.of(np.rint(50 + 600 * BONE + NOISE))).unit == "unknown"


def test_nan_around_a_blank_field_is_padding():
    scale = estimate_grey_scale(Volume.of(np.where(OUTSIDE, np.nan, np.zeros_like(NOISE))))
    assert scale.filler.shown_as == 0


@pytest.mark.parametrize("noise", [1, 5, 20])
@pytest.mark.parametrize("solid", [100, 240, 600])
def test_signed_grey_values_with_air_at_zero_are_not_tissue(solid, noise):
    streak = -150 * (BODY & (np.abs(Y) < 2)) * (1 + solid / 150)
    images = np.rint(solid * BODY + streak + 900 * BONE + noise * NOISE)
    assert estimate_grey_scale(Volume.of(images)).unit == "unknown"


def test_a_crop_keeps_the_tissue_that_has_the_declared_padding_value(tmp_path):
    stored = np.rint(NOISE).astype("i2")
    folder = save_series(tmp_path / "in", stored, [0], RescaleSlope=1, RescaleIntercept=0)
    reconstruct(folder, tmp_path / "out", formats=("tiff",))
    np.testing.assert_array_equal(read_tiffs(tmp_path / "out/tiff"), stored)
