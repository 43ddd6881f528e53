"""What files say about a volume, beyond its voxels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str  # of the sample, which stands in for the patient when the source is not DICOM
    derivation: str
    value_range: tuple[float, float]  # both ranges are in the volume's unit
    display_range: tuple[float, float]
    padding: float | None = None  # the value of what is not image; ``value_range`` leaves it out
    top_mm: float = 0.0  # z of the first slice
    whole_shape: tuple[int, int]  # rows and columns of the grid that is centred on the axis
    skipped: tuple[int, int] = (0, 0)  # its rows and columns before the first voxel
    kvp: float | None = None
    water_per_mm: float | None = None
    sources: "Sequence[Dataset]" = ()  # per slice, if the source is DICOM

    @property
    def full_range(self) -> tuple[float, float]:
        """Of the values and the padding."""
        values = (*self.value_range, *([] if self.padding is None else [self.padding]))
        return min(values), max(values)
