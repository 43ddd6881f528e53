import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet

from ctfix.errors import InputError
from ctfix.io.readers import scan_entries
from ctfix.io.writers.dicom import DicomSink
from ctfix.io.writers.sink import Description
from tests.io.readers.opening import loaded, opened, ramp
from tests.io.writers.validators import assert_valid_series
from tests.pipeline.scans import reconstruct

DATA = ramp((4, 32, 32), np.int16) - 100
TILTED = [1, 0, 0, 0, 0.8, -0.6]


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def plane(z):
    return {
        "ImagePositionPatient": [-5, -7, z],
        "ImageOrientationPatient": TILTED,
        "PixelSpacing": [0.5, 0.25],
    }


def write(path, pixels, syntax=None, **attributes):
    defaults = {"SOPClassUID": uid.CTImageStorage, "SeriesInstanceUID": "1.2", "SeriesNumber": 2}
    dataset = item(**defaults | attributes)
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    if syntax:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)


def series(folder, syntax=None, heights=(0, 2, 4, 9), name="{}", **attributes):
    """Named against their order, each with its own intercept."""
    for index, z in enumerate(heights):
        scale = {"RescaleSlope": 2, "RescaleIntercept": -1000 - index}
        write(
            folder / name.format(9 - index), DATA[index], syntax, **plane(z), **scale, **attributes
        )
    return folder


EXPECTED = 2 * DATA - 1000 - np.arange(4)[:, None, None]


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
def test_slices_are_sorted_by_position_and_rescaled(tmp_path, syntax):
    series(tmp_path, syntax, KVP=120)
    write(tmp_path / "scout", DATA[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write(tmp_path / "dose.dcm", DATA[0], SOPClassUID=uid.SecondaryCaptureImageStorage)
    (tmp_path / "copy").write_bytes((tmp_path / "9").read_bytes())
    (tmp_path / "README").write_text("notes")
    result = loaded(tmp_path)
    np.testing.assert_array_equal(result.subject.data[:], EXPECTED)
    assert (result.subject.unit, result.settings.keys.kvp) == ("HU", 120)
    assert result.subject.spacing_mm == pytest.approx((1.6, 0.5, 0.25))
    assert [header.ImagePositionPatient[2] for header in result.headers] == [0, 2, 4, 9]


def test_files_without_a_suffix_are_found_by_a_batch(tmp_path):
    assert scan_entries(series(tmp_path), ["6", "7"]) == [tmp_path]


def test_several_series_are_listed_and_one_is_chosen(tmp_path):
    other = {"SeriesInstanceUID": "1.3", "SeriesNumber": 3, "SeriesDescription": "Bone"}
    series(series(tmp_path), heights=(0, 1), name="b{}.dcm", **other)
    with pytest.raises(InputError, match=r"series=2 +4 slices.*\n.*series=3 +2 slices, Bone"):
        opened(tmp_path)
    assert len(opened(tmp_path, "series=3")[0].headers) == 2


@pytest.mark.parametrize("fragments", [0, 1, 2])
def test_enhanced_frames_become_slices(tmp_path, fragments):
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.25])],
        PlaneOrientationSequence=[item(ImageOrientationPatient=TILTED)],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, index])],
            PixelValueTransformationSequence=[item(RescaleSlope=2, RescaleIntercept=-1000 - index)],
        )
        for index in (3, 2, 1, 0)
    ]
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    write(tmp_path / "e.dcm", DATA[::-1], SOPClassUID=uid.EnhancedCTImageStorage, **groups)
    if fragments:
        dataset = dcmread(tmp_path / "e.dcm")
        streams = [bytes(imagecodecs.jpegls_encode(image.view("u2"))) for image in DATA[::-1]]
        dataset.PixelData = encapsulate(streams, fragments, has_bot=False)
        dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
        dataset.save_as(tmp_path / "e.dcm")
    result = loaded(tmp_path / "e.dcm")
    np.testing.assert_array_equal(result.subject.data[:], EXPECTED)
    assert [header.ReferencedFrameNumber for header in result.headers] == [4, 3, 2, 1]


def test_binned_slices_lie_at_the_mean_of_their_voxels(tmp_path):
    result = loaded(series(tmp_path), options={"binning": 2, "slices": slice(2, 4)})
    (header,) = result.headers
    assert list(header.ImagePositionPatient) == pytest.approx([-4.875, -6.8, 6.35])
    assert (list(header.PixelSpacing), result.first_slice) == ([1, 0.5], 1)


@pytest.mark.parametrize(("stated", "unit"), [("US", "unknown"), ("Hounsfield Unit", "HU")])
def test_the_unit_of_the_values(tmp_path, stated, unit):
    assert opened(series(tmp_path, RescaleType=stated))[0].volume.unit == unit


