"""The source's brightness (flux) in each view, measured in the air beside the sample."""

import numpy as np

from ctfix.margins import fit_margins
from ctfix.prepare.air import air_levels
from ctfix.scan import Frames

BAND_ROWS = 16
PERIODS = 20  # the scan is cut into this many to measure drift without the noise
BLANK_SHARE = 0.05  # of the usual brightness, below which the beam was off


def band_around(row: int, height: int) -> slice:
    """The few rows around ``row`` in which the flux is measured."""
    reach = min(BAND_ROWS // 2, max(height // 16, 2))
    return slice(max(row - reach, 0), min(row + reach, height))


def hold_no_numbers(frames: Frames, band: slice, profiles: np.ndarray) -> np.ndarray:
    """Mask of the views that are all NaN. Repair leaves such a view smooth, so those are reread."""
    roughness = np.abs(np.diff(profiles, 2)).mean(axis=1)
    is_lost = roughness < np.median(roughness) / 10
    for view in np.flatnonzero(is_lost):
        is_lost[view] = not np.isfinite(frames.read(np.array([view]), band)).any()
    return is_lost


def are_blank(profiles: np.ndarray) -> np.ndarray:
    """Mask of the views in which the beam was off, from line integrals ``[view, ...]``."""
    clearest = np.percentile(profiles.reshape(len(profiles), -1), 2, axis=1)
    usual = np.median(clearest[clearest < clearest.min() - np.log(BLANK_SHARE)])
    is_blank = clearest > usual - np.log(BLANK_SHARE)
    # A truncated plate seen edge-on is dark too, but is reached gradually.
    return is_blank & ~np.any(~is_blank & (clearest > usual + 1))


def measure_flux(profiles: np.ndarray, contrast: float) -> tuple[np.ndarray, float] | None:
    """Air's line integral in each view, and the flux's drift (peak to peak over its mean).

    ``profiles`` are ``[view, cell]``, free of shading. Views that show no air are interpolated.
    """
    margins = fit_margins(profiles[:, None], contrast)
    levels, is_air = air_levels(profiles[:, None], margins)
    seen = np.flatnonzero(np.isfinite(levels))
    if not seen.size:
        return None
    levels = np.interp(np.arange(len(profiles)), seen, levels[seen, 0])
    periods = np.array_split(levels, min(len(levels), PERIODS))
    trend = np.exp([levels.min() - period.mean() for period in periods])
    cells = np.median((is_air * margins.cells).sum(axis=-1)[seen])
    # Where the flux varies no more than its measurement, following it would add noise.
    if np.std(levels) < 2 * margins.noise.of_mean() / np.sqrt(cells) + 5e-4:
        levels.fill(levels.mean() if abs(levels.mean()) > 2e-3 else 0)
    return levels, float(np.ptp(trend) / trend.mean())
