"""Bright spots a few pixels wide go, and a sample's own small features stay."""

import numpy as np
import pytest

from ctfix.compute.backend import Backend
from tests.prepare.scenes import Rig, prepared

RIG = Rig("parallel", np.arange(0, 180, 2.0), rows=24, columns=64)  # pixels of 0.25 mm
BODY = (0.3, 0, None, 6, 0.25)
TRUTH = RIG.project([BODY])
OPEN = 8000


def lines(counts, rig=RIG, **keys):
    flats = {0: np.full((1, *counts.shape[1:]), OPEN)}
    result = prepared(rig, counts, flats=flats, axis_column=rig.axis, rings=False, **keys)
    return result.subject.data[:], result.measures["repaired_pixels"]


def with_spots(truth, side, counts_added, seed=0):
    """One spot in each view, within the body's smooth middle."""
    rng, counts = np.random.default_rng(seed), np.rint(OPEN * np.exp(-truth)).astype(np.uint16)
    for view, frame in enumerate(counts):
        row = (7 * view) % (len(frame) - side + 1) if len(frame) > side else 0
        column = 22 + 8 * (view % 3) + rng.integers(2)
        frame[row : row + side, column : column + side] += np.uint16(counts_added)
    return counts


@pytest.mark.parametrize("counts_added", [1500, 25000], ids=["below air", "above air"])
@pytest.mark.parametrize("side", [2, 3, 4])
def test_spots_are_removed_and_counted(side, counts_added):
    found, repaired = lines(with_spots(TRUTH, side, counts_added))
    np.testing.assert_allclose(found, TRUTH, atol=0.04)
    assert repaired == len(TRUTH) * side**2


def test_spots_in_corners_and_in_the_first_and_last_view_are_removed():
    counts = OPEN * np.exp(-TRUTH)
    counts[0, :3, :3] = counts[-1, -2:, -4:] = 3e4
    np.testing.assert_allclose(lines(counts)[0], TRUTH, atol=1e-4)


def test_in_one_row_only_what_outshines_air_is_removed():
    rig = Rig("parallel", RIG.angles_deg, rows=1, columns=64)
    truth = rig.project([BODY])
    np.testing.assert_allclose(lines(with_spots(truth, 3, 25000), rig)[0], truth, atol=0.04)
    assert lines(with_spots(truth, 3, 1500), rig)[1] == 0


@pytest.mark.parametrize("step_deg", [1, 4, 10])
@pytest.mark.parametrize("radius", [0.3, 0.45, 0.6])
def test_pores_of_a_zingers_size_and_contrast_stay(radius, step_deg):
    order = np.random.default_rng(0).permutation(180 // step_deg)
    rig = Rig("parallel", step_deg * order.astype(float), rows=24, columns=64)
    pores = [(3, 2, 0.1, radius, -1), (-1, -4, 1.6, radius, -1)]
    truth = rig.project([(0, 0, None, 6, 0.13), *pores])
    found, repaired = lines(OPEN * np.exp(-truth), rig)
    assert repaired == 0
    np.testing.assert_allclose(found, truth, atol=1e-4)


@pytest.mark.parametrize("heights", [[0], np.arange(-3, 3, 0.25)], ids=["a bore", "a crack"])
def test_what_is_bright_only_when_seen_end_on_stays(heights):
    along, share = np.arange(-5, 5, 0.25), 0.4 if len(heights) == 1 else 0.15
    holes = [(1, y, z, 0.4, -0.25 * share) for y in along for z in heights]
    rig = Rig("parallel", np.arange(-30, 30, 2.0), rows=24, columns=64)
    truth = rig.project([BODY, *holes])
    assert np.ptp(truth[15, 12, 30:42]) > 1
    assert lines(OPEN * np.exp(-truth), rig)[1] == 0


def test_the_gaps_between_dense_beads_stay():
    beads = [(x, 0, z, 0.6, 2) for x in (-1.4, 0, 1.4) for z in (-1.4, 0, 1.4)]
    assert lines(OPEN * np.exp(-RIG.project(beads)))[1] == 0


def test_slices_and_memory_do_not_change_the_result(tmp_path):
    counts = with_spots(TRUTH, 4, 1500)
    whole = lines(counts)[0]
    np.testing.assert_array_equal(
        lines(counts, options={"slices": slice(9, 10)})[0], whole[:, 9:10]
    )
    backend = Backend(memory_bytes=1, scratch=tmp_path)
    np.testing.assert_array_equal(lines(counts, backend=backend)[0], whole)


def test_a_gpu_removes_the_same_spots_and_shading(gpu):
    counts = with_spots(TRUTH + np.linspace(0, 0.2, 24)[:, None] + np.linspace(0, 0.2, 64), 3, 9000)
    found, repaired = lines(counts, backend=Backend(preparation_device="cuda"))
    assert repaired == len(TRUTH) * 9
    np.testing.assert_allclose(found, lines(counts)[0], atol=1e-5)
    np.testing.assert_allclose(found, TRUTH, atol=0.04)