def test_two_slices_in_one_place_are_refused(tmp_path):
    with pytest.raises(InputError, match="same position"):
        opened(series(tmp_path, heights=(0, 1, 1)))


@pytest.mark.parametrize("kept", [0, 140, 400, 1000])
def test_a_cut_file_is_named(tmp_path, kept):
    path = series(tmp_path, name="{}.dcm") / "8.dcm"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"8\.dcm"):
        loaded(tmp_path)


@pytest.mark.parametrize(("heights", "level"), [((0, 2, 4, 8), "warn"), ((0, 2, 4, 9), "info")])
def test_a_missing_slice_is_told_from_uneven_spacing(tmp_path, heights, level):
    assert opened(series(tmp_path, heights=heights))[0].findings[0].level == level


def rewritten(folder, change, **how):
    for path in series(folder).iterdir():
        change(dataset := dcmread(path))
        dataset.save_as(path, **how)
    return folder


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda a: imagecodecs.ljpeg_encode(a.view("u2") % 8192, bitspersample=13),
        ),
        (uid.JPEGLSLossless, lambda a: imagecodecs.jpegls_encode(a.view("u2"))),
        (uid.JPEG2000Lossless, lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k")),
    ],
)
@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("padding", [0, 64])
def test_signed_values_in_each_jpeg_family(tmp_path, syntax, encode, is_cut, padding):
    def compress(dataset):
        data = bytes(encode(dataset.pixel_array))
        padded = (data[:-30] if is_cut else data) + bytes(padding)
        dataset.PixelData = encapsulate([padded], fragments_per_frame=2)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.BitsStored = 13 if syntax == uid.JPEGLosslessSV1 else 16

    rewritten(tmp_path, compress)
    if is_cut:
        with pytest.raises(InputError, match="ends early"):
            loaded(tmp_path)
    else:
        np.testing.assert_array_equal(loaded(tmp_path).subject.data[:], EXPECTED)


def deflate(dataset):
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian


def strip_preamble(dataset):
    dataset.preamble = None


def strip_meta(dataset):
    strip_preamble(dataset)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    del dataset.file_meta


def share_uid(dataset):
    dataset.SOPInstanceUID = "1.2.3"


@pytest.mark.parametrize(
    ("change", "how"),
    [(deflate, {}), (strip_preamble, {}), (strip_meta, {"implicit_vr": True}), (share_uid, {})],
)
def test_files_as_exporters_write_them(tmp_path, change, how):
    np.testing.assert_array_equal(
        loaded(rewritten(tmp_path, change, **how)).subject.data[:], EXPECTED
    )


def test_a_modality_table_takes_the_place_of_the_rescale(tmp_path):
    table = item(LUTDescriptor=[2048, 0, 16], ModalityLUTType="HU")
    table.add_new("LUTData", "US", list(range(0, 6144, 3)))
    image = ramp((32, 32))
    write(tmp_path / "a.dcm", image, **plane(0), ModalityLUTSequence=[table])
    np.testing.assert_array_equal(opened(tmp_path)[0].volume.data[:], 3 * image[None])


def test_frames_without_places_are_refused(tmp_path):
    write(tmp_path / "a.dcm", DATA, **plane(0))
    with pytest.raises(InputError, match="4 frames"):
        opened(tmp_path)


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
@pytest.mark.parametrize(
    ("stated", "offsets"),
    [
        ({"SpacingBetweenSlices": 2, "SliceThickness": 5}, [0, 2, 4, 6]),
        ({"SpacingBetweenSlices": -2}, [0, -2, -4, -6]),
        ({"SliceThickness": 0.5}, [0, 0.5, 1, 1.5]),
        ({"SliceLocationVector": [10, 11, 12, 15]}, [0, 1, 2, 5]),
    ],
)
def test_the_frames_of_a_classic_file_follow_the_normal(tmp_path, syntax, stated, offsets):
    write(tmp_path / "a.dcm", DATA, syntax, **plane(3), **stated)
    stack, order = opened(tmp_path)[0], np.argsort(offsets)
    np.testing.assert_array_equal(stack.volume.data[:], DATA[order])
    expected = np.array([-5, -7, 3]) + np.outer(offsets, [0, 0.6, 0.8])
    np.testing.assert_allclose([one.ImagePositionPatient for one in stack.headers], expected[order])


