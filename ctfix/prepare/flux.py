"""The source's brightness in each view, from air beside the sample where there is any."""

from dataclasses import dataclass

import numpy as np

from ctfix.blocks.workspace import Workspace
from ctfix.prepare.passes import in_pieces, spread
from ctfix.scan import Frames

BAND_ROWS = 16
BLANK_SHARE = 0.05  # of the usual brightness, below which the beam was off


@dataclass(frozen=True)
class Flux:
    relative: np.ndarray | None  # per view; None where no air is seen
    is_steady: bool  # to within the noise of this measure
    blank_views: np.ndarray
    drift: float | None = None  # peak to peak over the mean, without the noise


def measure_flux(lines: Frames, work: Workspace, air_tolerance: float) -> Flux:
    """``air_tolerance`` is the largest line integral that clear air may show at its brightest."""
    width = lines.shape[2]
    strip, skip = max(2, width // 64), width // 200
    outer, inner = (np.arange(strip) + skip + start for start in (0, strip))
    columns = np.array([[outer, inner], [width - 1 - outer, width - 1 - inner]])
    band, thickest = _clearest_band(lines, columns)

    def summarise(_: slice, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        profiles = block.mean(axis=1)
        return profiles[:, columns].mean(axis=-1), np.percentile(profiles, 2, axis=1)

    pieces = in_pieces("Measuring flux", lines, band, work, summarise)
    strips, clearest = (np.concatenate(each) for each in zip(*pieces, strict=True))
    # A truncated plate seen edge-on is dark too, but is reached gradually.
    usual = np.median(clearest)
    is_blank = clearest > usual - np.log(BLANK_SHARE)
    if np.any(~is_blank & (clearest > usual + 1)):
        is_blank[:] = False

    views = np.flatnonzero(~is_blank)
    levels, noises = [], []
    for outside, inside in strips[views].transpose(1, 2, 0):
        # Air is level. Where the sample reaches a side, the inner strip sees more of it.
        slope = inside - outside
        noise = 1.05 * float(np.median(np.abs(np.diff(slope))))
        is_clear = np.abs(slope - np.median(slope)) < 4 * noise + 1e-3
        level = (outside + inside) / 2
        is_air = np.percentile(level, 2) < air_tolerance and np.median(level) < 0.3 * thickest
        if is_air and is_clear.mean() > 0.9 and abs(np.median(slope)) < 0.01 + noise:
            levels.append(np.interp(np.arange(len(lines)), views[is_clear], level[is_clear]))
            noises.append(noise / 2)
    # Flux is common to both sides: a side that differs sees something that moves.
    if not levels or np.std(levels[0] - levels[-1]) > 4 * max(noises) + 0.3 * np.std(levels) + 1e-3:
        return Flux(None, True, np.flatnonzero(is_blank))
    level = np.mean(levels, axis=0)
    is_steady = np.std(level) < 2 * max(noises) + 5e-4 and abs(level.mean()) < 2e-3
    relative = np.exp(-level).astype(np.float32)
    trend = [part.mean() for part in np.array_split(relative, min(len(relative), 20))]
    drift = float(np.ptp(trend) / relative.mean())
    return Flux(relative, bool(is_steady), np.flatnonzero(is_blank), drift)


def _clearest_band(lines: Frames, columns: np.ndarray) -> tuple[slice, float]:
    """The rows whose margins hold least of the sample, and a typical large line integral."""
    height = lines.shape[1]
    starts = spread(max(height - BAND_ROWS, 0) + 1, 5)
    bands = [slice(int(start), min(start + BAND_ROWS, height)) for start in starts]
    profiles = np.stack([lines.read(spread(len(lines), 8), band).mean(axis=1) for band in bands])
    covered = np.abs(profiles[:, :, columns].mean(axis=(-2, -1))).max(axis=1).min(axis=-1)
    return bands[covered.argmin()], float(np.percentile(profiles, 99))
