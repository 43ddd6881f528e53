"""The adapter and its process, against a model of TIGRE. `test_every_engine` uses the real one."""

import numpy as np
import pytest

from ctfix.algorithms.fdk import fdk
from ctfix.algorithms.self_test import difference_from_cpu
from ctfix.errors import CtfixError
from ctfix.operators.tigre import process
from ctfix.pipeline.engines import LARGEST_DIFFERENCE
from tests.operators.model_of_tigre import tigre
from tests.operators.spheres import on, projector


def reconstruct_constant(value):
    A = on(projector(degrees=[0, 90], columns=9, rows=4), "tigre")
    return fdk(A, np.full(A.geometry.projection_shape, value, np.float32))


@pytest.mark.parametrize(
    ("voxel", "angle", "changes", "pixel"),
    [  # from TIGRE's compiled geometry routines, at commit e7024732
        ((2, 3, 4), 0, {}, (10, 15)),
        ((4, 6, 4), 0, {}, (14, 21)),
        ((4, 6, 4), np.pi / 2, {}, (14.1237, 15)),
        ((2, 3, 8), np.pi / 2, {}, (10, 7)),
        ((2, 3, 4), 0, {"offDetector": (1, 3)}, (9, 12)),
        ((2, 3, 4), 0, {"COR": 1}, (10, 13)),
    ],
)
def test_the_model_places_voxels_as_tigre_does(voxel, angle, changes, pixel):
    sizes = {"nVoxel": (5, 7, 9), "dVoxel": (1, 1, 1), "nDetector": (21, 31), "dDetector": (1, 1)}
    offsets = {"offOrigin": (0, 0, 0), "offDetector": (0, 0), "COR": 0} | changes
    geometry = tigre.geometry(mode="cone", DSO=100, DSD=200, **sizes, **offsets)
    assert tigre.voxel_to_detector(geometry, angle, voxel)[:2] == pytest.approx(pixel, abs=1e-4)


@pytest.mark.usefixtures("import_tigre_from")
def test_the_adapter_agrees_with_the_cpu_engine():
    assert difference_from_cpu("tigre") < LARGEST_DIFFERENCE / 2


@pytest.mark.usefixtures("import_tigre_from")
def test_an_exit_inside_tigre_is_an_error_and_the_next_call_works():
    with pytest.raises(CtfixError, match="illegal memory access"):
        reconstruct_constant(np.nan)
    assert reconstruct_constant(1).max() > 0


@pytest.mark.parametrize(
    ("source", "message"),
    [("", "not the CT toolbox"), ("import time; time.sleep(99)", "status -9")],
)
def test_a_namesake_or_a_hang_is_an_error(
    import_tigre_from, source, message, tmp_path, monkeypatch
):
    (tmp_path / "tigre.py").write_text(source)
    import_tigre_from(tmp_path)
    monkeypatch.setattr(process, "CALL_LIMIT_S", 0.3 if source else 60)
    with pytest.raises(CtfixError, match=message):
        reconstruct_constant(1)
