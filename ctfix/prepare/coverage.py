"""Angular coverage: whether the views measure every line through the field of view."""

import math
from collections.abc import Iterator

import numpy as np

from ctfix.data import Finding
from ctfix.geometry import CircularGeometry
from ctfix.geometry.angles import angular_gaps
from ctfix.prepare.conjugate_rays import Orbit

TOLERATED_DEG = 1.0
PLAINLY_OFFSET = 0.5  # the detector's short side over its long one


def arc_findings(geometry: CircularGeometry) -> Iterator[Finding]:
    """Warn if the arc is under half a turn plus the fan, or an offset detector's is not full."""
    orbit, (short, long) = Orbit.of(geometry.angles_rad), sorted(geometry.reach_columns)
    covered = math.degrees(math.pi + orbit.overlap)
    covered *= len(orbit.views) / max(len(orbit.views) - 1, 1)
    if short < PLAINLY_OFFSET * long and not geometry.is_offset_detector:
        yield Finding(
            "warn",
            f"The detector is offset, which needs a full turn, but the angles leave a gap of "
            f"{360 - covered:.0f} degrees. Only the middle {short / long:.0%} of the field's width "
            "was reconstructed. Look for missing frames, or scan a full turn.",
        )
    needed = 180 + 2 * math.degrees(geometry.fan_angle_rad(geometry.axis_column + short))
    if covered <= needed - TOLERATED_DEG:
        yield Finding(
            "warn",
            f"The scan covers {covered:.1f} degrees and this beam needs {needed:.1f}, so edges in "
            "some directions are missing and values are shaded.",
        )


def gap_findings(geometry: CircularGeometry, is_clockwise: bool) -> Iterator[Finding]:
    """Report gaps between the views, except the part of the circle that a short scan leaves out."""
    gaps = angular_gaps(geometry.angles_rad)
    if geometry.is_offset_detector:
        is_harmless = False
    else:
        is_harmless = len(gaps) < 2
        if geometry.beam == "parallel":
            is_harmless |= not len(angular_gaps(geometry.angles_rad, math.pi))
        gaps = gaps[int(len(gaps) > 0 and _ends_the_scan(gaps[0], geometry.angles_rad)) :]
    if not len(gaps):
        return
    start, width = np.degrees(gaps[0])
    start = start if is_clockwise else -start - width
    text = f"The angles have a gap of {width:.1f} degrees after {start % 360:.1f}"
    text += f", and {len(gaps) - 1} more." if len(gaps) > 1 else "."
    if is_harmless:
        yield Finding("info", f"{text} The opposite views stand in for those missing.")
    else:
        yield Finding(
            "warn",
            f"{text} Edges along those rays are lost or streaked, and a crack in that direction "
            "may not show. Look for the missing frames, or scan again.",
        )


def _ends_the_scan(gap: np.ndarray, angles_rad: np.ndarray) -> bool:
    """Whether the gap lies beyond the last view. In a shuffled order only its width can tell."""
    start, width = gap
    beyond = (start + width / 2 - angles_rad.min()) % math.tau > np.ptp(angles_rad)
    return bool(beyond or width > math.pi / 2)
