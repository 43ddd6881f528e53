"""The source's brightness in each view, from air beside the sample where there is any."""

from dataclasses import dataclass

import numpy as np

from ctfix.blocks.spans import spread
from ctfix.blocks.workspace import Workspace
from ctfix.prepare.passes import in_pieces
from ctfix.scan import Frames

BAND_ROWS = 16
SPELLS = 20
LEVEL = 0.002  # rise over depth from strip to strip, as in a rod four times the field's width
MAX_DIMMING = 0.75  # as a line integral: flats of twice the exposure, or a little more
BLANK_SHARE = 0.05  # of the usual brightness, below which the beam was off


@dataclass(frozen=True)
class Flux:
    relative: np.ndarray | None  # per view; None where no air is seen
    blank_views: np.ndarray
    drift: float | None = None  # peak to peak over the mean, without the noise


def measure_flux(lines: Frames, work: Workspace, has_white: bool) -> Flux:
    """Unless the scan ``has_white``, its brightest pixels stand for air and nothing is flat."""
    width = lines.shape[2]
    strip, skip = max(2, width // 64), width // 200
    inwards = skip + np.arange(max(2 * strip, width // 8))
    columns = np.array([inwards, width - 1 - inwards])
    band, thickest = _clearest_band(lines, columns[:, : 2 * strip])

    def summarise(_: slice, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        profiles = block.mean(axis=1)
        return profiles[:, columns], np.percentile(profiles, 2, axis=1)

    pieces = in_pieces("Measuring flux", lines, band, work, summarise)
    margins, clearest = (np.concatenate(each) for each in zip(*pieces, strict=True))
    # A truncated plate seen edge-on is dark too, but is reached gradually.
    usual = np.median(clearest[clearest < clearest.min() - np.log(BLANK_SHARE)])
    is_blank = clearest > usual - np.log(BLANK_SHARE)
    if np.any(~is_blank & (clearest > usual + 1)):
        is_blank[:] = False

    views, blank_views = np.flatnonzero(~is_blank), np.flatnonzero(is_blank)
    levels, noises = [], []
    for side in margins[views].swapaxes(0, 1):
        if air := _air(side, strip, thickest, has_white):
            is_clear, noise = air
            level = side[is_clear, : 2 * strip].mean(axis=1)
            levels.append(np.interp(np.arange(len(lines)), views[is_clear], level))
            noises.append(noise / 2)
    # Flux is common to both sides: a side that differs sees something that moves.
    if not levels or np.std(levels[0] - levels[-1]) > 4 * max(noises) + 0.3 * np.std(levels) + 1e-3:
        return Flux(None, blank_views)
    # A side that reads more than the other is not clear after all.
    least = min(map(np.mean, levels))
    level = np.mean([level for level in levels if level.mean() < least + 0.02], axis=0)
    trend = np.exp(-_spells(level))
    if np.std(level) < 2 * max(noises) + 5e-4:  # following it would only add noise
        level.fill(level.mean() if abs(level.mean()) > 2e-3 else 0)
    return Flux(np.exp(-level).astype(np.float32), blank_views, float(np.ptp(trend) / trend.mean()))


def _air(
    side: np.ndarray, strip: int, thickest: float, has_white: bool
) -> tuple[np.ndarray, float] | None:
    """The views in which a margin ``[view, column inwards]`` is air, and their noise.

    Air is level, however bright the source. A sample thickens inwards, in proportion to its depth.
    """
    outer, inner = side[:, :strip].mean(axis=1), side[:, strip : 2 * strip].mean(axis=1)
    level, slope = (outer + inner) / 2, inner - outer
    noise = 1.05 * float(np.median(np.abs(np.diff(slope))))
    is_clear = np.abs(slope - np.median(slope)) < 4 * noise + 1e-3
    if is_clear.mean() <= 0.9 or np.median(level) > 0.3 * thickest:
        return None
    # Whatever turns in the margin changes its slope from one spell of the scan to the next.
    chance = 1.7 * noise * np.sqrt(SPELLS / len(slope))
    if np.std(_spells(slope[is_clear])) > LEVEL * np.std(level) + chance + 1e-4:
        return None
    depth, rise = np.percentile(level, 2), np.median(slope)
    if depth < (0.03 if has_white else 0.15):
        is_air = -0.01 - noise < rise < min(0.01, 0.02 * thickest) + noise / 2
    else:
        is_air = has_white and depth < MAX_DIMMING and _is_level(side[is_clear].mean(axis=0), strip)
    return (is_clear, noise) if is_air else None


def _is_level(margin: np.ndarray, strip: int) -> bool:
    """Beyond doubt, over all that lies clear of the sample; noise must not pass for it."""
    depth, scatter = margin[: 2 * strip].mean(), np.median(np.abs(np.diff(margin)))
    is_near = np.abs(margin - depth) < 0.1 * depth + 4 * scatter
    run = margin[: max(2 * strip, np.argmin([*is_near, False]) - strip)]
    rise, doubt = np.polyfit(np.linspace(0, 1, len(run)), run, 1)[0], 9 * scatter / len(run) ** 0.5
    return bool(abs(rise) + doubt < LEVEL * depth * len(run) / strip + 0.002)


def _spells(per_view: np.ndarray) -> np.ndarray:
    return np.array([part.mean() for part in np.array_split(per_view, min(len(per_view), SPELLS))])


def _clearest_band(lines: Frames, columns: np.ndarray) -> tuple[slice, float]:
    """The rows whose margins hold least of the sample, and a typical large line integral."""
    height = lines.shape[1]
    starts = spread(max(height - BAND_ROWS, 0) + 1, 5)
    bands = [slice(int(start), min(start + BAND_ROWS, height)) for start in starts]
    profiles = np.stack([lines.read(spread(len(lines), 8), band).mean(axis=1) for band in bands])
    covered = np.abs(profiles[:, :, columns].mean(axis=-1)).max(axis=1).min(axis=-1)
    return bands[covered.argmin()], float(np.percentile(profiles, 99))
