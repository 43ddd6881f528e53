"""Whether a scan holds dense metal beyond doubt, which is what ``--correct auto`` asks.

A value proves metal only if no tissue, tooth, rock or light alloy could show it in the softest beam
that the scan allows. The tube's voltage, or a light body's value, sets how soft that is.
"""

import numpy as np
from scipy import ndimage

from ctfix.compute.spans import spread
from ctfix.corrections import Request
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.survey import Implants, Part
from ctfix.physics import tissue
from ctfix.physics.spectrum import KVP_RANGE, attenuation_per_mm, tube_spectrum

_LIGHTEST_SOLID_PER_MM = 0.015  # water at 150 keV; a body that reads less may be foam
_THINNEST_WINDOW_MM = 0.3  # of aluminium: a tube's and a detector's own windows
_LOWEST_KVP = 40  # of a scanner that gives HU
_THICKEST_ENAMEL_MM = 4.0  # with a medical scanner's blur


def shows_dense_metal(scene: Scene, detected: Implants | Part, request: Request) -> bool:
    """Whether what the survey found is denser than any mineral could appear."""
    if scene.unit == "HU":
        return isinstance(detected, Implants) and _exceeds_teeth(scene, detected, request.kvp)
    if scene.unit != "1/mm":
        return False
    levels = detected.levels
    if isinstance(detected, Implants):
        # The lighter the body's material, the softer the beam that its value implies.
        water = request.water_per_mm or levels.usual / tissue.LIGHTEST_TISSUE
        kev = tissue.kev_of_water(water)
        enamel = water * tissue.bone_over_water(kev) * tissue.enamel_over_bone(kev)
        if levels.usual >= _LIGHTEST_SOLID_PER_MM and levels.peak > enamel:
            return True
    if not request.kvp:
        return False
    # A dense body may be rock, whose grains can be as dense as steel. So only its bulk counts.
    is_implant = isinstance(detected, Implants)
    level, mineral = (levels.peak, "enamel") if is_implant else (levels.bulk, "pyrite")
    image, is_dense = _fullest_slice(scene, detected, level / 2)
    most, _ = _values_in_softest_beam(mineral, image, is_dense, scene, request.kvp)
    return bool(np.median(image[is_dense]) > most)


def _exceeds_teeth(scene: Scene, detected: Implants, kvp: float | None) -> bool:
    """Whether HU exceed enamel's. Enamel clips at 12 bits too, so clipped metal must be thicker."""
    level = detected.threshold if detected.is_clipped else detected.levels.peak / 2
    image, is_dense = _fullest_slice(scene, detected, level)
    if detected.is_clipped:
        thickness_mm = (2 * ndimage.distance_transform_edt(is_dense).max() - 1) * scene.voxel_mm
        if thickness_mm < _THICKEST_ENAMEL_MM:
            return False
    mineral = "bone" if detected.is_clipped else "enamel"
    most, water = _values_in_softest_beam(mineral, image, is_dense, scene, kvp or _LOWEST_KVP)
    return bool(np.median(image[is_dense]) > 1000 * most / water)


def _fullest_slice(
    scene: Scene, detected: Implants | Part, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The slice with the most voxels above ``level``, and their mask. A grazing slice reads low."""
    slices = detected.slices if isinstance(detected, Implants) else detected.checked_slices
    sampled = {slices[at] for at in spread(len(slices), 8)} | {detected.levels.densest_slice}
    images = (scene.read_slice(index) * scene.inside_rim for index in sorted(sampled))
    image = max(images, key=lambda one: np.count_nonzero(one > level))
    return image, image > level


def _values_in_softest_beam(
    mineral: str, image: np.ndarray, is_dense: np.ndarray, scene: Scene, kvp: float
) -> tuple[float, float]:
    """The most that ``mineral`` could read per mm in place of ``is_dense``, and what water would.

    The tube is taken to be unfiltered. The beam hardens in the mineral itself, and in half of what
    lies around it on the shorter way through, which is counted as water.
    """
    rows, columns = np.nonzero(is_dense)

    def chords(values: np.ndarray) -> np.ndarray:
        return scene.voxel_mm * np.array([values.sum(1)[rows], values.sum(0)[columns]])

    kev, shares = tube_spectrum(float(np.clip(kvp, *KVP_RANGE)), aluminium_mm=_THINNEST_WINDOW_MM)
    water = attenuation_per_mm("water", kev)
    around = np.median(chords(image * ~is_dense).min(0).clip(0)) / 2
    if scene.unit == "HU":
        water_mm = around / 1000
    else:
        depths_mm = np.append(0, np.geomspace(0.1, 500, 60))
        line_integrals = -np.log(np.exp(-np.outer(depths_mm, water)) @ shares)
        water_mm = np.interp(around, line_integrals, depths_mm)
    shares = shares * np.exp(-water * min(water_mm, 500))
    shares /= shares.sum()
    mineral_mm = max(float(np.median(chords(is_dense))), 1e-6)
    transmission = np.exp(-mineral_mm * tissue.mineral_per_mm(mineral, kev)) @ shares
    return float(-np.log(transmission) / mineral_mm), float(water @ shares)
