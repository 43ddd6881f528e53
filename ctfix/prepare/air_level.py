"""Deciding whether a scan's margins are air, and so define zero attenuation.

Level margins that read above zero are either air under a wrong flat field, or a medium so much
wider than the detector that it barely curves, such as a water bath. How level they are bounds how
wide that medium would have to be.
"""

import math
from dataclasses import astuple, dataclass

import numpy as np

from ctfix.data import Finding
from ctfix.margins import DIMMEST_AIR
from ctfix.prepare import detector
from ctfix.prepare.air import NEARLY_ALL, NEGLIGIBLE_OFFSET, AirSurvey
from ctfix.settings.profile import Keys
from ctfix.settings.resolve import Settings

USUAL_DIMMING = 0.75  # as a line integral: flats of twice the exposure, or a little more
NOTED = 0.03  # as a line integral: a smaller offset goes unreported
_REMEDY = "Set sample_diameter_mm to say which."


@dataclass(frozen=True)
class AirDecision:
    is_air: bool  # whether the margins are to be set to zero
    error: float  # how far from zero air may then read; infinite if that is unknown
    finding: Finding | None = None


def decide_air_level(
    survey: AirSurvey | None, projections: np.ndarray, contrast: float, settings: Settings
) -> AirDecision:
    """Decide from the ``survey`` of sampled ``projections``, whose shadow has that ``contrast``."""
    negligible, fits = NEGLIGIBLE_OFFSET * contrast, _fits_detector(settings.keys)
    has_white = settings.sources.get("white_level") != "measured"
    is_raw = settings.keys.values != "line_integrals"
    if survey is None or not (has_white or fits or _are_margins_level(survey, contrast)):
        return _decide_without_air(projections, negligible, has_white)
    error, offset = max(negligible, 2 * survey.scatter), float(np.min(survey.levels))
    if not has_white:
        return AirDecision(True, error)
    is_slight = offset < (0.1 * contrast if survey.share > 0.25 else negligible)
    is_sure = fits or is_slight or _is_surely_air(survey, offset)
    if offset > negligible and not fits:
        is_sloping = survey.slope.is_too_steep(3 if is_sure else 1.5, glares=1)
        is_unlike_air = offset > 2 * contrast or survey.share < NEARLY_ALL
        is_unlikely = offset > USUAL_DIMMING and is_unlike_air
        is_impossible = fits is False or (offset > DIMMEST_AIR and not is_slight)
        if is_sloping or is_impossible or (is_unlikely and not is_sure):
            return AirDecision(False, negligible)
    mean = float(np.mean(survey.levels))
    value = f"{math.exp(-mean):.0%} of the open beam" if is_raw else f"{mean:.3g} instead of 0"
    reading = f"The margins beside the sample are level but read {value}"
    if is_sure:
        note = f"Air beside the sample read {value}, which was corrected."
        is_noted = abs(mean) > (NOTED if is_raw else negligible)
        if offset > USUAL_DIMMING and not (fits or is_slight):
            note += " If it is a liquid or a cell and not air, set sample_diameter_mm to its width."
        return AirDecision(True, error, Finding("info", note) if is_noted else None)
    if offset < USUAL_DIMMING:
        text = (
            f"{reading}. They were taken as air. If the sample lies in something wider than the "
            f"detector, its values are too low. {_REMEDY}"
        )
        return AirDecision(True, error, Finding("warn", text))
    text = (
        f"{reading}, so values are too high. Either the flats had a longer exposure, or the sample "
        f"lies in something wider than the detector. {_REMEDY}"
    )
    return AirDecision(False, math.inf, Finding("warn", text))


def _fits_detector(keys: Keys) -> bool | None:
    """Whether the sample is narrower than the detector, if its diameter is given."""
    if not (keys.sample_diameter_mm and keys.pixel_mm and keys.columns):
        return None
    geometry = detector.ideal_projector(keys, np.arange(2.0)).geometry
    return keys.sample_diameter_mm < keys.columns * geometry.pitch_at_axis_mm


def _are_margins_level(survey: AirSurvey, contrast: float) -> bool:
    """Whether the margins slope little against the shadow, the only scale without a white level."""
    slope = survey.slope
    is_sloping = slope.is_too_steep(3, glares=1) and slope.value > contrast / 20
    return bool(not is_sloping and slope.value + slope.error < contrast / 2 and survey.share > 0.2)


def _is_surely_air(survey: AirSurvey, offset: float) -> bool:
    """Whether the margins are too level for any plausible medium that attenuates by ``offset``."""
    if survey.share < NEARLY_ALL:
        return False
    if survey.width < 0.15 and offset < USUAL_DIMMING:  # the sample was made to fit the detector
        return True
    value, error, glare = map(float, astuple(survey.slope))
    # At the edge, a centred cylinder of k detector widths has the slope depth / (k² - 1).
    return max(value - glare, 0) + 2 * error < offset / ((2 + 3 * offset) ** 2 - 1)


def _decide_without_air(projections: np.ndarray, negligible: float, has_white: bool) -> AirDecision:
    """Change nothing, but warn if the white level is unknown or plainly too low."""
    if not has_white:
        text = (
            "There are no flats and no clear air beside the sample, so the brightest pixels "
            "were taken as air and values may be too low. Set white_level."
        )
        return AirDecision(False, math.inf, Finding("warn", text))
    brightest = float(np.percentile(projections, 5))
    if brightest > -NOTED - 2 * negligible - 2 * float(np.median(np.abs(np.diff(projections)))):
        return AirDecision(False, negligible)
    text = (
        f"Parts of the views read {-brightest:.2g} below zero attenuation, and there is no clear "
        "air beside the sample to correct that by, so values are too low. Take flats with the "
        "views' exposure and tube current."
    )
    return AirDecision(False, math.inf, Finding("warn", text))
