"""Telling metal in a light body from a part made of metal, and both from no metal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ctfix.blocks.spans import spread
from ctfix.blocks.threads import in_threads
from ctfix.correction import Request
from ctfix.data import Finding
from ctfix.metal.sample import Sample
from ctfix.metal.scene import Scene
from ctfix.metal.segment import main_level
from ctfix.metal.tissue import bone_over_water, kev_of_water, water_per_mm
from ctfix.simulate.physics import typical_kev

# Times water.
_LIGHTEST_METAL = 1.5  # magnesium
_LIGHTEST_METAL_IN_HU = 2.8  # a medical scanner's bone reaches 2, and its beam is corrected
_LIGHTEST_TISSUE = 0.6

# Per mm, for an unknown voltage.
_FAINTEST_METAL = 0.028  # aluminium at 300 keV
_DENSER_THAN_TISSUE = 0.1  # water at 18 keV, which is softer than any tube's beam

_MORE_THAN_HAZE = 0.3  # times a part's main material
_IMPLANT_OVER_BONE = 2.0
_DENSEST_BONE = 1.3  # enamel, times cortical bone
_SMALL_ANIMAL_KVP, _MEDICAL_KVP = 50, 120
_SOFTEST_KEV = 22  # a body that would need a softer beam is no tissue
_TWELVE_BIT_TOP = 3900, 4100  # HU above air at which 12-bit scanners clip all metal


@dataclass(frozen=True)
class Implants:
    body: float  # the body's usual value
    threshold: float
    slices: list[int]  # that hold metal


@dataclass(frozen=True)
class Part:
    """A sample that may be metal."""

    slices: list[int]  # that show it best
    known_dense: bool  # rather than tissue or plastic in a soft beam
    fills_corners: bool  # of a stack that was cropped close to it


class _Slices(NamedTuple):
    """One figure for each slice."""

    highest: np.ndarray
    peak: np.ndarray  # the highest value that fills 2 x 2 voxels, which noise does not
    mass: np.ndarray
    corner: np.ndarray  # the peak outside the field of view


def survey(scene: Scene, request: Request) -> Implants | Part | Finding:
    """What the scene holds, or why it holds nothing to correct."""
    text = "No metal was found, so none was corrected."
    if not request.kvp and scene.plain.unit != "HU":
        text += " Without kvp, light metal can pass for bone."
    nothing, smooth, slices = Finding("info", text), _overview(scene), _measure_slices(scene)
    if not (smooth > 0).any() or slices.mass.max() <= 0:
        return nothing
    water = _water(scene, request)
    lightest = _LIGHTEST_METAL_IN_HU if scene.plain.unit == "HU" else _LIGHTEST_METAL
    body = _usual_level(smooth)
    if water is None or body < lightest * water:
        body = water if water and body > _LIGHTEST_TISSUE * water else body
        if implants := _implants(scene, request, body, slices):
            is_bone = not request.kvp and slices.peak.max() < _brightest_bone(scene, body)
            return nothing if is_bone else implants

    main, per_mm = main_level(smooth), scene.plain.unit == "1/mm"
    if main < (lightest * water if water else _FAINTEST_METAL * per_mm):
        return nothing
    known_dense = bool(water) or (per_mm and scene.is_from_tube and main > _DENSER_THAN_TISSUE)
    if not known_dense and any(scene.geometry.added_columns):
        return Finding(
            "info",
            "No metal was corrected: without kvp, what is left of truncation cannot be told from "
            "beam hardening. If the sample is metal, give kvp.",
        )
    fills_corners = scene.is_virtual and bool(slices.corner.max() > _MORE_THAN_HAZE * main)
    return Part(_best_slices(scene, slices), known_dense, fills_corners)


def _overview(scene: Scene) -> np.ndarray:
    """Some slices, thinned to about 512 voxels a side, with less noise."""
    stride = max(1, scene.geometry.size // 512)
    thinned = [
        scene.raw[index : index + 1][0, ::stride, ::stride].copy()
        for index in spread(scene.geometry.slices, 16)
    ]
    return ndimage.uniform_filter(np.stack(thinned), (1, 3, 3))


def _measure_slices(scene: Scene) -> _Slices:
    inner = scene.clear_of_rim
    corners = (scene.geometry.voxel_radius_mm() > scene.geometry.field_radius_mm)[1:, 1:]

    def measure(index: int) -> tuple[float, ...]:
        image = scene.raw[index : index + 1][0]
        corner = _solid(image)[corners].max(initial=0) if scene.is_virtual else 0.0
        image = image * inner
        return image.max(), _solid(image).max(initial=0), image.sum(), corner

    return _Slices(*np.array(in_threads(measure, range(scene.geometry.slices))).T)


def _solid(image: np.ndarray) -> np.ndarray:
    """The least of each 2 x 2 voxels."""
    pairs = np.minimum(image[1:], image[:-1])
    return np.minimum(pairs[:, 1:], pairs[:, :-1])


def _usual_level(smooth: np.ndarray) -> float:
    """The median of all that is not air, however light."""
    return float(np.median(smooth[smooth > 0.7 * smooth[smooth > 0].mean()]))


def _best_slices(scene: Scene, slices: _Slices) -> list[int]:
    """One that the part fills well, its fullest, and the one with its densest material."""
    filled = np.flatnonzero(slices.mass > 0.3 * slices.mass.max())
    if scene.geometry.beam == "cone":  # its rows are fans only near the source's height
        nearest = np.argsort(np.abs(scene.geometry.slice_z_mm()[filled]))
        filled = np.sort(filled[nearest[: max(1, len(filled) // 2)]])
    chosen = len(filled) // 2, slices.mass[filled].argmax(), slices.peak[filled].argmax()
    return sorted({int(filled[index]) for index in chosen})


def _water(scene: Scene, request: Request) -> float | None:
    """Water's value in the scene's unit, if that is known."""
    if scene.plain.unit == "HU":
        return 1000.0
    if scene.plain.unit != "1/mm" or not (request.water_per_mm or request.kvp):
        return None
    return request.water_per_mm or water_per_mm(typical_kev(request.kvp or 0))


def _brightest_bone(scene: Scene, body: float) -> float:
    """What bone could reach in this body at an unknown voltage, which may be low."""
    if scene.plain.unit == "HU":
        return 0.0
    kev = typical_kev(_SMALL_ANIMAL_KVP)
    if scene.plain.unit == "1/mm":
        kev = kev_of_water(body)
    return _DENSEST_BONE * body * bone_over_water(kev) if kev > _SOFTEST_KEV else 0.0


def _implants(scene: Scene, request: Request, body: float, slices: _Slices) -> Implants | None:
    bone = body * bone_over_water(typical_kev(request.kvp or _MEDICAL_KVP))
    densest = int(slices.peak.argmax())
    image = scene.raw[densest : densest + 1][0] * scene.clear_of_rim
    if scene.plain.unit == "HU" and _is_clipped(image):
        threshold, margin = 0.98 * float(image.max()), 0.0
    else:  # a speck that hardly rises out of the noise casts no streak that could be seen
        threshold, margin = _IMPLANT_OVER_BONE * bone, 4 * _noise(image, body)
    peak = slices.peak[densest]
    if (
        peak < threshold + margin
        or (peak < _DENSEST_BONE * threshold and _shades_into(image, threshold))
        or not _has_body(Sample.of(scene, [densest]), body, threshold)
    ):
        return None
    return Implants(body, threshold, np.flatnonzero(slices.highest > threshold).tolist())


def _is_clipped(image: np.ndarray) -> bool:
    low, high = _TWELVE_BIT_TOP
    return bool(low < image.max() < high and (image == image.max()).sum() >= 4)


def _noise(image: np.ndarray, body: float) -> float:
    """The usual step between neighbours in the body."""
    steps = np.abs(np.diff(image))[image[:, 1:] > body / 2]
    return float(np.median(steps)) if len(steps) else 0.0


def _shades_into(image: np.ndarray, threshold: float) -> bool:
    """Much of dense bone, enamel or contrast agent is just below the threshold; metal is not."""
    shell = ndimage.binary_dilation(image > threshold, iterations=3)
    return bool(((image > 0.7 * threshold) & ~shell).sum() > shell.sum())


def _has_body(sample: Sample, body: float, threshold: float) -> bool:
    """Haze around a metal part looks like a body, but rays that miss the metal meet none."""
    trace = sample.project(sample.fbp(sample.rays) > threshold) > 0
    shadow = sample.rays > 0.04 * body * sample.geometry.field_radius_mm
    return bool((shadow & ~trace).sum() >= 0.25 * (shadow & trace).sum())
