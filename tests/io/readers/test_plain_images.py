import numpy as np
import pytest
import tifffile
from PIL import Image

from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.io.readers import scan_entries
from ctfix.io.writers.scale import Scale
from ctfix.io.writers.tiff import TiffSink
from tests.io.readers.opening import PARALLEL, loaded, opened, ramp
from tests.prepare.scenes import Rig

DATA = ramp((24, 5, 8))


def series(folder, pattern, images=DATA, first=0, step=1):
    for index, image in enumerate(images):
        tifffile.imwrite(folder / pattern.format(first + index * step), image)
    return folder


def test_projections_are_in_numeric_order_without_their_decoys(tmp_path):
    series(tmp_path, "Ré [1.5]+_{}.TIF", first=1)
    series(tmp_path, "Ré [1.5]+_bright_{}.tif", DATA[:20] + 9)
    series(tmp_path, "Ré [1.5]+_Dark_{}.tif", DATA[:2])
    series(tmp_path, "Ré [1.5]+_arc.tif", DATA[:1])
    (tmp_path / "._Ré [1.5]+_1.TIF").write_bytes(b"junk")
    scan, _ = opened(tmp_path, *PARALLEL)
    np.testing.assert_array_equal(scan.frames[:, 1:4], DATA[:, 1:4])
    assert (len(scan.flats[0]), len(scan.darks)) == (20, 2)


@pytest.mark.parametrize("name", ["white_oak_{}.tif", "flat_bar_{}.tif"])
def test_a_sample_may_be_named_like_a_flat(tmp_path, name):
    series(series(tmp_path, name), "preview.tif", DATA[:1])
    scan, _ = opened(tmp_path, *PARALLEL)
    assert (len(scan.frames), scan.flats) == (24, {})


@pytest.mark.parametrize("given", ["", "Tomo"])
def test_flats_and_darks_in_folders_beside_the_projections(tmp_path, given):
    counts = {"Tomo": 24, "Flat_Before": 3, "flat after": 4, "darks": 2, "white oak": 5}
    for name, count in counts.items():
        (tmp_path / name).mkdir()
        series(tmp_path / name, "img_{}.tif", DATA[:count])
    scan, _ = opened(tmp_path / given, *PARALLEL)
    assert {view: len(flats) for view, flats in scan.flats.items()} == {0: 3, 23: 4}
    assert (len(scan.frames), len(scan.darks)) == (24, 2)
    assert not opened(tmp_path / "white oak", *PARALLEL)[0].flats
    assert scan_entries(tmp_path, []) == []  # a batch must go on to find the oak
    (tmp_path / "white oak").rename(tmp_path / "Recon")
    assert scan_entries(tmp_path, []) == [tmp_path]


@pytest.mark.parametrize("name", ["OpenBeam_{}", "blank{}", "I0_{}", "flatfield_{}", "BG {}"])
def test_flats_by_their_other_names(tmp_path, name):
    series(series(tmp_path, "p{}.tif"), f"{name}.tif", DATA[:3])
    scan, _ = opened(series(tmp_path, "dark_ref_{}.tif", DATA[:2]), *PARALLEL)
    assert (len(scan.flats[0]), len(scan.darks)) == (3, 2)


def test_images_that_may_be_flats_are_not_passed_over_in_silence(tmp_path):
    scan, _ = opened(series(series(tmp_path, "p{}.tif"), "leer{}.tif", DATA[:2]), *PARALLEL)
    assert "leer0.tif" in scan.findings[0].text


def test_a_folder_of_sinograms(tmp_path):
    frames = opened(series(tmp_path, "bone_sino_{}.tif", DATA.swapaxes(0, 1)), *PARALLEL)[0].frames
    views = np.array([7, 3, 20])
    np.testing.assert_array_equal(frames.read(views, slice(1, 4)), DATA[views, 1:4])


