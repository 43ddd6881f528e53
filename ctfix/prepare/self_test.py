"""A self-test of whether the GPU prepares a scan as the CPU does."""

from pathlib import Path

import numpy as np

from ctfix.compute.arrays import Device
from ctfix.compute.backend import Backend
from ctfix.prepare.projections import prepare_scan
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import UserSettings
from ctfix.settings.resolve import resolve

VIEWS, ROWS, COLUMNS = 48, 14, 90
COUNTED = ("repaired_pixels", "starvation", "saturation")
_GEOMETRY = {"source_to_axis_mm": 150, "source_to_detector_mm": 250, "pixel_mm": 1, "arc_deg": 360}
_AXIS = {"axis_column": 45.3, "axis_tilt_deg": 0}
# Keys and binning. Between them, these two run every step that uses the GPU.
_CASES = (
    ({"beam": "fan", "flip_columns": True, "beam_hardening": 0.1, "rings": True}, 1),
    ({"beam": "cone", "detector": "curved", "axis_tilt_deg": 1.5, "flip_rows": True}, 2),
)


def difference_from_cpu() -> float:
    """The largest difference in any line integral, or the relative one in a count of pixels."""
    scan, differences = _faulty_scan(), []
    devices: list[Device] = ["cuda", "cpu"]
    for keys, binning in _CASES:
        settings, _ = resolve(scan, UserSettings(None, {**_GEOMETRY, **_AXIS, **keys}))
        on_gpu, on_cpu = (
            prepare_scan(scan, settings, Backend(preparation_device=name), None, binning, [])
            for name in devices
        )
        differences.append(np.abs(on_gpu.subject.data[:] - on_cpu.subject.data[:]).max())
        differences += [abs(on_gpu.measures[name] / on_cpu.measures[name] - 1) for name in COUNTED]
    return float(np.max(differences))


def _faulty_scan() -> Scan:
    """A rod off the axis, seen by a detector that has every fault that is repaired."""
    rng, turn = np.random.default_rng(0), np.linspace(0, 2 * np.pi, VIEWS, endpoint=False)
    miss = np.linspace(-1, 1, COLUMNS) - 0.15 * np.cos(turn)[:, None, None]
    lines = np.maximum(0.3 - miss**2, 0) * np.linspace(3, 4, ROWS)[:, None]
    flats = rng.uniform(2e4, 4e4, (ROWS, COLUMNS)) * rng.uniform(0.95, 1, (2, ROWS, COLUMNS))
    gains = flats[0] + np.linspace(0, 1, VIEWS)[:, None, None] * (flats[1] - flats[0])
    counts = gains * np.exp(-lines + rng.normal(0, 0.002, (VIEWS, ROWS, COLUMNS)))
    counts[:, :, 30] *= 0.85  # a stripe
    counts[:, :, 62] *= rng.uniform(0.85, 1.15, (VIEWS, ROWS))  # an erratic column
    counts *= np.linspace(1, 0.8, ROWS)[:, None] * np.linspace(1, 0.9, COLUMNS)  # shading
    counts[5, 3, 40], counts[9, 8, 50], counts[20, 4:8, 20:24] = 65435, 0, 0  # hot, dead, starved
    counts[30, 9:12, 44:47] = 6e4  # a zinger
    flats[:, 10], flats[:, 2, 70:73], flats[:, 6, 0] = 0, 0, 0

    def frames(values: np.ndarray) -> Frames:
        return Frames.of(np.rint(values + 100).astype(np.uint16))

    return Scan(
        path=Path("the self-test"),
        format="test",
        frames=frames(counts),
        flats={0: frames(flats[:1]), VIEWS - 1: frames(flats[1:])},
        darks=frames(np.zeros((1, ROWS, COLUMNS))),
    )
