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
from ctfix.corrections import Request, add_finding
from ctfix.corrections.metal.scene import Scene
from ctfix.data import Finding, Outcome
from ctfix.operators import Projector

_LARGEST_SIZE, _MOST_VIEWS = 256, 120  # the test bins the volume and skips views
_BLUR_VOXELS = 1.5  # after binning; evens out noise, which would count as negative matter
# What a correction may leave unexplained beyond what the plain volume does: a share of the rays,
# or of the plain volume's own misfit if that is more, as at the ends of a cone.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.008, 0.25

Corrected = tuple[Blocks, Outcome]  # slices on the scene's grid, and what to report of them


def check_consistency(
    scene: Scene, corrected: Blocks, outcome: Outcome, slices: Sequence[int], request: Request
) -> Corrected | Finding:
    """Return the correction if it fits the sinograms through ``slices``, and else a warning.

    A named method is kept either way, with the warning.
    """
    volumes = scene.uncorrected, corrected
    before, after = np.array([[_misfit(scene, one, at) for at in slices] for one in volumes])
    excess = after - before - np.maximum(_TOLERANCE, _RELATIVE_TOLERANCE * before)
    worst = int(excess.argmax())
    figures = {"misfit_before": float(before[worst]), "misfit_after": float(after[worst])}
    outcome = replace(outcome, measures=outcome.measures | figures)
    if excess[worst] <= 0:
        return corrected, outcome
    reason = f"it leaves {after[worst]:.1%} unexplained, and the plain result {before[worst]:.1%}"
    if request.method == "auto":
        return warn_dropped(reason, outcome.method)
    text = (
        f"The result of --method {request.method} does not fit the measured rays: {reason}. "
        "Judge flaws from a result without it."
    )
    return corrected, add_finding(outcome, "warn", text)


def warn_dropped(reason: str, method: str) -> Finding:
    """The warning that stands in for a correction by ``method`` that did not fit."""
    return Finding(
        "warn",
        f"The metal correction was dropped because it does not fit the measured rays: {reason}. "
        "This result is without it, so any streaks and cupping remain. To see a correction anyway, "
        f"use --method {'linearise' if method == 'linearise' else 'nmar'}.",
    )


def _misfit(scene: Scene, volume: Blocks, index: int) -> float:
    """The share of the sinogram through slice ``index`` that ``volume`` leaves unexplained."""
    whole, grid, row = scene.geometry, scene.grid, scene.geometry.row_through(scene.grid, index)
    first, stop = whole.slices_crossed(grid, row, row + 1)
    binning, stride = math.ceil(grid.size / _LARGEST_SIZE), math.ceil(whole.views / _MOST_VIEWS)
    coarse_grid = grid.resized(math.ceil(grid.size / binning), grid.voxel_mm * binning)
    geometry = whole.take_rows(row, row + 1).take_views(np.s_[::stride])
    A = Projector(geometry, coarse_grid.take_slices(first, stop))

    def coarse(blocks: Blocks) -> np.ndarray:
        images = [_bin_and_blur(blocks[at : at + 1][0], binning) for at in range(first, stop)]
        return np.array(images, np.float32)

    images = coarse(volume)
    matter = np.maximum(images, 0)
    path, matter_path, dense_path = (A.forward(one)[:] for one in (images, matter, matter * matter))
    scale, dense_path = matter_path.max() or 1, dense_path / (dense_path.max() or 1)
    terms = np.hstack([_curve_terms(one / scale, dense_path) for one in (path, matter_path)])
    if scene.measured is None:
        # A stack has lost what no image explains of its sinogram, so the terms must lose it too.
        both = np.hstack([A.forward(coarse(scene.uncorrected))[:], terms])
        batch = A.for_batch(both.shape[1])
        both = batch.forward(fdk(batch, both))[:]
        return _residual_share(both[:, :1], both[:, 1:])
    sigma = _BLUR_VOXELS * A.grid.voxel_mm / whole.pitch_at_axis_mm
    sinogram = ndimage.gaussian_filter1d(scene.measured[:, row : row + 1][::stride], sigma, axis=2)
    left, right = whole.added_columns
    measured = np.s_[..., left : whole.columns - right]
    return _residual_share(sinogram[measured], terms[measured])


def _residual_share(sinogram: np.ndarray, terms: np.ndarray) -> float:
    """The share of the sinogram that a fitted hardening curve fails to predict.

    ``terms[view, term, column]`` are the `_curve_terms` of the volume, to which the curve is
    fitted, and then those of its positive values (the matter), to which it is applied.
    """
    by_ray = terms.swapaxes(1, 2).reshape(sinogram.size, -1).astype(float)
    of_volume, of_matter = np.hsplit(by_ray, 2)
    curve = np.linalg.lstsq(of_volume, sinogram.ravel(), rcond=1e-5)[0]
    residual = sinogram.ravel() - of_matter @ curve
    return float(np.abs(residual).sum() / (np.abs(sinogram).sum() or 1))


def _curve_terms(path: np.ndarray, dense_path: np.ndarray) -> np.ndarray:
    """Basis functions of the curve, from paths through all matter and the densest, scaled to 1."""
    light, dense = np.arcsinh(5 * path), np.arcsinh(5 * dense_path)
    terms = [np.ones_like(path), path, path**2, light]
    terms += [dense_path, dense_path**2, dense, np.arcsinh(30 * dense_path)]
    return np.concatenate([*terms, path * dense_path, path * dense], axis=1)


def _bin_and_blur(image: np.ndarray, binning: int) -> np.ndarray:
    """Bin a slice so that its centre stays in place, and blur it."""
    size = math.ceil(len(image) / binning)
    spare = size * binning - len(image)
    padded = np.pad(image, (spare // 2, spare - spare // 2))
    binned = padded.reshape(size, binning, -1).mean(1).reshape(size, size, binning).mean(2)
    off_centre = spare % 2 / 2 / binning
    return ndimage.gaussian_filter(ndimage.shift(binned, off_centre, order=1), _BLUR_VOXELS)
