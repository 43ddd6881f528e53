import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_modality_lut

from ctfix.geometry import VolumeGrid
from ctfix.io.writers.tiff import TiffSink
from tests.io.readers.opening import opened
from tests.io.writers.validators import assert_valid_series, shown_by_dcmtk
from tests.operators import spheres
from tests.pipeline.scans import read_tiffs, reconstruct, report_of, small_scan, small_stack


def read_series(folder):
    slices = [pydicom.dcmread(path) for path in sorted(folder.glob("*.dcm"))]
    return slices, np.stack([true_values(one) for one in slices])


def true_values(one):
    """By DICOM PS3.3, C.7.6.16.2.11 where there is such a mapping."""
    for mapping in one.get("RealWorldValueMappingSequence", ()):
        return one.pixel_array * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept
    return apply_modality_lut(one.pixel_array, one)


def positions_mm(slices):
    """Each voxel's x, y and z by the equation of DICOM PS3.3, C.7.6.2.1."""
    row, column = np.mgrid[: slices[0].Rows, : slices[0].Columns][..., None]
    right, down = np.reshape(slices[0].ImageOrientationPatient, (2, 3))
    row_mm, column_mm = map(float, slices[0].PixelSpacing)
    plane = row * row_mm * down + column * column_mm * right
    return np.array([plane + np.array(one.ImagePositionPatient) for one in slices], float)


@pytest.fixture(scope="module")
def cone(tmp_path_factory):
    return small_scan(tmp_path_factory.mktemp("scan") / "Prüf\\ling^7.h5", "cone")


@pytest.fixture
def patient_series(tmp_path):
    """Tilted, unevenly spaced, in Latin-1, and with attributes that must not be carried over."""
    scan = small_scan(tmp_path / "scan.h5", water_per_mm=spheres.BODY)
    reconstruct(scan, tmp_path / "made", formats=("dicom",))
    folder = tmp_path / "MÜLLER_Zoë"
    folder.mkdir()
    for source, z in zip(read_series(tmp_path / "made/dicom")[0], (0, 1.25, 5), strict=True):
        source.SpecificCharacterSet = "ISO_IR 100"
        source.PatientName, source.PatientID = "Müller^Zoë", "P-4711"
        source.StudyDescription = "Hüfte"
        source.ImagePositionPatient = [-100, -90, z]
        source.ImageOrientationPatient = [1, 0, 0, 0, 0.96, -0.28]
        source.LossyImageCompression, source.LargestImagePixelValue = "01", 7
        source["LargestImagePixelValue"].VR = "US"
        source.private_block(0x0019, "Vendor", create=True).add_new(1, "LO", "stale")
        del source.PatientSex
        source.save_as(folder / f"{z}.dcm")
    return folder


@pytest.mark.parametrize(
    "options",
    [{}, {"slices": (4, 20), "region": ((10, 50), (4, 40))}, {"binning": 2}],
    ids=["whole", "cropped", "binned"],
)
def test_a_bead_lies_at_its_own_coordinates(cone, tmp_path, options):
    reconstruct(cone, tmp_path, **options)
    slices, values = read_series(tmp_path / "dicom")
    positions, bead = positions_mm(slices), np.array(spheres.SPHERES[2][:3])
    near = np.linalg.norm(positions - bead, axis=-1) < 3.5
    weight = np.maximum(values[near] - 1.3 * spheres.BODY, 0)
    np.testing.assert_allclose(weight @ positions[near] / weight.sum(), bead, atol=0.08)


def test_one_scale_holds_every_slice_within_half_a_step(cone, tmp_path):
    reconstruct(cone, tmp_path, settings=("voxel_mm=0.6136091712918298",))
    slices, values = read_series(tmp_path / "dicom")
    shared = {(s.RescaleSlope, s.RescaleIntercept, s.FrameOfReferenceUID) for s in slices}
    assert len(shared) == 1
    step = 1e-6 * slices[0].RescaleSlope
    assert np.abs(values - read_tiffs(tmp_path / "tiff")).max() <= 0.51 * step
    assert slices[0].DerivationDescription.endswith("unit: 1/mm x 1e-6")
    np.testing.assert_allclose(
        apply_modality_lut(slices[9].pixel_array, slices[9]), 1e6 * values[9], atol=1e-6
    )
    assert (slices[0].RescaleType, slices[0].PatientName) == ("US", "Prüf_ling_7")
    assert_valid_series(tmp_path / "dicom")


def test_a_water_value_gives_hounsfield_units(cone, tmp_path):
    reconstruct(cone, tmp_path, settings=(f"water_per_mm={spheres.BODY}",))
    slices, values = read_series(tmp_path / "dicom")
    assert (slices[0].RescaleType, slices[0].RescaleSlope) == ("HU", 1)
    assert values[17, 0, 0] == -1000
    assert abs(values[17, 36:44, 24:32].mean()) < 10
    assert_valid_series(tmp_path / "dicom")


