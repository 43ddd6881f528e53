"""The margins of a projection: how far its line integrals run straight from each side edge.

Air reads zero only after a perfect flat field, so its value cannot tell it from a sample that is
wider than the detector. Its shape can. Air runs level, or slopes evenly across a shaded detector,
whereas a sample thickens towards the axis from both sides.

Positions along a row run from -1 to 1, so a slope is the change over half the detector's width.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctfix.noise import robust_sigma

CELLS = 256  # a detector row is binned to at most this many cells
SHORTEST_RUN = 3  # cells in a straight line that make a margin
# A detector's glare darkens the air beside a shadow. These are the rise across a margin and the
# slope that glare can explain, as shares of the light that the sample takes.
GLARE_RISE, GLARE_SLOPE = 0.004, 0.06
WORST_GLARE = 3  # a poor detector's glare over a good one's
STEEPEST_SHADING = 1.0  # a margin with a steeper slope is not air
DIMMEST_AIR = 4.6  # as a line integral: flats of a hundred times the exposure


@dataclass(frozen=True)
class Noise:
    """The noise in one cell's line integral, as standard deviations."""

    temporal: float  # differs from view to view
    fixed: float  # the same in every view, as a flat field's own noise is

    @classmethod
    def of(cls, sides: np.ndarray) -> Self:
        """Estimate from the smoother margins' second differences, since texture is not noise."""
        bends = np.diff(sides[..., : max(8, sides.shape[-1] // 4)], 2) / np.sqrt(6)
        if not bends.size:
            return cls(0.0, 0.0)
        roughness = np.abs(bends).mean(axis=-1)
        is_smooth = roughness <= 2 * np.percentile(roughness, 25)
        total, views = robust_sigma(bends[is_smooth]), is_smooth.sum(axis=0)
        means = (bends * is_smooth[..., None]).sum(axis=0)[views > 0] / views[views > 0, None]
        fixed = robust_sigma(means) ** 2 - total**2 / np.median(views[views > 0])
        fixed = float(np.clip(fixed, 0, total**2))
        return cls(math.sqrt(total**2 - fixed), math.sqrt(fixed))

    def of_mean(self, views: int = 1) -> float:
        """The noise in the mean of that many views."""
        return math.sqrt(self.temporal**2 / views + self.fixed**2)


@dataclass(frozen=True)
class Slope:
    """How a margin darkens inwards."""

    value: np.ndarray
    error: np.ndarray
    glare: np.ndarray  # what a good detector's glare explains

    def is_too_steep(self, sigmas: float = 4, glares: float = WORST_GLARE) -> np.ndarray:
        return self.value > glares * self.glare + sigmas * self.error


@dataclass(frozen=True)
class Margins:
    """A line fitted to each margin. The arrays are ``[view, band, side]``, the left side first."""

    cells: np.ndarray  # how many were fitted
    place: np.ndarray  # the position of their middle
    level: np.ndarray  # their mean
    slope: Slope
    is_straight: np.ndarray
    noise: Noise
    tolerance: float  # two margins whose levels differ by less are alike

    def pooled(self, chosen: np.ndarray, axes: tuple[int, ...] = (0,)) -> Slope:
        """The mean slope of the ``chosen`` margins over these axes, the first being the views."""
        weights = chosen * self.cells.astype(float) ** 3
        weights /= weights.sum(axis=axes, keepdims=True).clip(1)
        errors = weights * self.slope.error
        fixed_share = (self.noise.fixed / (self.noise.of_mean() or 1)) ** 2
        temporal, fixed = (errors**2).sum(0, keepdims=True), errors.sum(0, keepdims=True) ** 2
        variance = temporal + fixed_share * (fixed - temporal)
        terms = weights * self.slope.value, variance, weights * self.slope.glare
        value, variance, glare = (term.sum(axis=axes) for term in terms)
        return Slope(value, np.sqrt(variance), glare)


def bin_columns(values: np.ndarray, binning: int) -> np.ndarray:
    """Average each ``binning`` neighbours along the last axis, dropping any that are left over."""
    kept = values[..., : values.shape[-1] // binning * binning]
    return kept.reshape(*kept.shape[:-1], kept.shape[-1] // binning, binning).mean(axis=-1)


def bin_to_cells(profiles: np.ndarray) -> np.ndarray:
    """Bin rows to at most `CELLS`, without the outermost columns, which are often faulty."""
    width = profiles.shape[-1]
    skip = width // 200
    size = -(-(width - 2 * skip) // CELLS)
    half = (width - 2 * skip) // (2 * size)
    halves = profiles[..., skip : skip + half * size], profiles[..., width - skip - half * size :]
    cells = [each[..., : half * size].reshape(*each.shape[:-1], half, size) for each in halves]
    return np.concatenate(cells, axis=-2).mean(axis=-1, dtype=float)


def cell_centres(count: int) -> np.ndarray:
    """The centres of ``count`` cells between -1 and 1."""
    return (2 * np.arange(count) + 1) / count - 1


def fit_margins(profiles: np.ndarray, contrast: float) -> Margins:
    """Fit a line to both margins of ``[view, band of rows, cell]``.

    ``contrast`` is how far the sample's line integrals rise above air's.
    """
    half = profiles.shape[-1] // 2
    sides = np.stack([profiles[..., :half], profiles[..., ::-1][..., :half]], axis=-2)
    noise, opacity = Noise.of(sides), -math.expm1(-contrast)
    return _fit_runs(sides, noise, opacity, most_cells=_clear_cells(sides, noise, opacity))


def _clear_cells(sides: np.ndarray, noise: Noise, opacity: float) -> np.ndarray:
    """Count each margin's level cells in the mean view, which shows a faint sample's edge best."""
    half, mean = sides.shape[-1], sides.mean(axis=0, keepdims=True)
    whole = _fit_runs(mean, noise, opacity, len(sides))
    is_clear = (whole.cells > SHORTEST_RUN) & ~whole.slope.is_too_steep(2, glares=1)
    cells = np.where(is_clear, whole.cells, half)
    # A sample that sets in gradually ends no run, but the stretch before it is clearly less steep.
    for share in (0.6, 0.35):
        outer = _fit_runs(mean, noise, opacity, len(sides), (share * whole.cells).astype(int))
        is_flatter = outer.slope.value + 3 * outer.slope.error < whole.slope.value
        is_found = ~is_clear & is_flatter & ~outer.slope.is_too_steep(2, glares=1)
        cells, is_clear = np.where(is_found, outer.cells, cells), is_clear | is_found
    return cells


def _fit_runs(
    sides: np.ndarray,
    noise: Noise,
    opacity: float,
    views: int = 1,
    most_cells: np.ndarray | int = CELLS,
) -> Margins:
    """Fit the straight run of ``[..., side, cell inwards]``, each a mean of ``views`` views."""
    half, sigma = sides.shape[-1], noise.of_mean(views)
    # The least-squares line through the first n cells, for every n.
    count, totals = np.arange(1, half + 1), sides.cumsum(axis=-1)
    means, spreads = totals / count, np.maximum(count**3 - count, 1) / 12
    slopes = ((sides * (count - 1)).cumsum(axis=-1) - totals * (count - 1) / 2) / spreads

    # A run ends where the line through its cells fails to predict the next one, or the next few.
    ends = np.zeros(sides.shape, bool)
    ends[..., -1] = True
    for step in (1, 4):
        fitted = slice(step - 1, -step)
        ahead = (count[fitted] + step) / 2
        following = (totals[..., 2 * step - 1 :] - totals[..., fitted]) / step
        miss = np.abs(following - means[..., fitted] - slopes[..., fitted] * ahead)
        spread = np.sqrt(1 / step + 1 / count[fitted] + ahead**2 / spreads[fitted])
        ends[..., fitted] |= miss > 4 * sigma * spread + GLARE_RISE / 2 * opacity
    run = ends[..., 1:].argmax(axis=-1) + 2

    # The inner end of a run may hold glare, or the start of the sample.
    cells = np.minimum(2 * run // 3, np.minimum(half // 2, most_cells)).clip(2)
    last = cells[..., None] - 1
    level, slope = (np.take_along_axis(fits, last, -1)[..., 0] for fits in (means, slopes))
    slope, error = slope * half, sigma * half / np.sqrt(spreads[cells - 1])
    is_straight = (run >= SHORTEST_RUN) & (np.abs(slope) < STEEPEST_SHADING + 4 * error)
    return Margins(
        cells=cells,
        place=(1 - cells / (2 * half)) * [-1, 1],
        level=level,
        slope=Slope(slope, error, opacity * np.minimum(GLARE_RISE * half / cells, GLARE_SLOPE)),
        is_straight=is_straight,
        noise=noise,
        tolerance=2 * GLARE_RISE * opacity + 2 * sigma,
    )