def test_a_gap_is_named_and_shifts_no_angle(tmp_path):
    (series(tmp_path, "p{:04}.tif") / "p0007.tif").unlink()
    result = loaded(tmp_path, *PARALLEL, "values=line_integrals")
    angles = np.degrees(result.subject.geometry.angles_rad)
    np.testing.assert_allclose(angles, np.delete(np.arange(24) * 7.5, 7))
    assert "number 7" in result.findings[0].text


def test_an_unfinished_scan_is_refused(tmp_path):
    with pytest.raises(InputError, match="number 24 to 29"):
        loaded(series(tmp_path, "p{}.tif"), *PARALLEL, "views=30")


def test_two_series_need_a_choice(tmp_path):
    series(series(tmp_path, "a_{}.tif"), "b_{}.tif", DATA[:20], step=10)
    with pytest.raises(InputError, match=r"a_# \(24 files\), b_# \(20 files\)"):
        opened(tmp_path, *PARALLEL)
    assert len(opened(tmp_path, *PARALLEL, "series=b_#")[0].frames) == 20


def test_a_single_image_is_a_sinogram(tmp_path):
    tifffile.imwrite(tmp_path / "s.tif", DATA[:, 0])
    np.testing.assert_array_equal(opened(tmp_path / "s.tif", *PARALLEL)[0].frames[:], DATA[:, :1])


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize(
    "how",
    [
        {},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "lzw"},
        {"compression": "zlib", "tile": (16, 16)},
        {"imagej": True, "truncate": True},
    ],
)
def test_multi_page_stacks(tmp_path, how, dtype):
    tifffile.imwrite(tmp_path / "v.tif", ramp((6, 5, 8), dtype), **how)
    volume = loaded(tmp_path / "v.tif", kind="stack", options={"slices": slice(2, 5)}).subject
    np.testing.assert_array_equal(volume.data[:], ramp((6, 5, 8), dtype)[2:5])


@pytest.mark.parametrize("how", [{}, {"metadata": None}, {"imagej": True}, {"compression": "zlib"}])
@pytest.mark.parametrize("share", [0.2, 0.6, 0.9])
def test_a_cut_multi_page_file_is_not_read_as_a_shorter_one(tmp_path, how, share):
    tifffile.imwrite(path := tmp_path / "v.tif", DATA, **how)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cannot be read"):
        loaded(path, kind="stack")


@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_picture_stacks_and_binning(tmp_path, suffix):
    images = ramp((4, 8, 8), np.uint8)
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"s{index}.{suffix}")
    volume = loaded(tmp_path, "voxel_mm=0.5", kind="stack", options={"binning": 2}).subject
    np.testing.assert_allclose(
        volume.data[:], images.reshape(2, 2, 4, 2, 4, 2).mean(axis=(1, 3, 5))
    )
    assert volume.spacing_mm == (1, 1, 1)


def test_imagej_calibration_is_read_and_dots_per_inch_are_not(tmp_path):
    metadata = {"unit": "um", "spacing": 30}
    tifffile.imwrite(
        tmp_path / "a.tif", DATA, imagej=True, resolution=(0.1, 0.05), metadata=metadata
    )
    tifffile.imwrite(tmp_path / "b.tif", DATA, resolution=(72, 72), resolutionunit="inch")
    spacings = [opened(tmp_path / n, kind="stack")[0].volume.spacing_mm for n in ("a.tif", "b.tif")]
    assert spacings == [pytest.approx((0.03, 0.02, 0.01)), None]


@pytest.mark.parametrize("scale", [None, Scale(0.5, -10)])
def test_a_result_reads_back_as_the_stack_that_it_was(tmp_path, scale):
    volume = Volume.of(DATA.astype(np.float32), (0.3, 0.2, 0.1), "1/mm")
    TiffSink(tmp_path, volume.grid, volume.unit, scale).write(0, volume.data)
    found = loaded(tmp_path).subject
    np.testing.assert_array_equal(found.data[:], DATA)
    assert (found.spacing_mm, found.unit) == (volume.spacing_mm, "1/mm")


