"""Fitting the beam to a few slices of a part, and judging whether it shows metal."""

import math

import numpy as np
from scipy import ndimage

from ctfix.corrections.metal.few_slices import FewSlices
from ctfix.corrections.metal.hardening import Linearisation, fit_beam_model
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.segment import main_level, material_fractions, second_level

_FIT_ROUNDS = 5
_HIGHEST_LINE_INTEGRAL = 14  # no detector measures less than a millionth of its beam

# Line integrals beside the metal that show a holder: above a flat field's drift or a stack's haze.
_FAINTEST_HOLDER, _FAINTEST_HOLDER_IN_STACK = 0.025, 0.14
_USUAL_HOLDER = 0.05  # times the metal; the fit scales it

_NOTICEABLE_HARDENING = 0.025
_TELLING_HARDENING = 0.08  # more than an uneven sample mimics, or than tissue gives in a hard beam
_DENSE_INSERT, _HARDER_THAN_BONE = 3.5, 0.3  # times its surroundings, and its hardening

# Tissue in a soft beam attenuates as much as aluminium in a hard one, but hardens it more.
_DENSE_PER_MM, _FAINT_PER_MM = 0.04, 0.045
_HARD_BEAM, _SOFT_BEAM = 0.085, 0.12  # hardening per unit of line integral


def fit_beam(scene: Scene, slices: list[int], kvp: float | None) -> tuple[Linearisation, float]:
    """Alternate between segmenting those slices and fitting the beam to their sinograms.

    Also returns the typical residual beyond noise, as a share of the highest line integral.
    """
    few = FewSlices.of(scene, slices)
    # Where the unit is arbitrary, any plausible thickness lets the model take the right shape.
    peak = float(np.percentile(few.sinograms, 99.9))
    gain = 3 / peak if scene.is_stack or peak > _HIGHEST_LINE_INTEGRAL else 1.0
    sinograms = few.sinograms * np.float32(gain)
    images = few.reconstruct(sinograms)
    smooth = ndimage.uniform_filter(images, (1, 3, 3))
    main = main_level(smooth)
    # Linearised as metal, a plastic holder would fade away.
    beside_metal = _attenuation_outside_trace(sinograms, few.project(smooth > main / 4))
    has_holder = beside_metal > (_FAINTEST_HOLDER_IN_STACK if scene.is_stack else _FAINTEST_HOLDER)
    for round_number in range(_FIT_ROUNDS):
        # Until the cupping is gone, a bright rim or haze would pass for a second material.
        second = second_level(images, main, denser_than=2.3 if round_number < 2 else 1.3)
        if second is not None and second < main and round_number == 0 and not has_holder:
            second = None
        if second is None and has_holder:
            second = _USUAL_HOLDER * main
        levels = [main] if second is None else [main, second]
        fractions = material_fractions(images, main, second)
        paths = np.stack([few.project(fraction) for fraction in fractions])
        model, residual = fit_beam_model(
            sinograms.ravel(), paths.reshape(len(paths), -1), levels, kvp
        )
        images = few.reconstruct(Linearisation(model)(sinograms, *paths[1:]))
        core = fractions[0] >= 1
        main = float(np.median(images[core])) if core.any() else model.levels[0]
    noise = np.median(np.abs(np.diff(sinograms, 2, axis=0))[paths[0, 1:-1] > 0]) / math.sqrt(6)
    return Linearisation(model, gain), float(residual - noise) / (peak * gain)


def _attenuation_outside_trace(sinograms: np.ndarray, metal_paths: np.ndarray) -> float:
    """The range of the line integrals that miss the metal. Haze in the image adds little to it."""
    missing = ndimage.maximum_filter1d(metal_paths, 9, axis=2) <= 0
    clear = ndimage.uniform_filter(sinograms, (9, 1, 5))[missing]
    return float(np.ptp(np.percentile(clear, [2, 90]).clip(0))) if len(clear) else 0.0


def shows_metal(scene: Scene, fit: Linearisation, known_dense: bool) -> bool:
    """Whether the beam hardens as in metal. That takes more if the sample could be tissue."""
    (main, *second), hardening = fit.levels, fit.model.hardening
    if scene.unit == "1/mm" and not scene.is_stack and not known_dense:
        softness = hardening[0] / (main * fit.model.longest_paths[0])
        if main < _FAINT_PER_MM and softness > _SOFT_BEAM:
            return False
        known_dense = scene.is_from_tube and main > _DENSE_PER_MM and softness < _HARD_BEAM
    if known_dense:
        return max(hardening) > _NOTICEABLE_HARDENING
    has_insert = bool(second) and second[0] > _DENSE_INSERT * main
    return hardening[0] > _TELLING_HARDENING or (has_insert and hardening[1] > _HARDER_THAN_BONE)
