"""Slices as one derived CT Image Storage series (DICOM PS3.3, A.3)."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import DataElement, Dataset, FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from ctfix import __version__
from ctfix.geometry import VolumeGrid
from ctfix.io.writers.dicom_values import ValueScale
from ctfix.io.writers.sink import Description, SliceFiles

UTF_8 = "ISO_IR 192"
ORIENTATION = [1, 0, 0, 0, -1, 0]  # columns along +x, rows along -y
PREAMBLE = bytes(128) + b"DICM"

# Required, but may be empty.
ALWAYS_PRESENT = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("PositionReferenceIndicator", "KVP", "AcquisitionNumber", "SliceThickness"),
)
# What is still true of a corrected series. Private tags, padding values and icons are not.
KEPT_FROM_SOURCE = (
    *ALWAYS_PRESENT,
    *("StudyInstanceUID", "StudyDescription", "FrameOfReferenceUID", "BodyPartExamined"),
    *("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight", "BurnedInAnnotation"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("LongitudinalTemporalInformationModified", "ContrastBolusAgent", "ConvolutionKernel"),
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
    "GantryDetectorTilt",
)
PLANE = ("ImageOrientationPatient", "PixelSpacing", "SliceThickness")


class DicomSink(SliceFiles):
    """Writes a series with one scale for all its values.

    If the source is DICOM, its headers place each slice, and the grid's origin is measured from
    the first voxel of the source's slice.
    """

    def __init__(self, folder: Path, grid: VolumeGrid, description: Description) -> None:
        scale = ValueScale.choose(description)
        record = {"unit": scale.unit, **asdict(scale.true), "rescaled_unit": scale.unit_text}
        super().__init__(folder, ".dcm", grid.slices, **record)
        shared = _study_attributes(description)
        shared.update(_image_attributes(grid))
        shared.update(_value_attributes(scale))
        shared.update(_provenance(description.derivation, scale.unit_text, grid.is_calibrated))
        if description.sources:
            shared.update(_kept_attributes(description.sources[0], description.unit))
        self._grid, self._sources, self._scale = grid, description.sources, scale.of_volume
        self._shared = _encode(shared)  # once, since encoding attributes is most of the work

    def encode(self, index: int, image: np.ndarray) -> list[bytes]:
        own = _dataset(SOPInstanceUID=generate_uid(prefix=None), InstanceNumber=index + 1)
        own.add_new("PixelData", "OW", self._scale.levels(image).tobytes())
        if self._sources:
            own.update(_source_attributes(self._sources[index]))
        own.ImagePositionPatient = _decimals(*self._first_voxel_mm(index))

        meta = FileMetaDataset()
        meta.MediaStorageSOPClassUID = CTImageStorage
        meta.MediaStorageSOPInstanceUID = own.SOPInstanceUID
        meta.TransferSyntaxUID = ExplicitVRLittleEndian
        head = DicomBytesIO()
        write_file_meta_info(head, meta)
        elements = self._shared | _encode(own)
        return [PREAMBLE, head.getvalue(), *(elements[tag] for tag in sorted(elements))]

    def _first_voxel_mm(self, index: int) -> np.ndarray:
        x, y, z = self._grid.take_slices(index, index + 1).origin_mm
        if not self._sources:
            return np.array([x, y, z]) + 0.0  # turns -0 into 0
        source = self._sources[index]
        right, down = np.array(source.ImageOrientationPatient, float).reshape(2, 3)
        return np.array(source.ImagePositionPatient, float) - y * down + x * right


def _study_attributes(description: Description) -> Dataset:
    """Patient, study and series, as they are when no DICOM source says otherwise."""
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    identity = _dataset(**dict.fromkeys(ALWAYS_PRESENT))
    identity.SpecificCharacterSet, identity.SOPClassUID = UTF_8, CTImageStorage
    identity.Modality, identity.ImageLaterality, identity.SeriesNumber = "CT", "U", 1
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(identity, keyword, generate_uid(prefix=None))
    identity.SeriesDate = identity.ContentDate = date
    identity.SeriesTime = identity.ContentTime = time
    identity.KVP = _decimals(description.kvp) if description.kvp else None
    if not description.sources:
        identity.PatientName = identity.PatientID = _text(description.name)
        identity.StudyDate, identity.StudyTime, identity.StudyID = date, time, "1"
    return identity


def _image_attributes(grid: VolumeGrid) -> Dataset:
    slice_mm, row_mm, column_mm = grid.spacing_mm
    return _dataset(
        Rows=grid.shape[1],
        Columns=grid.shape[2],
        PixelSpacing=_decimals(row_mm, column_mm),
        SliceThickness=_decimals(slice_mm),
        ImageOrientationPatient=ORIENTATION,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        PixelRepresentation=0,
    )


def _value_attributes(scale: ValueScale) -> Dataset:
    """The attributes that turn levels into values, and values into greys."""
    dark, bright = scale.window
    # Without a window, viewers spread their greys over all the levels that the bits allow.
    bits = min(max((scale.top_level + 1).bit_length(), 12), 16)
    values = _dataset(
        BitsStored=bits,
        HighBit=bits - 1,
        RescaleSlope=_decimals(scale.rescaled(scale.true.slope)),
        RescaleIntercept=_decimals(scale.rescaled(scale.true.intercept)),
        RescaleType="HU" if scale.unit == "HU" else "US",
        WindowCenter=_decimals(scale.rescaled((dark + bright) / 2)),
        WindowWidth=_decimals(max(scale.rescaled(bright - dark), 2)),
    )
    if scale.padding_level is not None:
        values.add_new("PixelPaddingValue", "US", scale.padding_level)
    if scale.exponent:
        unit = ("/mm", "per millimeter") if scale.unit == "1/mm" else ("1", "no units")
        mapping = _dataset(
            LUTLabel="ctfix",
            LUTExplanation=f"unit: {scale.unit}",
            MeasurementUnitsCodeSequence=_code(*unit, scheme="UCUM"),
            RealWorldValueSlope=scale.true.slope,
            RealWorldValueIntercept=scale.true.intercept,
        )
        mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
        mapping.add_new("RealWorldValueLastValueMapped", "US", (1 << bits) - 1)
        values.RealWorldValueMappingSequence = [mapping]
    return values


def _provenance(text: str, unit: str, is_calibrated: bool) -> Dataset:
    calibration = "" if is_calibrated else ", uncalibrated"
    software = {"Manufacturer": "ctfix", "SoftwareVersions": __version__}
    purpose = _code("109102", "Processing Equipment")
    equipment = _dataset(PurposeOfReferenceCodeSequence=purpose, **software)
    return _dataset(
        ImageType=["DERIVED", "SECONDARY", "AXIAL"],
        SeriesDescription=_text(f"ctfix{calibration}: {text}"),
        DerivationDescription=f"{text}; unit: {unit}{calibration}",
        ContributingEquipmentSequence=[equipment],
        **software,
    )


def _kept_attributes(source: Dataset, unit: str) -> Dataset:
    """The source's patient, study and frame of reference, and its window if that is in HU."""
    kept = _copy(source, KEPT_FROM_SOURCE)
    window = _copy(source, ("WindowCenter", "WindowWidth"))
    if unit == "HU" and len(window) == 2 and np.min(window.WindowWidth) >= 1:
        kept.update(window)
    if "DeidentificationMethodCodeSequence" in kept:
        for code in kept.DeidentificationMethodCodeSequence:
            code.decode()
    elif kept.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethod" not in kept:
        kept.DeidentificationMethod = "Not stated in the source"
    # Viewers list series by number: this one comes after the scanner's own.
    kept.SeriesNumber = 1000 + int(source.get("SeriesNumber") or 0) % 1_000_000
    return kept


