"""Telling metal in a light body from a part made of metal, and both from no metal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ctfix.compute.spans import spread
from ctfix.compute.threads import in_threads
from ctfix.corrections import Request
from ctfix.corrections.metal.few_slices import FewSlices
from ctfix.corrections.metal.scene import Scene
from ctfix.corrections.metal.segment import main_level
from ctfix.data import Finding
from ctfix.physics.spectrum import typical_kev
from ctfix.physics.tissue import (
    DENSEST_BONE,
    LIGHTEST_TISSUE,
    bone_over_water,
    kev_of_water,
    water_per_mm,
)

# As multiples of water's value.
_LIGHTEST_METAL = 1.5  # magnesium
_LIGHTEST_METAL_IN_HU = 2.8  # a medical scanner's bone reaches 2, and its beam is corrected

# Per mm, for an unknown voltage.
_FAINTEST_METAL = 0.028  # aluminium at 300 keV
_DENSER_THAN_TISSUE = 0.1  # water at 18 keV, which is softer than any tube's beam

_MORE_THAN_HAZE = 0.3  # times a part's main material
_ACCESSORY_SHARE = 0.03  # of a rock's volume; its heavy minerals fill less
_IMPLANT_OVER_BONE = 2.0  # the threshold for an implant, over bone's value
_SMALL_ANIMAL_KVP, _MEDICAL_KVP = 50, 120
_SOFTEST_KEV = 22  # a body that would need a softer beam is no tissue
_TWELVE_BIT_TOP = 3900, 4100  # HU above air at which 12-bit scanners clip all metal


@dataclass(frozen=True)
class Levels:
    """The scene's values above air."""

    usual: float  # the median of all that is not air
    main: float  # of the material that accounts for most of the attenuation
    bulk: float  # of the densest material that is more than a few grains
    peak: float  # the highest that fills 2 x 2 voxels
    densest_slice: int  # which holds that peak
    noise: float  # in that slice

    def rise_above(self, level: float) -> bool:
        """Whether anything exceeds ``level`` by more than noise could."""
        return self.peak > level + 4 * self.noise


