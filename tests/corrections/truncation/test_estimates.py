"""An estimate can be saved, and corrects a slab as it corrects the whole."""

from dataclasses import replace

import numpy as np
import pytest

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.corrections import Request, estimates, truncation
from ctfix.errors import InputError
from tests.corrections.truncation.test_correction import BODY, plain, scan_of
from tests.operators import spheres

BACKEND = Backend()


def lopsided_scan(beam):
    """The sample narrows quickly with height, so that a key slice in the wrong place shows."""
    geometry = spheres.scan(beam, range(0, 360, 4), rows=7, row_mm=4.0, column_mm=0.5)
    return scan_of(geometry, [(1.0, -1.0, -9.0, 19.0, BODY)])


@pytest.mark.parametrize(
    ("beam", "is_stack", "method"),
    [
        ("cone", False, "auto"),
        ("fan", False, "auto"),
        ("cone", False, "extrapolate"),
        ("fan", False, "pidnet"),
        ("fan", True, "auto"),
    ],
)
def test_a_saved_estimate_corrects_a_slab_as_it_does_the_whole(beam, is_stack, method, tmp_path):
    scan = lopsided_scan(beam)
    subject = reconstruct(scan, BACKEND) if is_stack else scan
    estimate = truncation.estimate(subject, BACKEND, Request(method=method))
    whole, outcome = truncation.apply(subject, estimate, BACKEND)
    assert np.abs(plain(whole) - plain(subject))[2:5].max() > BODY

    estimates.save(tmp_path / "estimate", estimate)
    loaded = estimates.load(tmp_path / "estimate", truncation.Estimate)
    slab, slab_outcome = truncation.apply(subject.take_slices(2, 5), loaded, BACKEND)
    assert slab_outcome == outcome
    np.testing.assert_allclose(plain(slab), plain(whole)[2:5], atol=1e-4 * BODY)


def test_an_estimate_is_refused_for_another_detector_or_a_stack():
    scan = lopsided_scan("fan")
    estimate = truncation.estimate(scan, BACKEND, Request(method="extrapolate"))
    with pytest.raises(InputError, match="for 65 columns"):
        truncation.apply(scan_of(scan.geometry.widened(2, 2)), estimate, BACKEND)
    stack = reconstruct(replace(scan, grid=scan.grid.resized(65)), BACKEND)
    with pytest.raises(InputError, match="not for a stack"):
        truncation.apply(stack, estimate, BACKEND)
