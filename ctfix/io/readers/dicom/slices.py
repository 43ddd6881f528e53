"""The CT slices in one DICOM file: their headers, parsed once, and their values."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, FileDataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.pixels import as_pixel_options, pixel_array

from ctfix.errors import InputError
from ctfix.io.readers.dicom.codecs import decoder_for
from ctfix.io.readers.dicom.values import padding_range, rescale
from ctfix.io.readers.files import reading

# Scanners break small rules of the standard all the time. What matters is raised as an error.
warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.(filereader|valuerep)")

_FRAME_GROUPS = (
    *("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence"),
    *("PixelValueTransformationSequence", "FrameVOILUTSequence", "CTXRayDetailsSequence"),
)
_GROUP_LISTS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_PLANE = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_AXIAL = (1, 0, 0, 0, 1, 0)
_FUNCTIONAL_GROUPS = 0x5200  # the tag group of `_GROUP_LISTS`


@dataclass(frozen=True)
class _PixelData:
    """Where a file's pixels start, and how pydicom is to decode them."""

    offset: int
    syntax: uid.UID
    options: dict[str, Any]


@dataclass(frozen=True)
class Slice:
    path: Path
    header: Dataset
    pixels: _PixelData
    frame: int = 0  # within a file of several

    def values(self, rows: slice, padding_value: float | None) -> np.ndarray:
        """Read rows as rescaled float32 values. Declared padding becomes ``padding_value``."""
        with reading(self.path):
            stored = self._decode()[rows]
            values = rescale(stored, self.header)
            if padding_value is not None and (limits := padding_range(self.header)):
                values[(stored >= limits[0]) & (stored <= limits[1])] = padding_value
            return values

    def _decode(self) -> np.ndarray:
        if self.pixels.syntax.is_deflated:
            return pixel_array(dcmread(self.path, force=True), index=self.frame)
        with self.path.open("rb") as file:
            file.seek(self.pixels.offset)
            decoder = decoder_for(self.pixels.syntax)
            return decoder.as_array(file, index=self.frame, **self.pixels.options)[0]


def slices_in(path: Path, seen: dict[Any, Any]) -> list[Slice]:
    """The CT slices in a file; none in a report, a localiser or a screenshot."""
    with reading(path), path.open("rb") as file:
        whole = dcmread(file, stop_before_pixels=True, force=True)  # the preamble may be missing
        if not _is_ct_image(whole):
            return []
        header = _public_header(whole, seen)
        if "Rows" not in header:
            raise EOFError("it ends before its image")
        pixels = _locate_pixels(whole, file)
        shared, each = (whole.get(name) or [] for name in _GROUP_LISTS)
        headers = [_frame_header(header, [*shared, own], n) for n, own in enumerate(each)]
        count = pixels.options["number_of_frames"]
        if not headers:
            headers = _classic_frame_headers(path, header, count) if count > 1 else [header]
        if len(headers) != count:
            raise InputError(f"{path}: has {count} frames, but the places of {len(headers)}.")
        if lacking := [name for name in _PLANE for own in headers if not own.get(name)]:
            raise InputError(f"{path}: has no {lacking[0]}, so its place and scale are unknown.")
        if pixels.options.get("samples_per_pixel", 1) > 1:
            raise InputError(f"{path}: is a colour picture. Export it with grey values.")
        return [Slice(path, own, pixels, frame) for frame, own in enumerate(headers)]


def _is_ct_image(whole: FileDataset) -> bool:
    kind = whole.file_meta.get("MediaStorageSOPClassUID") or whole.get("SOPClassUID")
    if not kind:
        raise ValueError("it has no DICOM header")
    is_volume = "PixelSpacing" in whole and int(whole.get("NumberOfFrames") or 1) > 1
    is_placed = _PLANE[0] in whole or is_volume
    is_ct = "CT Image" in kind.name or (whole.get("Modality") == "CT" and is_placed)
    return is_ct and "LOCALIZER" not in (whole.get("ImageType") or ())