def test_a_stack_without_spacing_says_uncalibrated(tmp_path):
    reconstruct(small_stack(tmp_path / "stack.tif"), tmp_path / "out", input_kind="stack")
    [first, *_], _ = read_series(tmp_path / "out/dicom")
    assert "uncalibrated" in first.DerivationDescription
    assert first.PixelSpacing == [1, 1]
    assert "uncalibrated" in (tmp_path / "out/report.html").read_text("utf-8")
    assert b"uncalibrated" in (tmp_path / "out/tiff/slice_00000.tif").read_bytes()
    assert_valid_series(tmp_path / "out/dicom")


def test_a_derived_series_keeps_patient_place_and_values(patient_series, tmp_path):
    reconstruct(patient_series, tmp_path / "out")
    sources = {one.SOPInstanceUID: one for one in read_series(patient_series)[0]}
    for derived, values in zip(*read_series(tmp_path / "out/dicom"), strict=True):
        source = sources.pop(derived.SourceImageSequence[0].ReferencedSOPInstanceUID)
        for keyword in (
            *("PatientName", "PatientID", "StudyInstanceUID", "StudyDescription"),
            *("FrameOfReferenceUID", "ImagePositionPatient", "ImageOrientationPatient"),
            "LossyImageCompression",
        ):
            assert derived[keyword].value == source[keyword].value
        assert derived.SeriesInstanceUID != source.SeriesInstanceUID
        assert derived.SOPInstanceUID != source.SOPInstanceUID
        assert "LargestImagePixelValue" not in derived
        assert not any(element.is_private for element in derived)
        np.testing.assert_array_equal(values, apply_modality_lut(source.pixel_array, source))
    assert not sources
    assert_valid_series(tmp_path / "out/dicom")


def test_a_region_of_a_tilted_series_stays_in_place(patient_series, tmp_path):
    reconstruct(patient_series, tmp_path / "whole")
    reconstruct(patient_series, tmp_path / "part", region=((10, 30), (5, None)))
    whole, part = (positions_mm(read_series(tmp_path / n / "dicom")[0]) for n in ("whole", "part"))
    np.testing.assert_allclose(part, whole[:, 10:30, 5:], atol=1e-6)


def test_the_report_never_names_the_patient(patient_series, tmp_path):
    folder = patient_series.rename(tmp_path / "Mueller, Zoe 1961-04-02")  # not as in the headers
    reconstruct(folder, tmp_path / "Müller_P-4711")
    page = (tmp_path / "Müller_P-4711/report.html").read_text("utf-8")
    page = (page + str(report_of(tmp_path / "Müller_P-4711"))).casefold()
    words = ("müller", "mueller", "zoë", "p-4711", "1961-04-02")
    assert not [word for word in words if word in page]


def test_a_source_with_steps_finer_than_one_keeps_them(patient_series, tmp_path):
    """Preclinical scanners store 1/cm and the like without naming the unit."""
    for path in patient_series.iterdir():
        source = pydicom.dcmread(path)
        source.RescaleSlope, source.RescaleIntercept = "0.0003", "0"
        del source.RescaleType, source.DerivationDescription
        source.save_as(path)
    reconstruct(patient_series, tmp_path / "out")
    values = read_series(tmp_path / "out/dicom")[1]
    np.testing.assert_allclose(values, read_tiffs(tmp_path / "out/tiff"), atol=0.00015)


@pytest.mark.parametrize(
    ("unit", "air", "solid"),
    [
        *(("1/mm", 0, solid) for solid in (2e-4, 0.02, 0.9, 1.1, 5e4)),
        ("1/pixel", 0, 3e-5),
        ("HU", -1000, 40),
        *(("unknown", air, air + rise) for air, rise in ((0, 1), (-7, 20), (9e3, 2e4), (0, 4e9))),
    ],
)
def test_dcmtk_shows_every_unit_and_ctfix_reads_the_values_back(tmp_path, unit, air, solid):
    y, x = np.mgrid[-1:1:48j, -1:1:48j]
    shade = (np.hypot(y, x) < 0.8) * (1 + 0.3 * x) + np.random.default_rng(0).normal(
        0, 0.01, x.shape
    )
    image = (air + (solid - air) * shade).astype(np.float32)
    TiffSink(tmp_path, VolumeGrid.centred((1, 48, 48), (0.1, 0.1, 0.1)), unit).write(0, image[None])
    reconstruct(tmp_path / "slice_00000.tif", tmp_path / "once")
    reconstruct(tmp_path / "once/dicom", tmp_path / "twice")
    for folder in (tmp_path / "once/dicom", tmp_path / "twice/dicom"):
        volume = opened(folder)[0].volume
        assert volume.unit == unit
        np.testing.assert_allclose(volume.data[:][0], image, atol=1e-3 * (solid - air))
        for options, least_range in ((["+Wi", "1"], 200), (["+Wm"], 250), ([], 60)):
            picture = shown_by_dcmtk(folder / "slice_00000.dcm", *options)
            assert np.corrcoef(picture.ravel(), shade.ravel())[0, 1] > 0.999
            assert np.ptp(picture) > least_range
    assert_valid_series(folder)
