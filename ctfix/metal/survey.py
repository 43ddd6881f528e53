"""Telling metal in a light body from a part made of metal, and both from no metal."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ctfix.blocks.threads import in_threads
from ctfix.correction import Request, spread
from ctfix.metal.sample import Sample
from ctfix.metal.scene import Scene
from ctfix.simulate.physics import attenuation_per_mm, typical_kev

_LIGHTEST_METAL = 1.5  # times water: magnesium
_FAINTEST_METAL_PER_MM = 0.028  # aluminium at 300 keV
_SMALL_ANIMAL_KVP = 50
_TWELVE_BIT_TOP = 3900, 4100  # HU above air at which 12-bit scanners clip all metal


@dataclass(frozen=True)
class Implants:
    body: float  # the body's usual value
    threshold: float


@dataclass(frozen=True)
class Part:
    """A sample that may be metal; ``slices`` show it best."""

    slices: list[int]
    known_dense: bool  # False where the unit or the voltage is missing


def survey(scene: Scene, request: Request) -> Implants | Part | None:
    slices = scene.geometry.slices
    images = np.concatenate([scene.raw[index : index + 1] for index in spread(slices, 16)])
    stride = max(1, scene.geometry.size // 512)
    smooth = ndimage.uniform_filter(images[:, ::stride, ::stride], (1, 3, 3))
    peaks, masses = _per_slice(scene)
    if not (smooth > 0).any() or masses.max() <= 0:
        return None
    usual = float(np.median(smooth[smooth > 0.7 * smooth[smooth > 0].mean()]))
    water = _water(scene, request)
    # Medical scanners' bone reaches twice water, and their beam is already corrected for it.
    lightest = 2.8 if scene.plain.unit == "HU" else _LIGHTEST_METAL
    if water is None or usual < lightest * water:
        known = water is not None and usual > 0.6 * water
        implants = _implants(scene, request, water if water and known else usual, peaks)
        if implants:
            is_bone = not request.kvp and peaks.max() < _brightest_bone(scene, implants.body)
            return None if is_bone else implants
    if water is not None and main_level(smooth) < lightest * water:
        return None
    if water is None and scene.plain.unit == "1/mm" and main_level(smooth) < _FAINTEST_METAL_PER_MM:
        return None
    filled = np.flatnonzero(masses > 0.3 * masses.max())
    if scene.geometry.beam == "cone":
        nearest = np.argsort(np.abs(scene.geometry.slice_z_mm()[filled]))
        filled = np.sort(filled[nearest[: max(1, len(filled) // 2)]])
    chosen = {*filled[spread(len(filled), 2)], filled[peaks[filled].argmax()]}
    return Part(sorted(map(int, chosen)), known_dense=water is not None)


def main_level(smooth: np.ndarray) -> float:
    """The value of the material that fills most of the part, whatever haze lies around it."""
    values = np.sort(smooth[smooth > 0])
    mass = np.cumsum(values, dtype=np.float64)
    level = float(values[np.searchsorted(mass, 0.4 * mass[-1])])
    return float(np.median(values[(values > 0.55 * level) & (values < 1.8 * level)]))


def _water(scene: Scene, request: Request) -> float | None:
    """Water's value in the scene's unit, if that is known."""
    if scene.plain.unit == "HU":
        return 1000.0
    if scene.plain.unit != "1/mm" or not (request.water_per_mm or request.kvp):
        return None
    return request.water_per_mm or float(attenuation_per_mm("water", typical_kev(request.kvp or 0)))


def _per_slice(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Each slice's highest value that fills 2 x 2 voxels, which noise does not, and its sum."""

    def measure(index: int) -> tuple[float, float]:
        image = scene.raw[index : index + 1][0] * scene.clear_of_rim
        pairs = np.minimum(image[1:], image[:-1])
        return np.minimum(pairs[:, 1:], pairs[:, :-1]).max(initial=0), image.sum()

    peaks, masses = np.array(in_threads(measure, range(scene.geometry.slices))).T
    return peaks, masses


def _bone_over_water(kev: float) -> float:
    return float(attenuation_per_mm("bone", kev) / attenuation_per_mm("water", kev))


def _brightest_bone(scene: Scene, body: float) -> float:
    """What bone could reach in this body at an unknown voltage, which may be low."""
    if scene.plain.unit == "HU":
        return 0.0
    kev = typical_kev(_SMALL_ANIMAL_KVP)
    if scene.plain.unit == "1/mm":
        energies = np.geomspace(200, 22)
        water = attenuation_per_mm("water", energies)
        if body > water[-1]:  # no tissue, at any voltage in use
            return 0.0
        kev = float(np.interp(body, water, energies))
    return 1.3 * body * _bone_over_water(kev)


def _implants(scene: Scene, request: Request, body: float, peaks: np.ndarray) -> Implants | None:
    threshold = 2 * body * _bone_over_water(typical_kev(request.kvp or 120))
    densest = int(peaks.argmax())
    image = scene.raw[densest : densest + 1][0] * scene.clear_of_rim
    ceiling = float(image.max())
    twelve_bit = scene.plain.unit == "HU" and _TWELVE_BIT_TOP[0] < ceiling < _TWELVE_BIT_TOP[1]
    # A speck that hardly rises out of the noise casts no streak that could be seen.
    steps = np.abs(np.diff(image))[image[:, 1:] > body / 2]
    margin = 4 * float(np.median(steps)) if len(steps) else 0.0
    if twelve_bit and (image == ceiling).sum() >= 4:
        threshold, margin = 0.98 * ceiling, 0.0
    if peaks[densest] < threshold + margin:
        return None
    # Dense bone, enamel and contrast agent shade into the threshold; metal stands apart.
    shell = ndimage.binary_dilation(image > threshold, iterations=3)
    if (
        peaks[densest] < 1.3 * threshold
        and ((image > 0.7 * threshold) & ~shell).sum() > shell.sum()
    ):
        return None
    # Haze around a metal part looks like a body, but rays that miss the metal show that it is none.
    sample = Sample.of(scene, [densest])
    trace = sample.project(sample.fbp(sample.rays) > threshold) > 0
    shadow = sample.rays > 0.04 * body * sample.geometry.field_radius_mm
    if (shadow & ~trace).sum() < 0.25 * (shadow & trace).sum():
        return None
    return Implants(body, threshold)