def _public_header(whole: Dataset, seen: dict[Any, Any]) -> Dataset:
    """Copy the public elements, undecoded. To save memory, equal ones are shared via ``seen``."""
    elements = {}
    for tag, element in whole.items():
        if not tag.is_private and tag.group != _FUNCTIONAL_GROUPS:
            if isinstance(element, RawDataElement):
                key = int(tag), element.VR, element.value, element.is_little_endian
                element = seen.setdefault(key, element)
            elements[element.tag] = element
    return Dataset(elements)


def _locate_pixels(whole: FileDataset, file: BinaryIO) -> _PixelData:
    """Locate the pixel data, the element at which parsing has just stopped in ``file``."""
    start, head = file.tell(), file.read(8)
    # An explicit VR adds 4 bytes. Without one, the length lies here, and never spells a VR.
    offset = file.seek(start + (12 if head[4:6] in (b"OB", b"OW", b"UN") else 8))
    syntax = _transfer_syntax(whole)
    options = as_pixel_options(whole, pixel_keyword="PixelData", pixel_vr="OW")
    count = options["number_of_frames"]
    # Without a table of offsets, pydicom would walk through the whole file for each frame.
    if count > 1 and syntax.is_encapsulated and not parse_basic_offsets(file):
        found, starts = parse_fragments(file)
        if found == count:
            file.seek(starts[-1] + 4)
            lengths = [*(np.diff(starts) - 8).tolist(), int.from_bytes(file.read(4), "little")]
            options["extended_offsets"] = [each - starts[0] for each in starts], lengths
    return _PixelData(offset, syntax, options)


def _transfer_syntax(whole: FileDataset) -> uid.UID:
    is_implicit, is_little_endian = whole.original_encoding
    explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
    found = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return whole.file_meta.get("TransferSyntaxUID") or found


def _classic_frame_headers(path: Path, whole: Dataset, count: int) -> list[Dataset]:
    """A header for each frame of a file without functional groups, as dental programs export.

    The frames follow each other along the normal, from the one position that the file states.
    """
    offsets = np.atleast_1d(whole.get("GridFrameOffsetVector") or whole.get("SliceLocationVector"))
    if len(offsets) != count:
        step_mm = whole.get("SpacingBetweenSlices")
        if not step_mm and "FrameTime" not in whole:  # else they show one slice over time
            step_mm = whole.get("SliceThickness")
        if not step_mm:
            raise InputError(
                f"{path}: has {count} frames, but no SpacingBetweenSlices that would place them. "
                "Export the volume with one file for each slice."
            )
        offsets = float(step_mm) * np.arange(count)
    orientation = np.array(whole.get("ImageOrientationPatient") or _AXIAL, float)
    origin = np.array(whole.get("ImagePositionPatient") or (0, 0, 0), float)
    normal, headers = np.cross(orientation[:3], orientation[3:]), []
    for frame, offset in enumerate(offsets - offsets[0]):
        header = _frame_header(whole, [], frame)
        header.add_new("ImagePositionPatient", "DS", (origin + offset * normal).tolist())
        header.add_new("ImageOrientationPatient", "DS", orientation.tolist())
        header.pop("SliceLocation", None)
        if header.get("SOPClassUID") == uid.CTImageStorage:  # this class has no frame numbers
            del header.ReferencedFrameNumber
        headers.append(header)
    return headers


def _frame_header(whole: Dataset, groups: list[Dataset], frame: int) -> Dataset:
    """One frame of an enhanced file, described as a classic file would be."""
    elements = dict(whole.items())
    for group in groups:
        for name in _FRAME_GROUPS:
            for item in group.get(name) or ():
                elements.update(item.items())
    header = Dataset(elements)
    header.add_new("ReferencedFrameNumber", "IS", frame + 1)
    return header
