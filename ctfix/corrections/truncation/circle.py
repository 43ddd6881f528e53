"""A stack's field of view, and whether the sample reaches its edge."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ctfix.compute.spans import spread
from ctfix.data import Volume
from ctfix.noise import quantile_by_mass

# Shares of the sample's usual value above air.
_MORE_THAN_AIR = 0.15
_MORE_THAN_HAZE = 0.3  # beam hardening and scatter brighten the air close to a part


@dataclass(frozen=True)
class Circle:
    """A stack's field of view. Where pixels are not square, it is an ellipse of pixels.

    The centre is a row and a column. Radii are counted in the pixels' longer side.
    """

    centre: tuple[float, float]
    radius: float  # as far as the image holds the whole circle
    stretch: tuple[float, float] = (1.0, 1.0)  # rows and columns per unit of radius
    mask_radius: float | None = None  # None if the slices are not masked to a circle

    def polar(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The angle and radius of those pixels."""
        y = (rows - self.centre[0]) / self.stretch[0]
        x = (columns - self.centre[1]) / self.stretch[1]
        return np.arctan2(y, x), np.hypot(y, x)

    def pixels(self, angle: np.ndarray, radius: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """The rows and columns nearest to those polar coordinates."""
        steps = zip(self.centre, self.stretch, (np.sin(angle), np.cos(angle)), strict=True)
        return tuple(np.rint(at + radius * per * way).astype(int) for at, per, way in steps)


def find_circle(volume: Volume) -> Circle:
    """The circle that the reconstruction was masked to, or else the inscribed one."""
    slices, rows, columns = volume.data.shape
    sides = (volume.spacing_mm or (1, 1, 1))[1:]
    stretch = max(sides) / sides[0], max(sides) / sides[1]

    def largest_about(row: float, column: float) -> Circle:
        room = np.array([min(row, rows - 1 - row), min(column, columns - 1 - column)]) + 0.5
        return Circle((row, column), float(min(room / stretch)), stretch)

    sampled = [slice(index, index + 1) for index in spread(slices, 5)]
    in_field = np.any([volume.field_mask(one)[0] for one in sampled], axis=0)
    inscribed = largest_about((rows - 1) / 2, (columns - 1) / 2)
    # Air that was clipped to the filler's value hides the mask's outline, but not its corners.
    if inscribed.polar(*np.nonzero(in_field))[1].max(initial=0) < inscribed.radius + 1.5:
        inscribed = replace(inscribed, mask_radius=inscribed.radius)
    crossed = np.flatnonzero(in_field.any(1))
    first, last = in_field[crossed].argmax(1), columns - 1 - in_field[crossed, ::-1].argmax(1)
    # Each row's two ends, where the image's own border did not cut it.
    y = np.concatenate([crossed[first > 0], crossed[last < columns - 1]]) / stretch[0]
    x = np.concatenate([first[first > 0] - 0.5, last[last < columns - 1] + 0.5]) / stretch[1]
    if len(x) < 16:
        return inscribed
    # A least-squares circle: x² + y² is linear in its centre's coordinates.
    terms = np.stack([2 * y, 2 * x, np.ones(len(x))], 1)
    centre_y, centre_x, rest = np.linalg.lstsq(terms, x**2 + y**2)[0]
    radius = math.sqrt(max(rest + centre_y**2 + centre_x**2, 0))
    residuals = np.abs(np.hypot(y - centre_y, x - centre_x) - radius)
    fitted = largest_about(centre_y * stretch[0], centre_x * stretch[1])
    sizes = radius / inscribed.radius, fitted.radius / inscribed.radius
    if np.median(residuals) > 0.6 or min(sizes) < 0.25 or sizes[0] > 1.42:
        return inscribed
    images = [volume.data[one][0] for one in sampled]
    if radius < inscribed.radius - 1 and _is_surface(images, crossed, np.stack([first, last])):
        return inscribed
    return replace(fitted, radius=min(radius, fitted.radius), mask_radius=radius)


def _is_surface(images: list[np.ndarray], rows: np.ndarray, ends: np.ndarray) -> bool:
    """Whether an outline is a round part's surface, in air that was clipped to one value.

    ``ends`` are its first and last column in those ``rows``. A mask keeps whole pixels, whereas a
    surface fills its outermost pixels only in part, so some are much fainter than those further in.
    """

    def values_at(depth: int) -> np.ndarray:
        columns = np.clip([ends[0] + depth, ends[1] - depth], 0, images[0].shape[1] - 1)
        return np.ravel([image[rows, columns] - image[0, 0] for image in images])

    outer, inner = values_at(0), values_at(2)
    is_sample = inner > 0.5 * max(_usual_value(image, image[0, 0]) for image in images)
    return bool(is_sample.mean() > 0.5 and np.mean((outer < 0.4 * inner)[is_sample]) > 0.15)


def reaches_edge(volume: Volume, circle: Circle, air: float) -> bool:
    """Whether the sample reaches the edge of what the slices show, as a truncated one must.

    Without a mask that edge is the image's border: a part that was cropped close crosses the
    inscribed circle, but still has air all around it.
    """
    turn = np.linspace(0, math.tau, 1440, endpoint=False)
    # A mere error in the flat field brightens the very edge, and a sample may stop just short.
    rim = circle.pixels(turn, np.linspace(0.94, 0.98, 4)[:, None] * max(circle.radius - 1, 0))
    edge = circle.pixels(turn, max(circle.radius - 0.6, 0))
    loops, levels = [], []
    for index in spread(volume.data.shape[0], 128):
        image = volume.data[index : index + 1][0]
        border = np.concatenate([image[0], image[:, -1], image[-1, ::-1], image[::-1, 0]])
        loops.append([_brightest_arc(one) for one in (image[rim].mean(0), image[edge], border)])
        levels.append(_usual_value(image, air))
    if not max(levels) > 0:
        return False
    on_rim, on_edge, on_border = (np.max(loops, axis=0) - air) / max(levels)
    is_framed_by_air = circle.mask_radius is None and on_border < _MORE_THAN_HAZE
    return on_rim > _MORE_THAN_AIR and on_edge > _MORE_THAN_HAZE and not is_framed_by_air


def _brightest_arc(loop: np.ndarray) -> float:
    """The highest mean over a ninetieth of a closed line, which noise hardly raises."""
    return float(ndimage.uniform_filter1d(loop, max(len(loop) // 90, 3), mode="wrap").max())


def _usual_value(image: np.ndarray, air: float) -> float:
    """The sample's median by mass above air, which neither much air nor a little metal moves."""
    step = math.ceil(max(image.shape) / 128)
    return quantile_by_mass((image[::step, ::step] - air).clip(0))
