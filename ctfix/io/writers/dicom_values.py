"""Chooses the scale between a DICOM series' 16-bit levels and its values."""

import math
from dataclasses import dataclass
from typing import Self

from ctfix.data import Unit
from ctfix.io.writers.scale import Scale
from ctfix.io.writers.sink import Description

_WIDEST_RESCALED = 2**30  # DCMTK holds rescaled values in 32-bit integers


@dataclass(frozen=True)
class ValueScale:
    """One series' levels, their true values, and the rescaled values that viewers show.

    DCMTK drops the fraction of a rescaled value, so attenuations of 0.02/mm would all be black.
    Small values are therefore rescaled in a smaller unit, such as 1e-6/mm. The true scale is in
    the Real World Value Mapping, which DICOM provides for this.
    """

    unit: Unit
    true: Scale  # from levels to ``unit``
    of_volume: Scale  # the same levels, to the volume's own unit
    exponent: int  # rescaled values are the true ones times ten to this power
    window: tuple[float, float]  # in ``unit``
    top_level: int
    padding_level: int | None

    @classmethod
    def choose(cls, description: Description) -> Self:
        """A scale that covers all values and the padding. HU are written where water is known."""
        unit, gain, offset = description.unit, 1.0, 0.0
        if unit == "1/mm" and description.water_per_mm:
            unit, gain, offset = "HU", 1000 / description.water_per_mm, -1000.0

        def converted(values: tuple[float, float]) -> tuple[float, float]:
            return values[0] * gain + offset, values[1] * gain + offset

        low, high = converted(description.full_range)
        window = converted(description.display_range)
        slopes = (float(source.get("RescaleSlope") or 1) for source in description.sources)
        has_whole_steps = unit == "HU" and all(slope.is_integer() for slope in slopes)
        true = Scale.covering(low, high, finest_slope=1 if has_whole_steps else 0)
        own = Scale(true.slope / gain, (true.intercept - offset) / gain)
        lowest, highest = map(own.level, description.value_range)
        padding = None if description.padding is None else own.level(description.padding)
        return cls(
            unit=unit,
            true=true,
            of_volume=own,
            exponent=0 if unit == "HU" else _exponent(low, high, window[1] - window[0]),
            window=window,
            top_level=true.level(high),
            padding_level=None if padding in range(lowest, highest + 1) else padding,
        )

    @property
    def unit_text(self) -> str:
        """The unit of the rescaled values, such as ``1/mm x 1e-6``."""
        return f"{self.unit} x 1e{-self.exponent}" if self.exponent else self.unit

    def rescaled(self, value: float) -> float:
        return float(f"{value * 10.0**self.exponent:.12g}")


def _exponent(low: float, high: float, window_width: float) -> int:
    """The multiple of 3 that makes the window at least 1000 wide, as far as 32 bits allow.

    Grey values that are whole numbers already show well, and stay as they are.
    """
    if low == high:
        return 0
    most = 3 * math.floor(math.log10(_WIDEST_RESCALED / max(abs(low), abs(high))) / 3)
    if float(low).is_integer() and float(high).is_integer() and high - low >= 32:
        return min(0, most)
    wanted = 3 * math.ceil(math.log10(1000 / (window_width or high - low)) / 3)
    return min(max(wanted, 0), most)