@dataclass(frozen=True)
class Implants:
    """Metal in a light body."""

    levels: Levels
    body: float  # the body's usual value
    threshold: float  # above which a voxel is metal
    slices: list[int]  # that hold metal
    is_clipped: bool = False  # at the top of a medical scanner's range

    @property
    def checked_slices(self) -> list[int]:
        return [self.levels.densest_slice, self.slices[len(self.slices) // 2]]


@dataclass(frozen=True)
class Part:
    """A sample that may be metal."""

    levels: Levels
    checked_slices: list[int]  # that show it best; the beam is fitted to them
    is_surely_dense: bool  # rather than tissue or plastic in a soft beam
    fills_corners: bool  # whether it reaches beyond a stack's inscribed circle, and needs padding


class _SliceStatistics(NamedTuple):
    """One figure for each slice."""

    highest: np.ndarray
    peak: np.ndarray  # the highest value that fills 2 x 2 voxels, which noise does not
    mass: np.ndarray
    corner: np.ndarray  # the peak outside the field of view


def survey(scene: Scene, request: Request) -> Implants | Part | Finding:
    """Find implants or a part; else return a note that there is no metal, or a warning."""
    nothing = Finding("info", "No metal was found, so none was corrected.")
    if (measured := _measure(scene)) is None:
        return nothing
    slices, levels = measured
    water = _water_level(scene, request)
    lightest = _LIGHTEST_METAL_IN_HU if scene.unit == "HU" else _LIGHTEST_METAL
    if water is None or min(levels.usual, levels.main) < lightest * water:
        body = water if water and levels.usual > LIGHTEST_TISSUE * water else levels.usual
        if implants := _find_implants(scene, request, body, slices, levels):
            kev = _kev_if_tissue(scene, request, levels.usual)
            if kev is None or levels.peak > DENSEST_BONE * levels.usual * bone_over_water(kev):
                return implants
            if kev > _SOFTEST_KEV:
                return undecided(scene, request, "its densest parts could also be bone")

    main, per_mm = levels.main, scene.unit == "1/mm"
    faintest = lightest * water if water else _FAINTEST_METAL * per_mm
    if main < faintest:
        if levels.rise_above(faintest):
            return undecided(scene, request, "its densest parts do not stand out clearly enough")
        return nothing
    is_surely_dense = bool(water) or (per_mm and scene.is_from_tube and main > _DENSER_THAN_TISSUE)
    if not is_surely_dense and any(scene.geometry.added_columns):
        return undecided(scene, request, "what is left of truncation looks like beam hardening")
    return _make_part(scene, slices, levels, is_surely_dense)


def as_part(scene: Scene) -> Part | None:
    """The scene taken for a metal part, as a named method does; None if it is empty."""
    measured = _measure(scene)
    return _make_part(scene, *measured, is_surely_dense=True) if measured else None


def as_implants(scene: Scene, detected: Implants | Part | Finding) -> Implants | None:
    """The scene's densest material taken for an implant; None if it is known to hold no metal."""
    has_no_metal = isinstance(detected, Finding) and detected.level == "info"
    if has_no_metal or not (measured := _measure(scene)):
        return None
    slices, levels = measured
    threshold = (levels.usual + levels.peak) / 2
    with_metal = np.flatnonzero(slices.highest > threshold).tolist()
    return Implants(levels, levels.usual, threshold, with_metal) if with_metal else None


def _lacking_keys(scene: Scene, request: Request) -> str:
    """What must be known to tell a material from its value, in words; empty if all is known."""
    lacking = [] if request.kvp or request.water_per_mm else ["kvp"]
    if scene.unit not in ("1/mm", "HU"):
        lacking.append("values in HU or 1/mm" if scene.is_stack else "pixel_mm")
    return " and ".join(lacking)


def not_proven(scene: Scene, request: Request) -> Finding:
    """The note that ``--correct auto`` lacked clear evidence of metal."""
    text = "Metal was not corrected: teeth, rock or a light alloy could give the same values."
    if lacking := _lacking_keys(scene, request):
        text = f"Metal was not corrected: without {lacking}, it cannot be told from bone or rock."
    return Finding("info", f"{text} If the sample holds metal, use 'ctfix metal'.")


def undecided(scene: Scene, request: Request, reason: str) -> Finding:
    """The warning that ctfix cannot tell whether there is metal, with what would settle it."""
    lacking = _lacking_keys(scene, request)
    remedy = f"Give {lacking}, or" if lacking else "If it does,"
    return Finding(
        "warn",
        f"ctfix could not tell whether the sample holds metal, and corrected none: {reason}. "
        f"{remedy} name a method: --method nmar for metal in a light body, linearise for a part.",
    )


def _measure(scene: Scene) -> tuple[_SliceStatistics, Levels] | None:
    """Statistics of each slice and of the whole; None if the scene is empty."""
    smooth, slices = _smoothed_slices(scene), _measure_slices(scene)
    if not (smooth > 0).any() or slices.mass.max() <= 0 or slices.peak.max() <= 0:
        return None
    usual = float(np.median(smooth[smooth > 0.7 * smooth[smooth > 0].mean()]))
    main, densest = main_level(smooth), int(slices.peak.argmax())
    bulk = float(np.quantile(smooth[smooth > main / 2], 1 - _ACCESSORY_SHARE))
    noise = _noise_in_body(scene.read_slice(densest), min(usual, main))
    return slices, Levels(usual, main, bulk, float(slices.peak.max()), densest, noise)


def _make_part(
    scene: Scene, stats: _SliceStatistics, levels: Levels, is_surely_dense: bool
) -> Part:
    fills_corners = scene.is_stack and bool(stats.corner.max() > _MORE_THAN_HAZE * levels.main)
    return Part(levels, _slices_to_fit(scene, stats), is_surely_dense, fills_corners)


def _smoothed_slices(scene: Scene) -> np.ndarray:
    """Some slices, thinned to about 512 voxels a side, with less noise."""
    stride = max(1, scene.grid.size // 512)
    images = map(scene.read_slice, spread(scene.grid.slices, 16))
    thinned = [image[::stride, ::stride].copy() for image in images]
    return ndimage.uniform_filter(np.stack(thinned), (1, 3, 3))


def _measure_slices(scene: Scene) -> _SliceStatistics:
    inner = scene.inside_rim
    corners = (scene.grid.voxel_radius_mm() > scene.grid.field_radius_mm)[1:, 1:]

    def measure(index: int) -> tuple[float, ...]:
        image = scene.read_slice(index)
        corner = _minimum_of_2x2(image)[corners].max(initial=0) if scene.is_stack else 0.0
        image = image * inner
        return image.max(), _minimum_of_2x2(image).max(initial=0), image.sum(), corner

    return _SliceStatistics(*np.array(in_threads(measure, range(scene.grid.slices))).T)


def _minimum_of_2x2(image: np.ndarray) -> np.ndarray:
    pairs = np.minimum(image[1:], image[:-1])
    return np.minimum(pairs[:, 1:], pairs[:, :-1])


def _slices_to_fit(scene: Scene, slices: _SliceStatistics) -> list[int]:
    """A slice that the part fills well, its fullest slice, and that with its densest material."""
    filled = np.flatnonzero(slices.mass > 0.3 * slices.mass.max())
    if scene.geometry.beam == "cone":  # its rows are fans only near the source's height
        nearest = np.argsort(np.abs(scene.grid.slice_z_mm()[filled]))
        filled = np.sort(filled[nearest[: max(1, len(filled) // 2)]])
    chosen = len(filled) // 2, slices.mass[filled].argmax(), slices.peak[filled].argmax()
    return sorted({int(filled[index]) for index in chosen})


def _water_level(scene: Scene, request: Request) -> float | None:
    """Water's value in the scene's unit, if that is known."""
    if scene.unit == "HU":
        return 1000.0
    if scene.unit != "1/mm" or not (request.water_per_mm or request.kvp):
        return None
    return request.water_per_mm or water_per_mm(typical_kev(request.kvp or 0))


def _kev_if_tissue(scene: Scene, request: Request, body: float) -> float | None:
    """The beam's energy if the body is tissue, which sets how bright bone can be. None in HU."""
    if scene.unit == "HU":
        return None
    if scene.unit == "1/mm":
        return kev_of_water(body)
    return typical_kev(request.kvp or _SMALL_ANIMAL_KVP)


def _find_implants(
    scene: Scene, request: Request, body: float, slices: _SliceStatistics, levels: Levels
) -> Implants | None:
    """Metal that is far denser than bone, has a sharp edge and lies in a body; else None."""
    bone = body * bone_over_water(typical_kev(request.kvp or _MEDICAL_KVP))
    densest, peak = levels.densest_slice, levels.peak
    image = scene.read_slice(densest) * scene.inside_rim
    is_clipped = scene.unit == "HU" and _is_clipped(image)
    if is_clipped:
        threshold, margin = 0.98 * float(image.max()), 0.0
    else:  # a speck that hardly rises out of the noise casts no streak that could be seen
        threshold, margin = _IMPLANT_OVER_BONE * bone, 4 * _noise_in_body(image, body)
    if (
        peak < threshold + margin
        or (peak < DENSEST_BONE * threshold and _has_gradual_edge(image, threshold))
        or not _has_body(FewSlices.of(scene, [densest]), body, threshold)
    ):
        return None
    with_metal = np.flatnonzero(slices.highest > threshold).tolist()
    return Implants(levels, body, threshold, with_metal, is_clipped)


def _is_clipped(image: np.ndarray) -> bool:
    low, high = _TWELVE_BIT_TOP
    return bool(low < image.max() < high and (image == image.max()).sum() >= 4)


def _noise_in_body(image: np.ndarray, body: float) -> float:
    """The usual step between neighbours in the body."""
    steps = np.abs(np.diff(image))[image[:, 1:] > body / 2]
    return float(np.median(steps)) if len(steps) else 0.0


def _has_gradual_edge(image: np.ndarray, threshold: float) -> bool:
    """Whether much lies just below the threshold, as in bone or contrast agent but not metal."""
    shell = ndimage.binary_dilation(image > threshold, iterations=3)
    return bool(((image > 0.7 * threshold) & ~shell).sum() > shell.sum())


def _has_body(few: FewSlices, body: float, threshold: float) -> bool:
    """Whether rays that miss the metal are attenuated, which tells a body from mere haze."""
    trace = few.project(few.reconstruct(few.sinograms) > threshold) > 0
    shadow = few.sinograms > 0.04 * body * few.projector.grid.field_radius_mm
    return bool((shadow & ~trace).sum() >= 0.25 * (shadow & trace).sum())
