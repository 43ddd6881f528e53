"""What the user asked for, as plain values that can be sent to another process."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

CorrectionName = Literal["truncation", "metal"]
Format = Literal["tiff", "tiff16", "dicom"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that ``reconstruct``, ``truncation``, ``metal`` and ``batch`` share."""

    profile: str | None = None
    settings: tuple[str, ...] = ()  # each KEY=VALUE
    formats: tuple[Format, ...] = ("tiff", "dicom")
    window: tuple[float, float] | None = None
    engine: str = "auto"
    slices: str | None = None
    binning: int = 1
    memory: str | None = None
    input_kind: Literal["projections", "stack"] | None = None
    weights: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """One input, and the result to make of it."""

    source: Path
    output: Path
    corrections: tuple[CorrectionName, ...] = ()
    method: str = "auto"
    options: Options = field(default_factory=Options)
    overwrite: bool = False
