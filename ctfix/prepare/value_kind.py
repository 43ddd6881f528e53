"""Whether a scan's stored values are counts, transmission or line integrals."""

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.prepare.consistency.horizontal_axis import FEWEST_ROWS, vertical_motion
from ctfix.prepare.frame_sample import FrameSample, sample_frames
from ctfix.scan import Scan, Stack
from ctfix.settings.missing_keys import MissingKeysError
from ctfix.settings.profile import Keys, UserSettings
from ctfix.settings.resolve import Settings, resolve

# Transmission stays below the first of these, and counts in air exceed the second.
MAX_TRANSMISSION, MIN_COUNTS = 1.6, 20.0
_NAME_VALUES = "--set values=counts, --set values=transmission or --set values=line_integrals"


def resolve_fully(source: Scan | Stack, user: UserSettings) -> tuple[Settings, list[Finding]]:
    """As `resolve`, but a refusal for lacking keys also names ``values`` if that will be needed."""
    try:
        return resolve(source, user)
    except MissingKeysError as error:
        scan, user = error.scan, error.user
        present = np.delete(np.arange(len(scan.frames)), scan.absent_views)
        if "values" not in {**scan.hints, **scan.metadata, **user.values} and present.size:
            sample = sample_frames(scan.frames.take(present))
            try:
                detect_value_kind(scan, user.keys, sample, [])
            except InputError:
                error.keys.append("values")
        raise


def detect_value_kind(scan: Scan, keys: Keys, sample: FrameSample, findings: list[Finding]) -> str:
    """The key ``values``, from the shape of the shadow. Raises `InputError` if it is unclear.

    Air is the brightest thing in counts and transmission, and zero in line integrals.
    """
    low, high = np.percentile(sample.values, [1, 99.5])
    could_count = sample.is_integer or high > MIN_COUNTS
    profile = sample.values.mean(axis=(0, 1))
    edge = max(1, len(profile) // 25)
    sides = np.array([np.median(profile[:edge]), np.median(profile[-edge:])])
    span = max(np.ptp(np.percentile(profile, [2, 98])), 1e-3 * abs(high))
    # The sample is thickest near the axis, whether or not there is air beside it.
    bulge = (np.mean(profile[edge:-edge]) - sides.mean()) / max(span, 1e-30)
    if scan.flats:  # unless they are left over from a normalisation, or mere placeholders
        first_flats = scan.flats[min(scan.flats)]
        is_counts = could_count or (np.nanmedian(first_flats[:1]) < 100 and bulge < 0.25)
    else:
        is_counts = sample.is_integer and "white_level" in scan.metadata
    if is_counts or (could_count and bulge < (0.1 if sample.is_integer else -0.1)):
        return "counts"
    if bulge < -0.1 and low > -0.05 and high < MAX_TRANSMISSION:
        return "transmission"
    is_zero_beside = np.abs(sides).min() <= 0.1 * high
    if not sample.is_integer and bulge > 0 and is_zero_beside:
        return "line_integrals"
    is_only_reading = not could_count and high > MAX_TRANSMISSION and bulge > -0.1
    if is_only_reading or (not sample.is_integer and bulge > 0.25):
        text = "The values were taken as line integrals although they are not zero at the edges."
        findings.append(Finding("info", f"{text} Set the key values to be sure."))
        return "line_integrals"
    if len(sample.rows) >= FEWEST_ROWS and vertical_motion(sample.values) > 2:
        one, other = ((keys.turn_frames_deg + turn) % 360 for turn in (90, 270))
        raise InputError(
            f"{scan.path}: its shadow moves up and down, so the rotation axis seems to lie along "
            f"the detector's rows.\nAdd --set turn_frames_deg={one} or {other}, whichever puts "
            f"the sample's top at the top. If the axis is upright, add {_NAME_VALUES}."
        )
    raise InputError(
        f"{scan.path}: cannot tell what its values, from {low:.4g} to {high:.4g}, are.\n"
        f"Add {_NAME_VALUES}. If the rotation axis lies along the detector's rows, add --set "
        "turn_frames_deg=90 or 270."
    )
