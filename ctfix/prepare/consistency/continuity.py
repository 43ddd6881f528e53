"""Finding frames that are out of order or missing, from how each view follows the one before.

The other checks take their noise from how much neighbouring views differ, so frames out of order
look like noise to them. Here only the shadow's coarse shape is compared, which can change only
slowly however fine the sample's detail is.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ctfix.margins import bin_columns
from ctfix.prepare.consistency.sinograms import usual_step
from ctfix.prepare.filters import gaussian

COARSE_COLUMNS, COARSE_BLUR = 48, 2.0
FEWEST_VIEWS, LONGEST_STEP_RAD = 40, math.radians(6.5)
RUN = 3  # views on each side of a jump that must agree on it, so that one bad frame is no jump
BREAK_OVER_STEP = 6  # a break's squared size is at least this many times a usual step's
# Shares of the shadow's energy that a flickering beam, or aliasing of sharp edges, does not reach.
FAINTEST_JUMP, FAINTEST_DISORDER = 3e-4, 0.02
SOME_STEPS, NEARLY_ALL_STEPS = 0.05, 0.8  # shares of the steps from view to view


@dataclass(frozen=True)
class Continuity:
    is_in_order: bool = True
    jumps: tuple[int, ...] = ()  # the views after which the sample has suddenly turned on


def continuity(sinograms: np.ndarray, angles_rad: np.ndarray) -> Continuity:
    """Check the order of sinograms ``[view, band, column]``, and find jumps. The angles rise."""
    step_rad = usual_step(angles_rad)
    if len(sinograms) < FEWEST_VIEWS or step_rad > LONGEST_STEP_RAD:
        return Continuity()
    shapes = _coarse_gradients(sinograms)
    distances = _squared_distances(shapes.reshape(len(shapes), -1))
    is_step = np.diff(angles_rad) < 1.5 * step_rad  # a gap that the angles declare is no break
    if _is_disordered(shapes, distances, is_step, step_rad):
        return Continuity(is_in_order=False)

    across = sliding_window_view(distances[:-RUN, RUN:], (RUN, RUN)).diagonal().min(axis=(0, 1))
    places = np.arange(len(across)) + RUN - 1
    # A flat wall that passes edge-on changes the shadow quickly too, but over several views.
    nearby = ndimage.rank_filter(distances.diagonal(1), -2, 2 * RUN + 1, mode="mirror")[places]
    least = np.maximum(BREAK_OVER_STEP * nearby, FAINTEST_JUMP * _energy(shapes))
    jumps = places[is_step[places] & (across > least)]
    return Continuity(jumps=tuple(int(view) for view in jumps if _is_turn(shapes, view)))


def _is_disordered(
    shapes: np.ndarray, distances: np.ndarray, is_step: np.ndarray, step_rad: float
) -> bool:
    """Whether many steps are larger than noise and turning can make them."""
    # In any order, a view's third closest differs from it by noise and a step or two.
    closest = np.partition(distances, 3, axis=1)[:, 3]
    sound = BREAK_OVER_STEP * np.maximum(closest[:-1], closest[1:])
    # Nothing that an offset detector sees is further from the axis than the detector is wide.
    moving = np.gradient(shapes - shapes.mean(axis=0), axis=2)
    fastest = _energy(moving) * (shapes.shape[2] * step_rad) ** 2
    least = max(fastest, FAINTEST_DISORDER * _energy(shapes))
    is_break = distances.diagonal(1) > np.maximum(sound, least)
    # A rig's pillars pass faster still, but each as the others do. So does every step of a
    # golden-ratio order, which is why such steps count if there are hardly any others.
    unlike = distances[:-1, :-1] + distances[1:, 1:]
    np.fill_diagonal(unlike, np.inf)
    is_unique = unlike.min(axis=1) > sound
    has_unique_breaks = np.mean((is_break & is_unique)[is_step]) > SOME_STEPS
    return bool(has_unique_breaks or np.mean(is_break[is_step]) > NEARLY_ALL_STEPS)


def _energy(shapes: np.ndarray) -> float:
    return float(np.square(shapes).sum(axis=(1, 2)).mean())


def _coarse_gradients(sinograms: np.ndarray) -> np.ndarray:
    """The column gradients of strongly binned views. Gradients do not change with the flux."""
    coarse = bin_columns(sinograms, max(sinograms.shape[2] // COARSE_COLUMNS, 1))
    return gaussian(coarse, COARSE_BLUR * coarse.shape[2] / COARSE_COLUMNS, order=1)


def _squared_distances(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(axis=0, dtype=float)
    products = centred @ centred.T
    return np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0)


def _is_turn(shapes: np.ndarray, view: int) -> bool:
    """Whether the jump after ``view`` is a rotation, not a change of beam or a shift sideways."""
    before, after = shapes[view], shapes[view + 1]
    gap = (after - before).ravel()

    def explained_by(way: np.ndarray) -> float:
        return float((gap @ way.ravel()) ** 2 / (gap @ gap * np.square(way).sum() + 1e-30))

    by_turn = explained_by(before - shapes[view + 1 - RUN] + shapes[view + RUN] - after)
    by_shift = explained_by(np.gradient(before + after, axis=1))
    # After a long turn the shadow no longer changes as it did on either side.
    is_long = gap @ gap > FAINTEST_DISORDER * _energy(shapes)
    return bool(by_shift < max(by_turn, 0.9) and (by_turn > 0.4 or is_long))
