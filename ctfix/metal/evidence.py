"""Whether a scan holds dense metal beyond doubt, which is what ``--correct auto`` asks.

A value proves metal only if no tissue, bone, rock or light alloy could show it in the softest beam
that the scan allows. The tube's voltage, or a light body's value, sets how soft that is.
"""

import numpy as np

from ctfix.correction import Request
from ctfix.metal.scene import Scene
from ctfix.metal.survey import Implants, Part
from ctfix.metal.tissue import DENSEST_BONE, LIGHTEST_TISSUE, bone_over_water, kev_of_water
from ctfix.simulate.physics import KVP_RANGE, attenuation_per_mm, tube_spectrum, typical_kev

_LIGHTEST_SOLID_PER_MM = 0.015  # water at 150 keV; a body that reads less may be foam
_THINNEST_WINDOW_MM = 0.3  # of aluminium: a tube's and a detector's own windows
_CALCITE, _PYRITE = ("bone", 2.0), ("titanium", 1.25)  # upper bounds, as multiples of these
_UNFILTERED_KEV = 20  # of a micro-CT scanner at its lowest voltage


def shows_dense_metal(scene: Scene, found: Implants | Part, request: Request) -> bool:
    if scene.plain.unit == "HU":
        return isinstance(found, Implants) and _exceeds_bone_in_hounsfield(found, request.kvp)
    if scene.plain.unit != "1/mm":
        return False
    if isinstance(found, Implants):
        # The lighter the body's material, the softer the beam that its value implies.
        water = request.water_per_mm or found.levels.usual / LIGHTEST_TISSUE
        bone = DENSEST_BONE * water * bone_over_water(kev_of_water(water))
        if found.levels.usual >= _LIGHTEST_SOLID_PER_MM and found.levels.peak > bone:
            return True
    return bool(request.kvp) and _exceeds_minerals(scene, found, request.kvp or 0)


def _exceeds_bone_in_hounsfield(found: Implants, kvp: float | None) -> bool:
    """A scanner that clips at 12 bits shows metal only as more than cortical bone."""
    bone = found.body * bone_over_water(typical_kev(kvp) if kvp else _UNFILTERED_KEV)
    return found.levels.peak > bone * (1 if found.is_clipped else DENSEST_BONE)


def _exceeds_minerals(scene: Scene, found: Implants | Part, kvp: float) -> bool:
    """Compare the densest material with a mineral in an unfiltered beam, over as thick a path.

    That is calcite in a light body, and pyrite in a dense one, which may be rock.
    """
    index = found.levels.densest_slice
    image = scene.raw[index : index + 1][0] * scene.clear_of_rim
    is_dense = image > found.levels.peak / 2
    rows, columns = np.nonzero(is_dense)
    voxel_mm = min((scene.plain.spacing_mm or (0, 0, 0))[1:])
    line_integral = voxel_mm * np.median([image.sum(1)[rows], image.sum(0)[columns]])

    kev, shares = tube_spectrum(float(np.clip(kvp, *KVP_RANGE)), aluminium_mm=_THINNEST_WINDOW_MM)
    like, times = _CALCITE if isinstance(found, Implants) else _PYRITE
    mineral = times * attenuation_per_mm(like, kev)
    paths_mm = np.geomspace(1e-3, 10, 80) / mineral.min()
    curve = -np.log(np.exp(-np.outer(paths_mm, mineral)) @ shares)
    return bool(np.median(image[is_dense]) > np.interp(line_integral, curve, curve / paths_mm))
