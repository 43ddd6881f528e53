"""Fitting the beam to a few slices of a part, and judging whether it shows metal."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ctfix.corrections.metal.hardening import Hardening
from ctfix.corrections.metal.sample import Sample
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.segment import main_level, second_level, shares

_FIT_ROUNDS = 5
_THICKEST_RAY = 14  # no detector measures less than a millionth of its beam

# Line integrals beside the metal: above a flat field's drift, and above a stack's haze.
_FAINTEST_HOLDER, _FAINTEST_VIRTUAL_HOLDER = 0.025, 0.14
_USUAL_HOLDER = 0.05  # times the metal; the fit scales it

_NOTICEABLE_HARDENING = 0.025
_TELLING_HARDENING = 0.08  # more than an uneven sample mimics, or than tissue gives in a hard beam
_DENSE_INSERT, _HARDER_THAN_BONE = 3.5, 0.3  # times its surroundings, and its hardening

# Tissue in a soft beam attenuates as much as aluminium in a hard one, but hardens it more.
_DENSE_PER_MM, _FAINT_PER_MM = 0.04, 0.045
_HARD_BEAM, _SOFT_BEAM = 0.085, 0.12  # hardening per unit of line integral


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
        gain = np.float32(self.gain)
        return self.model.linearise(rays * gain, second_paths) / gain


def fit_beam(scene: Scene, slices: list[int], kvp: float | None) -> Fit:
    """The beam that explains a few slices' rays."""
    sample = Sample.of(scene, slices)
    # Where the unit is arbitrary, any plausible thickness lets the model take the right shape.
    peak = float(np.percentile(sample.rays, 99.9))
    gain = 3 / peak if scene.is_virtual or peak > _THICKEST_RAY else 1.0
    sample = replace(sample, rays=sample.rays * np.float32(gain))
    images = sample.fbp(sample.rays)
    faintest = _FAINTEST_VIRTUAL_HOLDER if scene.is_virtual else _FAINTEST_HOLDER
    model, misfit = _fitted(sample, images, kvp, faintest)
    return Fit(model, gain, misfit / (peak * gain))


def _fitted(
    sample: Sample, images: np.ndarray, kvp: float | None, faintest: float
) -> tuple[Hardening, float]:
    """Alternate between segmenting and fitting; also give the residual beyond noise."""
    rays, smooth = sample.rays, ndimage.uniform_filter(images, (1, 3, 3))
    main = main_level(smooth)
    # Linearised as metal, a plastic holder would fade away.
    held = _beside(sample, smooth > main / 4) > faintest
    for round_number in range(_FIT_ROUNDS):
        # Until the cupping is gone, a bright rim or haze would pass for a second material.
        second = second_level(images, main, denser_than=2.3 if round_number < 2 else 1.3)
        if second is not None and second < main and round_number == 0 and not held:
            second = None
        if second is None and held:
            second = _USUAL_HOLDER * main
        levels = [main] if second is None else [main, second]
        fractions = shares(images, main, second)
        paths = np.stack([sample.project(fraction) for fraction in fractions])
        model = Hardening.fit(rays.ravel(), paths.reshape(len(paths), -1), levels, kvp)
        images = sample.fbp(model.linearise(rays, None if second is None else paths[1]))
        core = fractions[0] >= 1
        main = float(np.median(images[core])) if core.any() else model.levels[0]
    noise = np.median(np.abs(np.diff(rays, 2, axis=0))[paths[0, 1:-1] > 0]) / math.sqrt(6)
    return model, float(model.misfit - noise)


def _beside(sample: Sample, metal: np.ndarray) -> float:
    """What rays that miss the metal meet. Haze in the image adds little to that."""
    missing = ndimage.maximum_filter1d(sample.project(metal), 9, axis=2) <= 0
    clear = ndimage.uniform_filter(sample.rays, (9, 1, 5))[missing]
    return float(np.ptp(np.percentile(clear, [2, 90]).clip(0))) if len(clear) else 0.0


def shows_metal(scene: Scene, fit: Fit, known_dense: bool) -> bool:
    """Tissue and plastic harden a beam too, so without a known density it takes more to tell."""
    (main, *second), strengths = fit.levels, fit.model.strengths
    if scene.plain.unit == "1/mm" and not scene.is_virtual and not known_dense:
        softness = strengths[0] / (main * fit.model.longest_paths[0])
        if main < _FAINT_PER_MM and softness > _SOFT_BEAM:
            return False
        known_dense = scene.is_from_tube and main > _DENSE_PER_MM and softness < _HARD_BEAM
    if known_dense:
        return max(strengths) > _NOTICEABLE_HARDENING
    has_insert = bool(second) and second[0] > _DENSE_INSERT * main
    return strengths[0] > _TELLING_HARDENING or (has_insert and strengths[1] > _HARDER_THAN_BONE)
