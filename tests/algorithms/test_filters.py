import math

import numpy as np
import pytest
from skimage.transform import iradon

from ctfix.algorithms.fdk import fdk
from ctfix.algorithms.filters import RowFilter, impulse_response
from ctfix.algorithms.redundancy import redundancy_weights
from tests.operators.spheres import BODY, exact_projections, projector, with_field

WINDOWS = {
    "ramp": lambda f: 1,
    "shepp-logan": np.sinc,
    "cosine": lambda f: np.cos(np.pi * f),
    "hamming": lambda f: 0.54 + 0.46 * np.cos(2 * np.pi * f),
    "hann": lambda f: 0.5 + 0.5 * np.cos(2 * np.pi * f),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_each_filter_is_a_windowed_ramp(name):
    lags, frequencies = np.arange(-4000, 4001), np.linspace(0, 0.5, 21)
    response = np.cos(2 * np.pi * np.outer(frequencies, lags)) @ impulse_response(name, lags)
    assert response == pytest.approx(frequencies * WINDOWS[name](frequencies), abs=1e-4)


@pytest.mark.parametrize("size", [9, 65, 200])
def test_filtering_is_a_convolution_without_wrapping_round(size):
    A = with_field(projector("parallel", [0], rows=1, size=size), math.inf)
    geometry, row = A.geometry, np.random.default_rng(0).random(65)
    row_filter = RowFilter.create(geometry, A.grid, "ramp")
    first = round(geometry.axis_column - row_filter.geometry.axis_column)
    lags = np.arange(first, first + row_filter.geometry.columns)[:, None] - np.arange(65)
    expected = impulse_response("ramp", lags) @ row * math.pi / geometry.column_mm
    assert row_filter(row[None, None])[0, 0] == pytest.approx(expected, abs=1e-6)
    assert row_filter.geometry.columns <= size * math.sqrt(2) + 4


def test_parallel_beam_matches_scikit_image():
    A = projector("parallel", range(0, 180, 2), rows=1)
    geometry, data = A.geometry, exact_projections(A.geometry)
    ours = fdk(A, data)[0]
    theirs = iradon(data[:, 0].T, np.degrees(geometry.angles_rad)) / geometry.column_mm
    inside = A.grid.voxel_radius_mm() < 15
    assert ours[inside] == pytest.approx(theirs[inside], abs=1e-4 * BODY)


@pytest.mark.parametrize("seed", range(20))
def test_every_line_counts_once_whatever_the_arc(seed):
    rng = np.random.default_rng(seed)
    arc, beam = rng.uniform(200, 800), rng.choice(["fan", "parallel"])
    degrees = rng.uniform(-360, 360) + rng.choice([-1, 1]) * np.arange(0, arc, rng.uniform(0.3, 1))
    offset = {"axis_column": rng.uniform(5, 59)} if arc > 360 else {}
    geometry = projector(beam, rng.permutation(degrees), **offset).geometry
    weights = redundancy_weights(geometry, np.asarray)
    # Integrate a smooth function of the line, which is the same from both directions.
    columns = np.arange(65)
    direction = geometry.angles_rad[:, None] - geometry.fan_angle_rad(columns)
    per_column = (weights * (1 + np.cos(2 * direction + 1))).sum(0)
    offsets = np.linspace(0, min(geometry.reach_columns) - 1, 9)
    sides = [np.interp(geometry.axis_column + s * offsets, columns, per_column) for s in (-1, 1)]
    assert sum(sides) == pytest.approx(math.tau, rel=0.01)


def test_repeated_views_share_their_weight_equally():
    weights = redundancy_weights(projector("fan", np.arange(0, 3 * 360, 10)).geometry, np.asarray)
    assert weights == pytest.approx(math.pi / 108, rel=1e-4)