def test_a_multi_frame_export_without_a_position_is_written_as_a_valid_series(tmp_path):
    sizes = {"PixelSpacing": [0.5, 0.25], "SpacingBetweenSlices": 2}
    write(tmp_path / "a.dcm", DATA, **sizes)
    assert reconstruct(tmp_path / "a.dcm", tmp_path / "out")["output"]["spacing_mm"] == [
        2,
        0.5,
        0.25,
    ]
    np.testing.assert_array_equal(opened(tmp_path / "out/dicom")[0].volume.data[:], DATA)
    assert_valid_series(tmp_path / "out/dicom")


@pytest.mark.parametrize(
    ("dtype", "scale", "unit"),
    [
        ("i2", {}, "unknown"),
        ("i2", {"RescaleIntercept": 0}, "HU"),
        ("u2", {"RescaleIntercept": -1024, "RescaleSlope": 1}, "HU"),
        ("u2", {"RescaleIntercept": 0, "RescaleSlope": 1}, "unknown"),
        ("u2", {"RescaleIntercept": 0, "RescaleSlope": 1, "RescaleType": "HU"}, "unknown"),
        ("u2", {"RescaleIntercept": -150, "RescaleSlope": 1, "RescaleType": "HU"}, "HU"),
        ("i2", {"RescaleIntercept": 0, "RescaleSlope": 0.0003}, "unknown"),
    ],
)
def test_only_a_scale_that_can_be_hounsfield_units_is_called_so(tmp_path, dtype, scale, unit):
    write(tmp_path / "a.dcm", ramp((32, 32), dtype), **plane(0), **scale)
    assert opened(tmp_path)[0].volume.unit == unit


def test_attenuation_in_the_rescale_tags_opens_as_release_0_3_wrote_it(tmp_path):
    scale = {"RescaleSlope": "2e-06", "RescaleIntercept": "-0.001", "RescaleType": "US"}
    derivation = "not corrected; unit: 1/pixel, uncalibrated"
    write(tmp_path / "a.dcm", ramp((32, 32)), **plane(0), **scale, DerivationDescription=derivation)
    volume = opened(tmp_path)[0].volume
    assert (volume.unit, volume.spacing_mm) == ("1/pixel", None)
    np.testing.assert_allclose(volume.data[:][0], 2e-6 * ramp((32, 32)) - 0.001, atol=1e-9)


@pytest.mark.parametrize("shown", [str, str.lower, "{};1".format])
def test_a_dicomdir_stands_for_the_files_that_it_lists(tmp_path, shown):
    study = {"PatientID": "1", "StudyID": "1", "StudyInstanceUID": "1.1", "Modality": "CT"}
    study |= {"StudyDate": "20240101", "StudyTime": "080000", "InstanceNumber": 1}
    disc = FileSet()
    for path in list(series(tmp_path, **study).iterdir()):
        disc.add(path)
    disc.write(tmp_path / "disc")
    *files, index = (
        path.rename(path.with_name(shown(path.name)))
        for path in (*(tmp_path / "disc").rglob("IM*"), tmp_path / "disc/DICOMDIR")
    )
    write(tmp_path / "disc/unlisted.dcm", DATA[0], **plane(0), SeriesInstanceUID="1.9")
    np.testing.assert_array_equal(opened(index)[0].volume.data[:], EXPECTED)
    files[0].unlink()
    with pytest.raises(InputError, match=r"lists .*IM0.*, which is not there"):
        opened(index)


def test_private_tags_are_dropped_and_accents_kept(tmp_path):
    def sign(dataset):
        dataset.update({"SpecificCharacterSet": "ISO_IR 144", "PatientName": "Жук"})
        dataset.private_block(0x11, "maker", create=True).add_new(1, "LO", "secret")

    for header in opened(rewritten(tmp_path, sign))[0].headers:
        assert header.PatientName == "Жук" and not any(element.is_private for element in header)


def test_a_careless_header_can_still_be_written_out(tmp_path):
    series(tmp_path, KVP=[80, 140], PatientWeight="70.5", PatientSize="1.75")
    for path in tmp_path.iterdir():
        del (dataset := dcmread(path)).SOPInstanceUID
        dataset.save_as(path)
        path.write_bytes(path.read_bytes().replace(b"70.5", b"70,5"))
    stack, settings = opened(tmp_path)
    ranges = {"value_range": (0, 1), "display_range": (0, 1), "unit": stack.volume.unit}
    about = Description(name="", derivation="", sources=stack.headers, **ranges)
    (sink := DicomSink(tmp_path / "out", stack.volume.grid, about)).write(0, DATA[:1])
    written = dcmread(sink.path(0))
    assert (settings.keys.kvp, written.PatientSize, written.get("PatientWeight")) == (
        140,
        1.75,
        None,
    )