def _source_attributes(source: Dataset) -> Dataset:
    """The source slice's plane, and a reference to it."""
    link = _copy(source, (*PLANE, "SliceLocation", "AcquisitionNumber"))
    if not (source.get("SOPClassUID") and source.get("SOPInstanceUID")):
        return link
    reference = _copy(source, ("ReferencedFrameNumber",))
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    reference.PurposeOfReferenceCodeSequence = _code(
        "121322", "Source image for image processing operation"
    )
    link.SourceImageSequence = [reference]
    return link


def _copy(source: Dataset, keywords: Sequence[str]) -> Dataset:
    """Copy those of the attributes that have a valid value, ready to be written in UTF-8."""
    copy = Dataset()
    for element in (source[keyword] for keyword in keywords if keyword in source):
        if element.is_empty:
            continue
        value = element.value
        if element.VR == "DS":
            try:
                value = _decimals(*np.atleast_1d(value))
            except ValueError:  # such as a weight typed as 70,5
                continue
        elif element.VR == "PN":
            value = str(value)  # else it would keep the bytes of the source's character set
        copy.add(DataElement(element.tag, element.VR, value))
    return copy


def _encode(dataset: Dataset) -> dict[int, bytes]:
    encoded = {}
    for element in dataset:
        file = DicomBytesIO()
        file.is_little_endian, file.is_implicit_VR = True, False
        write_data_element(file, element, UTF_8)
        encoded[int(element.tag)] = file.getvalue()
    return encoded


def _dataset(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def _code(value: str, meaning: str, scheme: str = "DCM") -> list[Dataset]:
    return [_dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _decimals(*numbers: float) -> list[str]:
    """Format numbers within the 16 characters of a decimal string, which pydicom does not check."""
    return [format_number_as_ds(float(number)) for number in numbers]


def _text(text: str) -> str:
    """Cut text to 64 bytes, and replace the characters that DICOM uses as separators."""
    plain = re.sub(r"[\\^=\x00-\x1f\x7f]", "_", text)
    return plain.encode(errors="replace")[:64].decode(errors="ignore")
