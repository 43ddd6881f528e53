"""What a slice's stored numbers mean: their scale, their unit, and which of them are padding."""

import re
from collections.abc import Iterable
from typing import cast

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut

from ctfix.data import Unit
from ctfix.io.readers.units import is_hounsfield

_HIGHEST_AIR_HU = -900


def rescale(stored: np.ndarray, header: Dataset) -> np.ndarray:
    """Convert stored numbers to float32 values in the unit that `unit_of` gives."""
    if header.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, header).astype(np.float32)
    slope, intercept = header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0
    # ctfix rescales small values to large ones for viewers, and states the true scale here.
    for mapping in header.get("RealWorldValueMappingSequence") or ():
        if mapping.get("LUTLabel") == "ctfix":
            slope, intercept = mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept
    values = stored.astype(np.float32)
    values *= np.float32(slope)
    values += np.float32(intercept)
    return values


def unit_of(header: Dataset) -> Unit:
    """The unit of the rescaled values.

    DICOM's default is HU, but many exporters leave out the rescale tags, or fill them with 1 and 0
    for unsigned grey values. Such a scale, which cannot express air, is not HU.
    """
    mappings = header.get("RealWorldValueMappingSequence") or ()
    notes = [header.get("DerivationDescription"), *(one.get("LUTExplanation") for one in mappings)]
    if stated := re.search("unit: (1/mm|1/pixel|HU)", str(notes)):
        return cast(Unit, stated[1])
    if tables := header.get("ModalityLUTSequence"):
        return "HU" if is_hounsfield(tables[0].get("ModalityLUTType") or "HU") else "unknown"
    if header.get("RescaleIntercept") in (None, ""):
        return "unknown"
    if header.get("RescaleType") and header.RescaleIntercept:
        return "HU" if is_hounsfield(header.RescaleType) else "unknown"
    levels = 1 << int(header.get("BitsStored") or 16)
    ends = np.array([0, levels - 1]) - (levels // 2 if header.get("PixelRepresentation") else 0)
    holds_air = rescale(ends, header).min() < _HIGHEST_AIR_HU
    return "HU" if holds_air and is_hounsfield(header.get("RescaleType") or "HU") else "unknown"


def padding_range(header: Dataset) -> tuple[int, int] | None:
    """The lowest and highest stored number that is declared as padding (PS3.3, C.7.5.1.1.2)."""
    stated = (header.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    numbers = [number for number in stated if isinstance(number, int)]
    if not numbers:
        return None
    # Scanners write these 16 bits as signed or unsigned, whichever their pixels are.
    as_pixels = np.array(numbers).astype(np.int16 if header.get("PixelRepresentation") else "u2")
    return int(as_pixels.min()), int(as_pixels.max())


def padding_value(headers: Iterable[Dataset]) -> float | None:
    """The one rescaled value that stands for all the declared padding of a series."""
    for header in headers:
        if limits := padding_range(header):
            return float(rescale(np.array(limits), header)[0])
    return None
