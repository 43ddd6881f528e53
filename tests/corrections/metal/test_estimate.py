"""An estimate holds every decision: it can be saved, and applied to a slab."""

from dataclasses import replace

import numpy as np
import pytest

from ctfix import corrections
from ctfix.compute.backend import Backend
from ctfix.corrections import Request, estimates, metal, truncation
from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.pipeline.steps import run_correction
from tests.corrections.metal.test_correction import BALL, BUSHES, PINS, hollow, plain, scan_of
from tests.operators import spheres

GEOMETRY = spheres.scan("fan", range(0, 360, 3), columns=100, column_mm=0.65, rows=8, row_mm=1.0)


def case(name):
    """A subject and a request. The pins reach slices 1 to 6 at most."""
    part = scan_of(GEOMETRY, {"aluminium": [BALL, *hollow(BUSHES)], "iron": BUSHES}, 240)
    pins = scan_of(GEOMETRY, {"water": [BALL, *hollow(PINS)], "iron": PINS}, 120, 1e7, scale=4)
    return {
        "part": (part, Request(kvp=240)),
        "stack": (Volume.of(np.rint(plain(part) * 1e4 - 30000)), Request(method="linearise")),
        "implants": (pins, Request()),
        "nmar": (pins, Request(method="nmar")),
        "dual-domain": (part, Request(method="dual-domain")),
    }[name]


@pytest.mark.parametrize("name", ["part", "stack", "implants", "nmar", "dual-domain"])
def test_a_reloaded_estimate_gives_the_same_whole_and_the_same_slabs(name, tmp_path):
    subject, request = case(name)
    whole, outcome = run_correction("metal", subject, Backend(), request)
    estimates.save(path := tmp_path / "estimate", metal.estimate(subject, Backend(), request))
    assert outcome.applied
    assert path.stat().st_size < 5000
    loaded = estimates.load(path, metal.Estimate)
    again, same = metal.apply(subject, loaded, Backend())
    assert same == outcome
    assert np.array_equal(plain(again), plain(whole))
    for start, stop in ((0, 1), (3, 8)):
        slab, _ = metal.apply(subject.take_slices(start, stop), loaded, Backend())
        assert slab.grid == whole.grid.take_slices(start, stop)
        tolerance = 1e-3 * np.ptp(plain(whole))
        np.testing.assert_allclose(plain(slab), plain(whole)[start:stop], atol=tolerance)


def test_the_reason_for_doing_nothing_is_saved_and_only_loads_as_what_it_is(tmp_path):
    scan = scan_of(GEOMETRY, {"water": [BALL]}, 120)
    estimate = metal.estimate(scan, Backend(), Request(kvp=120))
    estimates.save(path := tmp_path / "estimate", estimate)
    assert estimates.load(path, metal.Estimate) == estimate
    assert metal.apply(scan, estimate, Backend())[1].findings == (estimate.detected,)
    for file, kind in ((path, truncation.Estimate), (tmp_path / "absent", metal.Estimate)):
        with pytest.raises(InputError, match="not an estimate"):
            estimates.load(file, kind)


def test_an_estimate_is_refused_for_slices_that_it_has_not_seen():
    scan, request = case("nmar")
    slab = scan.take_slices(2, 5)
    estimate = metal.estimate(slab, Backend(), request)
    stack = Volume(plain(slab), slab.grid)
    for other in (scan, scan.take_slices(1, 4), scan.take_slices(4, 7), stack):
        with pytest.raises(InputError, match="Estimate again"):
            metal.apply(other, estimate, Backend())


def test_the_scan_is_reconstructed_once_and_the_result_knows_its_field(monkeypatch):
    scan, request = case("nmar")
    scan, calls = replace(scan, grid=scan.grid.resized(90)), []
    reconstruct = corrections.reconstruct
    monkeypatch.setattr(corrections, "reconstruct", lambda *a: calls.append(a) or reconstruct(*a))
    volume, _ = run_correction("metal", scan, Backend(), request)
    assert len(calls) == 1
    assert volume.grid == scan.grid
    assert np.array_equal(volume.field_mask(np.s_[:]), plain(scan) != 0)
