"""The physical correction of a part made of metal: fit the beam, then linearise every ray."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ctfix.blocks.threads import in_threads
from ctfix.data import Blocks
from ctfix.metal.hardening import Hardening
from ctfix.metal.prefilter import average_over_voxel
from ctfix.metal.sample import Sample
from ctfix.metal.scene import Scene
from ctfix.metal.segment import second_level, shares
from ctfix.metal.survey import Part, main_level

_NOTICEABLE_HARDENING, _TELLING_HARDENING = 0.025, 0.08
_DENSER_THAN_BONE = 3.5  # times its surroundings
_FAINT_PER_MM, _SOFT_BEAM_HARDENING = 0.045, 0.12  # the second is per unit of line integral
_FIT_ROUNDS = 5
# Line integrals above a flat field's drift, and above the haze in a stack's own rays.
_FAINTEST_HOLDER, _FAINTEST_VIRTUAL_HOLDER = 0.08, 0.14
_THICKEST_RAY = 14  # no detector measures less than a millionth of its beam


@dataclass(frozen=True)
class Fit:
    """``gain`` turns the scene's rays into the line integrals that the model describes."""

    model: Hardening
    gain: float
    misfit: float  # the typical residual beyond noise, as a share of the highest ray

    @property
    def levels(self) -> list[float]:
        return [level / self.gain for level in self.model.levels]

    def linearise(self, rays: np.ndarray, second_paths: np.ndarray | None = None) -> np.ndarray:
        return self.model.linearise(rays * np.float32(self.gain), second_paths) / np.float32(
            self.gain
        )


def fit_beam(scene: Scene, slices: list[int], kvp: float | None) -> Fit:
    """The beam that explains a few slices' rays."""
    sample = Sample.of(scene, slices)
    # Where the unit is arbitrary, any plausible thickness lets the model take the right shape.
    peak = float(np.percentile(sample.rays, 99.9))
    gain = 3 / peak if scene.is_virtual or peak > _THICKEST_RAY else 1.0
    sample = replace(sample, rays=sample.rays * np.float32(gain))
    model, misfit = _fitted(sample, kvp, held=False)
    # Linearised as metal, a plastic holder would fade away.
    faintest = _FAINTEST_VIRTUAL_HOLDER if scene.is_virtual else _FAINTEST_HOLDER
    if len(model.levels) == 1 and _beside_metal(sample, model.levels[0]) > faintest:
        model, misfit = _fitted(sample, kvp, held=True)
    return Fit(model, gain, misfit / (peak * gain))


def _fitted(sample: Sample, kvp: float | None, held: bool) -> tuple[Hardening, float]:
    """Alternate between segmenting and fitting; also give the residual beyond noise."""
    rays, images = sample.rays, sample.fbp(sample.rays)
    main = main_level(ndimage.uniform_filter(images, (1, 3, 3)))
    for round_number in range(_FIT_ROUNDS):
        # Until the cupping is gone, a bright rim or haze would pass for a second material.
        denser_than = 2.3 if round_number < 2 else 1.3
        second = second_level(images, main, denser_than, faintest=0.015 if held else 0.08)
        if second is not None and second < main and round_number == 0 and not held:
            second = None
        levels = [main] if second is None else [main, second]
        fractions = shares(images, main, second)
        paths = np.stack([sample.project(fraction) for fraction in fractions])
        model = Hardening.fit(rays.ravel(), paths.reshape(len(paths), -1), levels, kvp)
        images = sample.fbp(model.linearise(rays, None if second is None else paths[1]))
        core = fractions[0] >= 1
        main = float(np.median(images[core])) if core.any() else model.levels[0]
    noise = np.median(np.abs(np.diff(rays, 2, axis=0))[paths.sum(0)[1:-1] > 0]) / math.sqrt(6)
    return model, float(model.misfit - noise)


def _beside_metal(sample: Sample, main: float) -> float:
    """What rays that miss the metal meet. Haze in the image adds little to that."""
    metal = ndimage.uniform_filter(sample.fbp(sample.rays), (1, 3, 3)) > main / 4
    missing = ndimage.maximum_filter1d(sample.project(metal), 5, axis=2) <= 0
    clear = ndimage.uniform_filter(sample.rays, (5, 1, 5))[missing]
    return float(np.ptp(np.percentile(clear, [2, 80]).clip(0))) if len(clear) else 0.0


def shows_metal(scene: Scene, fit: Fit, found: Part) -> bool:
    """Tissue and plastic harden a beam too, so without a known density only much of it counts."""
    if found.known_dense:
        return max(fit.model.strengths) > _NOTICEABLE_HARDENING
    main, *second = fit.levels
    # Only a hard beam makes a metal this faint, and a hard beam has little left to harden.
    if scene.plain.unit == "1/mm" and not scene.is_virtual and main < _FAINT_PER_MM:
        thickest = main * fit.model.longest_paths[0]
        if fit.model.strengths[0] > _SOFT_BEAM_HARDENING * thickest:
            return False
    counted = 2 if second and second[0] > _DENSER_THAN_BONE * main else 1
    return max(fit.model.strengths[:counted]) > _TELLING_HARDENING


def linearised(scene: Scene, fit: Fit) -> Blocks:
    """The volume without hardening. A second material is traced through it, better each time."""
    images = _image_of(scene, _linearise(scene, fit, None))
    if len(fit.levels) == 1:
        return images
    for _ in range(3):
        paths = scene.project(_second_material(scene, fit, images))
        images = _image_of(scene, _linearise(scene, fit, paths))
    return images


def _second_material(scene: Scene, fit: Fit, images: Blocks) -> Blocks:
    fractions = scene.work.allocate(images.shape)

    def segment(index: int) -> None:
        fractions[index : index + 1] = shares(images[index : index + 1], *fit.levels)[1]

    in_threads(segment, range(images.shape[0]))
    return fractions


def _image_of(scene: Scene, rays: Blocks) -> Blocks:
    """The reconstruction of ``rays``. A stack takes only their change, and so stays sharp."""
    if not scene.is_virtual:
        return scene.fbp(rays)
    work = scene.work
    views, rows, columns = rays.shape
    change = work.allocate(rays.shape)
    for span in work.spans("Comparing rays", rows, 12 * views * columns):
        change[:, span] = rays[:, span] - scene.rays[:, span]
    difference, result = scene.fbp(change), work.allocate(scene.raw.shape)
    for span in work.spans("Correcting slices", rows, 16 * scene.geometry.size**2):
        result[span] = scene.raw[span] + difference[span]
    return result


def _linearise(scene: Scene, fit: Fit, second_paths: Blocks | None) -> Blocks:
    views, rows, columns = scene.rays.shape
    result = scene.work.allocate(scene.rays.shape)

    def linearise(span: slice) -> None:
        paths = None if second_paths is None else second_paths[:, span]
        rays = fit.linearise(scene.rays[:, span], paths)
        result[:, span] = rays if scene.is_virtual else average_over_voxel(rays, scene.geometry)

    for block in scene.work.spans("Linearising", rows, 32 * views * columns):
        starts = range(block.start, block.stop, 4)
        in_threads(linearise, [slice(start, min(start + 4, block.stop)) for start in starts])
    return result
