"""What preparation hands on, and the choice of slices that scans and stacks share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctfix.data import Finding, Projections, Volume
from ctfix.errors import InputError
from ctfix.settings.resolve import Settings

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """The result of `prepare`: the data to correct and reconstruct, and what was learnt of them."""

    subject: Projections | Volume
    settings: Settings  # including the values that were measured
    findings: tuple[Finding, ...]
    measures: dict[str, Any]  # the report's "preparation"
    first_slice: int  # where the subject starts in the whole, binned, volume
    headers: "tuple[Dataset, ...]" = ()  # per slice of the subject, if it came from DICOM


def choose_slices(path: Path, slices: slice | None, count: int, binned_count: int) -> slice:
    """Convert ``slices`` of ``count`` unbinned slices to the binned slices that cover them."""
    start, stop, _ = (slices or slice(None)).indices(count)
    if start >= stop:
        raise InputError(f"{path}: has slices 0:{count}, and --slices chooses none of them.")
    binning = max(1, round(count / binned_count))
    return slice(min(start // binning, binned_count - 1), min(-(-stop // binning), binned_count))
