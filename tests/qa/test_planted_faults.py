"""Each fault is planted in the raw counts of a clean scan, and must change its verdict."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from ctfix.data import Outcome
from ctfix.pipeline.steps import as_volume
from tests.operators import spheres
from tests.pipeline.scans import reconstruct, save

PHOTONS = 30_000
FAN = spheres.scan("fan", range(360), columns=160, rows=3, column_mm=0.5)
INTEGRALS = spheres.exact_projections(FAN)


def examine(folder, integrals=INTEGRALS, geometry=FAN, photons=PHOTONS, ceiling=65535, **keys):
    rng = np.random.default_rng(0)
    counts, flat = (
        np.minimum(rng.poisson(photons * np.exp(-depth)), ceiling).astype(np.uint16)
        for depth in (integrals, np.zeros((100, *integrals.shape[1:])))
    )
    scan = save(folder / "scan.h5", geometry, counts, flat)
    settings = tuple(f"{key}={value}" for key, value in keys.items())
    return reconstruct(scan, folder / "out", formats=("tiff",), settings=settings)


def exceeded(report):
    return {
        name for name, limit in report["limits"].items() if (report["measures"][name] or 0) > limit
    }


def shifted(columns):
    return spheres.exact_projections(
        FAN, [(x + columns / 4, *rest) for x, *rest in spheres.SPHERES]
    )


def with_pins(value):
    pins = [(-6, -3, 0, 1.5, value), (3, -7, 0, 1.5, value)]
    return spheres.exact_projections(FAN, pins)


VIEW = np.arange(FAN.views)[:, None, None]
FAULTS = {
    "noise": {"photons": 300},
    "blur": {"integrals": ndimage.gaussian_filter1d(INTEGRALS, 5, axis=2)},
    "cupping": {"integrals": np.log1p(3 * INTEGRALS) / 3},
    "streaks": {"integrals": INTEGRALS + 2 * np.tanh(with_pins(1) / 2)},
    "rings": {"integrals": INTEGRALS + np.random.default_rng(1).normal(0, 0.01, FAN.columns)},
    "saturation": {"photons": 70_000},
    "starvation": {"integrals": INTEGRALS + with_pins(8)},
    "drift": {"integrals": INTEGRALS + 0.2 * VIEW / FAN.views},
    "movement": {"integrals": np.where(VIEW < 200, INTEGRALS, shifted(4))},
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_changes_the_verdict_and_is_named(name, tmp_path):
    report = examine(tmp_path, **FAULTS[name])
    assert name in exceeded(report)
    assert report["verdict"] != "pass"
    assert any(name in finding["text"].lower() for finding in report["findings"])


@pytest.mark.parametrize(
    "geometry",
    [
        FAN,
        replace(FAN, angles_rad=np.radians(np.linspace(10, -351, 330))),
        spheres.scan("fan", range(210), columns=160, column_mm=0.5),
        spheres.scan("fan", range(360), columns=96, column_mm=0.5, axis_column=17.5),
        spheres.scan("parallel", range(180), columns=160, column_mm=0.25),
        spheres.scan("cone"),
    ],
    ids=["fan", "backwards and over a turn", "short", "offset", "parallel", "cone"],
)
def test_a_clean_scan_passes(geometry, tmp_path):
    report = examine(tmp_path, spheres.exact_projections(geometry), geometry)
    assert (report["verdict"], exceeded(report)) == ("pass", set())


@pytest.mark.parametrize(
    "parts",
    [
        [(0, 0, 0, 15, 0.04), (0, 0, 0, 14.3, -0.04), (2, 1, 0, 6, 0.02)],
        [(0, 0, 0, 14, 0.026), (0, 0, 0, 11, -0.006)],
        [(5, 5, 0, 2.5, 0.1)],
    ],
    ids=["centred tube", "denser shell", "small object"],
)
def test_real_structure_is_no_fault(parts, tmp_path):
    assert examine(tmp_path, spheres.exact_projections(FAN, parts))["verdict"] == "pass"


@pytest.mark.parametrize("half_side_mm", [12, 30], ids=["fits", "truncated"])
def test_flat_walls_that_pass_edge_on_are_no_movement(half_side_mm, tmp_path):
    geometry = spheres.scan("parallel", range(360), columns=160, rows=1, column_mm=0.25)
    angles = geometry.angles_rad[:, None] + 0.3
    across = (np.arange(160) - 79.5) * 0.25 - 3 * np.cos(angles)
    # A rectangle's shadow is a trapezium.
    a, b = half_side_mm * np.abs(np.cos(angles)), half_side_mm / 3 * np.abs(np.sin(angles))
    chords = np.clip(a + b - np.abs(across), 0, 2 * np.minimum(a, b)) / (3 * a * b)
    report = examine(tmp_path, 0.03 * half_side_mm**2 * chords[:, None], geometry)
    assert report["measures"]["movement"] < 0.5


def test_a_correction_that_smooths_does_not_hide_a_very_noisy_scan(tmp_path, monkeypatch):
    def smooth(subject, backend, *_):
        volume = as_volume(subject, backend)
        smoothed = replace(volume, data=ndimage.gaussian_filter(volume.data[:], (0, 2, 2)))
        return smoothed, [Outcome("metal", "smooth", True)]

    monkeypatch.setattr("ctfix.pipeline.steps.correct", smooth)
    report = examine(tmp_path, photons=1000, limit_noise=0.05)
    assert "noise" not in exceeded(report)
    assert any("before correction" in finding["text"] for finding in report["findings"])


def test_a_sample_that_sinks_is_noticed(tmp_path):
    cone = spheres.scan("cone", rows=48)
    sunk = spheres.exact_projections(cone)
    sunk[100:] = ndimage.shift(sunk[100:], (0, 3, 0), order=0, mode="nearest")
    assert examine(tmp_path, sunk, cone)["measures"]["movement"] == pytest.approx(3, abs=0.5)


def test_a_slow_creep_shows_where_the_turn_closes(tmp_path):
    creeping = np.stack(
        [shifted(4 * step / 11)[view] for step, view in enumerate(np.split(np.arange(360), 12))]
    )
    report = examine(tmp_path, creeping.reshape(INTEGRALS.shape))
    assert report["measures"]["movement"] == pytest.approx(4, rel=0.3)


def test_truncation_is_named_when_nobody_asked_to_correct_it(tmp_path):
    narrow = spheres.scan("fan", column_mm=0.5)
    report = examine(tmp_path, spheres.exact_projections(narrow), narrow)
    assert report["verdict"] == "warn"
    assert "--correct truncation" in report["findings"][0]["text"]


def test_an_empty_scan_fails(tmp_path):
    assert examine(tmp_path, 0 * INTEGRALS)["verdict"] == "fail"


def test_a_doubtful_axis_is_flagged(tmp_path):
    sure = examine(tmp_path / "sure", axis_column="auto")
    doubtful = examine(tmp_path / "doubtful", INTEGRALS / 500, axis_column="auto")
    assert sure["verdict"] == "pass"
    assert doubtful["preparation"]["axis_confidence"] < sure["preparation"]["axis_confidence"]
    assert any("axis" in one["text"] for one in doubtful["findings"] if one["level"] == "warn")


def test_a_profile_sets_its_own_limits(tmp_path):
    noise = examine(tmp_path / "default")["measures"]["noise"]
    verdicts = [examine(tmp_path / f"{n}", limit_noise=noise / n)["verdict"] for n in (0.9, 2, 4)]
    assert verdicts == ["pass", "warn", "fail"]
