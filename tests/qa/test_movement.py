import numpy as np
import pytest

from ctfix.data import Projections
from ctfix.geometry import CircularGeometry
from ctfix.qa.movement import measure_movement
from tests.prepare.scenes import Rig

BALLS = ((1, 1, 0, 5, 0.1), (-4, 2, 4, 1.5, 0.2), (3, -3, -4, 2, 0.2))


def measured(beam, stated_deg, true_deg=None, moves=None):
    rig = Rig(beam, stated_deg if true_deg is None else true_deg, 56, 64, 0.7)
    data = rig.project(BALLS, moves)
    distances = {"source_to_axis_mm": rig.to_axis, "source_to_detector_mm": rig.to_detector}
    angles = np.radians(stated_deg)
    geometry = CircularGeometry.create(beam, angles_rad=angles, rows=56, columns=64, **distances)
    return measure_movement(Projections(data, geometry, geometry.default_grid()), data[:, 28])


@pytest.mark.parametrize("error_deg", [-12, -8, -3, 3, 8, 12])
def test_a_wrong_arc_is_no_movement(error_deg):
    stated = np.arange(0, 360, 3.0)
    assert measured("cone", stated, stated * (1 + error_deg / 360)) < 1


@pytest.mark.parametrize("rows", [0, 3, 15])
@pytest.mark.parametrize(("beam", "arc"), [("parallel", 180), ("cone", 360)])
def test_a_steady_rise_shows_where_the_scan_closes(beam, arc, rows):
    moves = np.linspace(-0.5, 0.5, 90)[:, None] * (0, rows)
    assert measured(beam, np.arange(90) * arc / 90, moves=moves) == pytest.approx(rows, abs=0.5)


def test_a_jump_in_a_later_turn_is_seen():
    moves = (np.arange(180) > 130)[:, None] * (4.0, 0)
    assert measured("cone", np.arange(180) * 4.0, moves=moves) == pytest.approx(4, abs=0.5)


@pytest.mark.parametrize("step", [137.50776, 222.49224])
def test_the_order_of_the_views_does_not_matter(step):
    assert measured("cone", (200 + np.arange(89) * step) % 360) < 0.5
