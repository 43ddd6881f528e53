"""What every correction is asked and what it answers.

`ctfix.truncation` and `ctfix.metal` each export ``METHODS`` and a `Correction` named ``correct``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ctfix.blocks.workspace import Workspace
from ctfix.data import Outcome, Projections, Volume

Subject = Projections | Volume


@dataclass(frozen=True, kw_only=True)
class Request:
    """The user's choices, and what they know of the scan."""

    method: str = "auto"
    weights: Path | None = None
    kvp: float | None = None
    water_per_mm: float | None = None
    sample_diameter_mm: float | None = None


# Projections may come back as projections or as a volume on their grid. Where there is nothing
# to correct, the subject itself comes back.
Correction = Callable[[Subject, Workspace, Request], tuple[Subject, Outcome]]
