"""The process in which TIGRE runs, because TIGRE ends its process at any CUDA error."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ctfix.operators.tigre.messages import receive, send

MOST_REPEATS = 10


def serve() -> None:
    """Answer requests until the parent closes the pipe."""
    with os.fdopen(0, "rb") as requests, os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # TIGRE prints its errors to standard output
        import tigre

        if not hasattr(tigre, "Ax"):
            sys.exit("the installed package named tigre is not the CT toolbox")
        from tigre.utilities.gpu import GpuIds

        if not len(GpuIds()):
            sys.exit("TIGRE finds no GPU")
        with contextlib.suppress(EOFError):
            while True:
                send(replies, {}, _call(tigre, GpuIds()[0], *receive(requests)))


def tigre_objects(tigre: Any, fields: dict[str, Any]) -> tuple[Any, np.ndarray]:
    """TIGRE's geometry and angles from `ctfix.operators.tigre.mapping.tigre_fields`."""
    geometry, angles = tigre.geometry(), np.array(fields.pop("angles"), np.float32)
    for name, value in fields.items():
        setattr(geometry, name, np.array(value) if isinstance(value, list) else value)
    geometry.sVoxel = geometry.nVoxel * geometry.dVoxel
    geometry.sDetector = geometry.nDetector * geometry.dDetector
    return geometry, angles


def _call(tigre: Any, gpu: Any, fields: dict[str, Any], array: np.ndarray) -> np.ndarray:
    projecting = fields.pop("projecting")
    geometry, angles = tigre_objects(tigre, fields)
    if projecting:
        return _repeated(lambda: tigre.Ax(array, geometry, angles, "interpolated", gpuids=gpu))
    return tigre.Atb(array, geometry, angles, "FDK", gpuids=gpu)


def _repeated(project: Callable[[], np.ndarray]) -> np.ndarray:
    """The first result that comes twice in a row.

    TIGRE starts to project without waiting for the volume's upload. On a busy GPU, its first views
    are then sometimes wrong.
    """
    previous = project()
    for _ in range(MOST_REPEATS):
        if np.array_equal(result := project(), previous, equal_nan=True):
            return result
        previous = result
    sys.exit("its projections differ from run to run")


if __name__ == "__main__":
    serve()