@pytest.mark.parametrize("one_file", [True, False])
def test_raw_frames_are_described_by_keys(tmp_path, one_file):
    for index, images in enumerate([DATA] if one_file else DATA):
        (tmp_path / f"f{index}.raw").write_bytes(b"head" + images.astype(">u2").tobytes())
    with pytest.raises(InputError, match="raw_type"):
        opened(tmp_path, *PARALLEL)
    keys = (*PARALLEL, "raw_type=uint16", "raw_byte_order=big", "raw_header_bytes=4", "rows=5")
    np.testing.assert_array_equal(
        opened(tmp_path, *keys, "columns=8")[0].frames[:, 2:], DATA[:, 2:]
    )
    with pytest.raises(InputError, match="not whole frames"):
        opened(tmp_path, *keys, "columns=7")


def disc_slice():
    inside = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 64)] * 2)) < 1
    return np.random.default_rng(0).random((64, 64), np.float32) * inside


@pytest.mark.parametrize(
    ("image", "wrong", "right"),
    [
        (disc_slice(), "projections", "stack"),
        (1e4 * np.exp(-Rig(angles_deg=np.zeros(1)).project()[0]), "stack", "projections"),
        (Rig("fan", rows=1).project()[:, 0], "stack", "projections"),
    ],
    ids=["slice", "radiograph", "sinogram"],
)
def test_images_that_contradict_the_reading_are_refused(tmp_path, image, wrong, right):
    tifffile.imwrite(path := tmp_path / "a.tif", image)
    with pytest.raises(InputError, match=f"--input {right}"):
        opened(path, *PARALLEL, kind=wrong)
    assert opened(path, *PARALLEL, kind=wrong, insist=True)[0].findings[0].level == "warn"
    assert not opened(path, *PARALLEL, kind=right)[0].findings


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), r"p9\.tif: cannot be read"),
        (lambda path: path.write_bytes(b""), r"p9\.tif: cannot be read"),
        (lambda path: tifffile.imwrite(path, DATA[0, :4]), r"p9\.tif: is 8 x 4"),
        (lambda path: tifffile.imwrite(path, np.zeros((5, 8, 3), "u1")), "colour"),
        (lambda path: tifffile.imwrite(path.with_name("p09.tif"), DATA[0]), "same number"),
        (lambda path: path.unlink(), "slice number 9 is missing"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    damage(series(tmp_path, "p{}.tif") / "p9.tif")
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, kind="stack")


@pytest.mark.parametrize(
    ("name", "message"), [("no", "no such"), ("a.h5", "empty"), (".", "no scan")]
)
def test_nothing_to_read(tmp_path, name, message):
    if message == "empty":
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        opened(tmp_path / name)


@pytest.mark.parametrize(
    ("names", "entries"),
    [
        (["a.H5", "b.txrm", "photo.tif", ".c.h5"], ["a.H5", "b.txrm"]),
        (["a.xtekct", "a.h5"], ["."]),
        (["1.tif", "2.tif"], ["."]),
        (["notes.txt", "photo.png"], []),
    ],
)
def test_what_a_batch_finds_in_a_folder(tmp_path, names, entries):
    assert scan_entries(tmp_path, names) == [tmp_path / entry for entry in entries]


def test_imagej_stores_signed_values_with_an_offset(tmp_path):
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value", "unit": "microns"}
    tifffile.imwrite(tmp_path / "a.tif", DATA + 32000, imagej=True, metadata=metadata)
    volume = opened(tmp_path / "a.tif", kind="stack")[0].volume
    np.testing.assert_array_equal(volume.data[:], DATA - 768.0)
    assert volume.spacing_mm == (0.001,) * 3


def test_an_imagej_time_series_is_not_one_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ramp((2, 6, 5, 8)), imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(InputError, match="time points"):
        opened(tmp_path / "a.tif", kind="stack")
