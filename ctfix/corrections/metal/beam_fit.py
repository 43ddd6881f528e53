"""Fitting a beam-hardening model to a few slices of a part, and judging whether it shows metal."""

import math

import numpy as np
from scipy import ndimage

from ctfix.corrections.metal.few_slices import FewSlices
from ctfix.corrections.metal.linearisation import Linearisation
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.segment import is_holder, main_level, material_fractions, second_level
from ctfix.physics.polychromatic import BeamModel
from ctfix.physics.spectrum import attenuation_per_mm, tube_spectrum

_ASSUMED_KVP = 160.0  # the curve's shape can be fitted at any voltage; only its energy is lost
_BINS, _SAMPLE_RAYS, _AIR_RAYS = 16, 8000, 500
_FIT_ROUNDS = 5
_HIGHEST_LINE_INTEGRAL = 14  # no detector measures less than a millionth of its beam

# Line integrals beside the metal that show a holder: above a flat field's drift or a stack's haze.
_FAINTEST_HOLDER, _FAINTEST_HOLDER_IN_STACK = 0.025, 0.14
_USUAL_HOLDER = 0.05  # times the metal; the fit scales it

_NOTICEABLE_HARDENING = 0.025  # as `BeamModel.hardening`; enough in a sample that is surely dense
_STRONG_HARDENING = 0.08  # more than an uneven sample mimics, or than tissue gives in a hard beam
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
        by_ray = paths.reshape(len(paths), -1)
        model, residual = fit_beam_model(sinograms.ravel(), by_ray, levels, kvp)
        images = few.reconstruct(Linearisation(model)(sinograms, *paths[1:]))
        core = fractions[0] >= 1
        main = float(np.median(images[core])) if core.any() else model.levels[0]
    noise = np.median(np.abs(np.diff(sinograms, 2, axis=0))[paths[0, 1:-1] > 0]) / math.sqrt(6)
    return Linearisation(model, gain), float(residual - noise) / (peak * gain)


def fit_beam_model(
    measured: np.ndarray, paths: np.ndarray, levels: list[float], kvp: float | None
) -> tuple[BeamModel, float]:
    """Fit line integrals ``measured[ray]``, given ``paths[material, ray]`` and rough ``levels``.

    The unknowns are a copper filter's thickness, the scatter, the offset, and each material's level
    and photoelectric share (Alvarez and Macovski, 1976). Also returns the median residual.
    """
    from scipy.optimize import least_squares  # slow to import, and most scans hold no metal

    total = paths.sum(0)
    through_part = _random_indices(total > 0, _SAMPLE_RAYS)
    chosen = np.append(through_part, _random_indices(total == 0, _AIR_RAYS))
    measured, paths = measured[chosen].astype(float), paths[:, chosen].astype(float)
    kvp = kvp or _ASSUMED_KVP
    kev, unfiltered = tube_spectrum(kvp, bins=_BINS)
    copper, pivot_kev = attenuation_per_mm("copper", kev), 0.45 * kvp
    compton = attenuation_per_mm("plastic", kev) / attenuation_per_mm("plastic", pivot_kev)
    usual_log_filter = np.log(0.5 * (kvp / 260) ** 2)
    peak = np.percentile(measured, 99.5)
    typical_path = float(np.average(paths[0], weights=paths[0] + 1e-12))

    def model(unknowns: np.ndarray) -> BeamModel:
        log_filter, scatter, offset, *materials = unknowns
        spectrum = unfiltered * np.exp(-copper * np.exp(log_filter))
        spectrum /= spectrum.sum()
        level, photoelectric = np.reshape(materials, (-1, 2)).T[:, :, None]
        shape = (1 - photoelectric) * compton + photoelectric * (pivot_kev / kev) ** 3
        attenuation = np.array(levels)[:, None] * level * shape
        scatter *= np.exp(-peak)  # it is fitted as a share of the signal behind the thickest path
        return BeamModel(kev, spectrum, attenuation, scatter, offset, typical_path, paths.max(1))

    # Few photons pass the thickest paths, so those rays are the noisiest.
    weights = 1 / (0.004 * peak + 0.004 * np.exp(np.minimum(measured, peak) / 2))

    def residuals(unknowns: np.ndarray) -> np.ndarray:
        priors = [0.5 * (unknowns[0] - usual_log_filter), 10 * unknowns[1]]
        return np.append((model(unknowns).line_integrals(paths) - measured) * weights, priors)

    start = [usual_log_filter, 0.02, 0, *[0.9, 0.2] * len(levels)]
    low = [usual_log_filter - 4, 0, -0.1, *[0.05, 0] * len(levels)]
    high = [usual_log_filter + 3, 0.8, 0.1, *[4, 0.95] * len(levels)]
    if is_holder(levels[0], levels[-1]):  # too faint to show its hardening: take it for plastic
        start[-1], high[-1] = 0, 1e-3
    best = least_squares(
        residuals, start, bounds=(low, high), loss="soft_l1", x_scale="jac", ftol=1e-5, max_nfev=40
    )
    fitted = model(best.x)
    return fitted, float(np.median(np.abs(fitted.line_integrals(paths) - measured)))


def _random_indices(mask: np.ndarray, most: int) -> np.ndarray:
    """Up to ``most`` of the indices at which ``mask`` is true, the same ones on every run."""
    indices, rng = np.flatnonzero(mask), np.random.default_rng(0)
    return indices if len(indices) <= most else rng.choice(indices, most, replace=False)


def _attenuation_outside_trace(sinograms: np.ndarray, metal_paths: np.ndarray) -> float:
    """The range of the line integrals that miss the metal. Haze in the image adds little to it."""
    misses_metal = ndimage.maximum_filter1d(metal_paths, 9, axis=2) <= 0
    clear = ndimage.uniform_filter(sinograms, (9, 1, 5))[misses_metal]
    return float(np.ptp(np.percentile(clear, [2, 90]).clip(0))) if len(clear) else 0.0


def shows_metal(scene: Scene, fit: Linearisation, is_surely_dense: bool) -> bool:
    """Whether the beam hardens as in metal. That takes more if the sample could be tissue."""
    (main, *second), hardening = fit.levels, fit.model.hardening
    if scene.unit == "1/mm" and not scene.is_stack and not is_surely_dense:
        softness = hardening[0] / (main * fit.model.longest_paths[0])
        if main < _FAINT_PER_MM and softness > _SOFT_BEAM:
            return False
        is_surely_dense = scene.is_from_tube and main > _DENSE_PER_MM and softness < _HARD_BEAM
    if is_surely_dense:
        return max(hardening) > _NOTICEABLE_HARDENING
    has_insert = bool(second) and second[0] > _DENSE_INSERT * main
    return hardening[0] > _STRONG_HARDENING or (has_insert and hardening[1] > _HARDER_THAN_BONE)
