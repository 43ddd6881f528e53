"""Whether a corrected volume still explains the measured rays.

A true volume holds no negative matter, and the measured rays follow from its projections through a
smooth beam-hardening curve. A correction that erases, fuses or hollows something breaks that. The
test knows nothing of how the volume was made, so it serves every method.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ctfix.algorithms.fdk import fdk
from ctfix.compute.blocks import Blocks
from ctfix.corrections import Request
from ctfix.corrections.metal.scene import Scene
from ctfix.data import Finding, Outcome
from ctfix.operators import CircularProjector, Projector

_SIZE, _VIEWS = 256, 120  # at most; the test runs on a binned volume and on some of the views
_BLUR_VOXELS = 1.5  # binned ones; evens out noise, which is negative in places
# What a correction may leave unexplained beyond what the plain volume does: a share of the rays,
# or of the plain volume's own misfit if that is more, as at the ends of a cone.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.008, 0.25


def checked(
    scene: Scene, corrected: Blocks, outcome: Outcome, slices: Sequence[int], request: Request
) -> tuple[Blocks, Outcome] | Finding:
    """The correction if it fits the rays through ``slices``, or else a warning in its place.

    A named method is kept either way, with the warning.
    """
    before, after = (np.array(misfit(scene, one, slices)) for one in (scene.raw, corrected))
    excess = after - before - np.maximum(_TOLERANCE, _RELATIVE_TOLERANCE * before)
    worst = int(excess.argmax())
    figures = {"misfit_before": float(before[worst]), "misfit_after": float(after[worst])}
    outcome = replace(outcome, measures=outcome.measures | figures)
    if excess[worst] <= 0:
        return corrected, outcome
    reason = f"it leaves {after[worst]:.1%} unexplained, and the plain result {before[worst]:.1%}"
    if request.method == "auto":
        return dropped(reason, outcome.method)
    text = (
        f"The result of --method {request.method} does not fit the measured rays: {reason}. "
        "Judge flaws from a result without it."
    )
    return corrected, replace(outcome, findings=(*outcome.findings, Finding("warn", text)))


def dropped(reason: str, method: str) -> Finding:
    """The warning that stands in for a correction by ``method`` that did not fit."""
    return Finding(
        "warn",
        f"The metal correction was dropped because it does not fit the measured rays: {reason}. "
        "This result is without it, so any streaks and cupping remain. To see a correction anyway, "
        f"use --method {'linearise' if method == 'linearise' else 'nmar'}.",
    )


def misfit(scene: Scene, volume: Blocks, slices: Sequence[int]) -> list[float]:
    """The share of the rays through each of ``slices`` that ``volume`` leaves unexplained."""
    return [_misfit_of_row(scene, volume, index) for index in slices]


def _misfit_of_row(scene: Scene, volume: Blocks, index: int) -> float:
    whole, grid = scene.geometry, scene.grid
    row = sum(whole.rows_needed(grid, index, index + 1)) // 2 if whole.beam == "cone" else index
    first, stop = whole.slices_crossed(grid, row, row + 1)
    binning, stride = math.ceil(grid.size / _SIZE), math.ceil(whole.views / _VIEWS)
    A = Projector(
        whole.take_rows(row, row + 1).take_views(np.s_[::stride]),
        grid.take_slices(first, stop).resized(
            math.ceil(grid.size / binning), grid.voxel_mm * binning
        ),
    )

    def coarse(blocks: Blocks) -> np.ndarray:
        return np.stack([_binned(blocks[at : at + 1][0], binning) for at in range(first, stop)])

    images = coarse(volume)
    matter = np.maximum(images, 0)
    path, matter_path, dense_path = (
        _projected(one, A) for one in (images, matter, matter * matter)
    )
    scale, dense_path = matter_path.max() or 1, dense_path / (dense_path.max() or 1)
    terms = np.concatenate(
        [_curve_terms(one / scale, dense_path) for one in (path, matter_path)], 1
    )
    if scene.measured is None:
        # A stack has lost the part of its rays that no image explains. So must the curve.
        both = _reprojected(np.concatenate([_projected(coarse(scene.raw), A), terms], 1), A)
        return _unexplained(both[:, :1], both[:, 1:])
    sigma = _BLUR_VOXELS * A.grid.voxel_mm / whole.pitch_at_axis_mm
    rays = ndimage.gaussian_filter1d(scene.measured[:, row : row + 1][::stride], sigma, axis=2)
    left, right = whole.added_columns
    measured = np.s_[..., left : whole.columns - right]
    return _unexplained(rays[measured], terms[measured])


def _unexplained(rays: np.ndarray, terms: np.ndarray) -> float:
    """Fit the curve to the volume's projections, and apply it to those of its matter alone.

    ``terms`` is ``[view, term, column]``: the volume's terms, then the matter's.
    """
    of_volume, of_matter = np.split(terms.swapaxes(1, 2).reshape(rays.size, -1).astype(float), 2, 1)
    curve = np.linalg.lstsq(of_volume, rays.ravel(), rcond=1e-5)[0]
    return float(np.abs(rays.ravel() - of_matter @ curve).sum() / (np.abs(rays).sum() or 1))


def _curve_terms(path: np.ndarray, dense_path: np.ndarray) -> np.ndarray:
    """Smooth functions of each ray's path through all matter and through its densest, both to 1."""
    light, dense = np.arcsinh(5 * path), np.arcsinh(5 * dense_path)
    terms = [np.ones_like(path), path, path**2, light]
    terms += [dense_path, dense_path**2, dense, np.arcsinh(30 * dense_path)]
    return np.concatenate([*terms, path * dense_path, path * dense], axis=1)


def _binned(image: np.ndarray, binning: int) -> np.ndarray:
    """Binned about its middle, and blurred."""
    size = math.ceil(len(image) / binning)
    spare = size * binning - len(image)
    padded = np.pad(image, (spare // 2, spare - spare // 2))
    binned = padded.reshape(size, binning, -1).mean(1).reshape(size, size, binning).mean(2)
    off_centre = spare % 2 / 2 / binning
    return ndimage.gaussian_filter(ndimage.shift(binned, off_centre, order=1), _BLUR_VOXELS)


def _projected(images: np.ndarray, A: CircularProjector) -> np.ndarray:
    return A.forward(images.astype(np.float32))[:]


def _reprojected(sinograms: np.ndarray, A: CircularProjector) -> np.ndarray:
    """The projections of each sinogram's reconstruction."""
    stacked = A.for_batch(sinograms.shape[1])
    return _projected(fdk(stacked, sinograms)[:], stacked)
