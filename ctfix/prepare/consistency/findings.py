"""What the user is told when the data do not fit the geometry."""

import math
from pathlib import Path

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import Settings

_CONFIRM_HAND = (
    "The volume's hand is unconfirmed: it may be a mirror image. Check once with a sample of known "
    "hand, and put rotation and flip_columns in your profile."
)


def other_rotation(keys: Keys) -> str:
    return "clockwise" if keys.rotation == "counterclockwise" else "counterclockwise"


def wrong_direction(path: Path, settings: Settings, stated: float, other: float) -> InputError:
    keys, source = settings.keys, settings.sources.get("rotation", "default")
    flip, other_flip = ("true", "false") if keys.flip_columns else ("false", "true")
    return InputError(
        f"{path}: the data contradict rotation={keys.rotation} ({source}): "
        f"opposite rays differ by {stated:.1%} of their detail, against {other:.1%} "
        "the other way.\n"
        "Two keys make the image sharp, and the wrong one mirrors it, which the data cannot show. "
        "So first watch the stage from above, or scan a sample of known hand.\n"
        f"If the sample turns {other_rotation(keys)} as the angle grows: "
        f"--set rotation={other_rotation(keys)} --set flip_columns={flip}\n"
        f"If it does turn {keys.rotation}, the columns run the other way: "
        f"--set rotation={keys.rotation} --set flip_columns={other_flip}"
    )


def direction_reversed(settings: Settings) -> Finding:
    keys = settings.keys
    return Finding(
        "warn",
        f"The data show rotation={other_rotation(keys)}, which was used, and not the "
        f"{keys.rotation} {settings.sources['rotation']}. {_CONFIRM_HAND}",
    )


def direction_assumed(settings: Settings) -> Finding:
    assumed = f"rotation={settings.keys.rotation} is {settings.sources['rotation']}"
    return Finding("info", f"{assumed}, and the data do not contradict it. {_CONFIRM_HAND}")


def last_view_repeated(settings: Settings, arc_deg: float) -> Finding:
    return Finding(
        "info",
        f"The last view lies at {settings.keys.arc_deg:g} degrees, not one step before, so "
        f"arc_deg={arc_deg:g} was used.",
    )


def arc_measured(settings: Settings, arc_deg: float) -> Finding:
    advice = "Check that no frames are missing at either end; if none are, correct arc_deg."
    if abs(arc_deg) > abs(settings.keys.arc_deg or 0):
        advice = "Correct arc_deg, or give the stage's own angles as angles_file."
    return Finding(
        "warn",
        f"arc_deg is {settings.keys.arc_deg:g} ({settings.sources.get('arc_deg')}), but the views "
        f"span {arc_deg:g} degrees, which was used. {advice}",
    )


def arc_doubted(settings: Settings, arc_deg: float, is_slight: bool) -> Finding:
    return Finding(
        "info" if is_slight else "warn",
        f"The angles span {settings.keys.arc_deg:g} degrees ({settings.sources.get('arc_deg')}) "
        f"and were used, but the views agree better with {arc_deg:g}. Compare a slice made with "
        f"--set arc_deg={arc_deg:g}.",
    )


def wrong_fan(keys: Keys, stated: float, fitted: float, is_slight: bool) -> Finding:
    """``stated`` and ``fitted`` are tangents of half the fan angle."""
    stated_deg, fitted_deg = (2 * math.degrees(math.atan(abs(fan))) for fan in (stated, fitted))
    if keys.beam == "parallel":
        return Finding(
            "warn",
            f"The beam is taken as parallel, but the rays fan out by about {fitted_deg:.0f} "
            "degrees, so edges away from the axis are blurred. Set beam, source_to_axis_mm, "
            "source_to_detector_mm and pixel_mm.",
        )
    ratio = float(f"{abs(fitted / stated):.2g}")
    size = f"about {ratio:g} times as wide" if fitted_deg > 1 else "next to parallel"
    return Finding(
        "info" if is_slight else "warn",
        f"pixel_mm and source_to_detector_mm make a fan of {stated_deg:.3g} degrees, but the data "
        f"show one {size}, so edges away from the axis are blurred and the scale may be wrong. "
        "Check that both are in mm, and that pixel_mm is the pitch at the detector, with any "
        "binning.",
    )


def on_its_side(keys: Keys, turn_deg: int) -> Finding:
    value, other = ((keys.turn_frames_deg + turn_deg + more) % 360 for more in (0, 180))
    also = "" if keys.beam == "parallel" else f" with rotation={other_rotation(keys)}"
    return Finding(
        "fail",
        "The rotation axis lies along the detector's rows, so these slices mean nothing. Add --set "
        f"turn_frames_deg={value}; if the volume is then upside down, use {other}{also}.",
    )


def out_of_order() -> Finding:
    return Finding(
        "warn",
        "Many views do not resemble those at the next angles, so the slices cannot be trusted. "
        "Most likely the frames are not in the order of their angles: check that, or give each "
        "frame's angle in angles_file. Otherwise frames are spoilt, or the sample kept moving.",
    )


def views_jump(after_views: list[int]) -> Finding:
    more = f", and {len(after_views) - 1} more times" if len(after_views) > 1 else ""
    return Finding(
        "warn",
        f"The shadow changes by several steps at once near view {after_views[0]}{more}, so "
        "features are doubled or bent. Frames are missing there, or the sample slipped. Look for "
        "the missing frames, or give each frame's angle in angles_file.",
    )


def turns_disagree(misfit: float, shift_pixels: float) -> Finding:
    ways = [f"lie {abs(shift_pixels):.1f} pixels apart sideways"] * (abs(shift_pixels) > 0.5)
    ways += [f"differ by {_share(misfit)}"] * (misfit > 0.01 or not ways)
    return Finding(
        "warn",
        f"The turns disagree: views at the same angle {' and '.join(ways)}, so features are "
        "smeared. The scan is helical, which ctfix cannot reconstruct, or the sample drifted or "
        "changed. Use one circular turn.",
    )


def ends_do_not_meet(keys: Keys, misfit: float) -> Finding:
    other = "the beam is not parallel, or " if keys.beam == "parallel" else ""
    return Finding(
        "warn",
        f"The last views should mirror the first, but differ by {_share(misfit)}. Most likely "
        f"frames are missing at the end, or the {keys.views} that are there do not span "
        f"arc_deg={keys.arc_deg:g}. Count the frames and check arc_deg; if both are right, "
        f"{other}the sample moved.",
    )


def unexplained(misfit: float) -> Finding:
    return Finding(
        "warn",
        f"Opposite rays differ by {_share(misfit)}, far more than their noise, and the data do not "
        "show why. Check arc_deg, that the frames are in order and complete, that the steps were "
        "even (or give angles_file), and that the sample neither moved nor rose, as in a helical "
        "scan.",
    )


def _share(misfit: float) -> str:
    return f"{min(misfit, 1):.0%} of their detail"
