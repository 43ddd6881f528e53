from dataclasses import replace

import numpy as np
import pytest

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.prepare.consistency.check import GeometryCheck
from ctfix.scan import Frames
from tests.prepare.scenes import BEADS, Rig, prepared

FEW = np.arange(0, 360, 6.0)
SMOOTH = ((1.0, -2.0, 1.0, 40.0, 0.01), (12.0, 9.0, -9.0, 45.0, 0.01))  # no edge is in sight


def upright(rig, data, **keys):
    return prepared(rig, data, axis_column=rig.axis, rings=False, **keys).subject


def test_tilt_is_resampled_away():
    rig = Rig(angles_deg=FEW, shift=3.2, tilt_deg=2)
    found = upright(rig, rig.project(SMOOTH), axis_tilt_deg=2).data[:]
    expected = replace(rig, tilt_deg=0).project(SMOOTH)
    np.testing.assert_allclose(found[:, 4:-4, 4:-4], expected[:, 4:-4, 4:-4], atol=2e-5)


def test_a_curved_detector_becomes_a_wider_flat_one():
    rig = Rig(angles_deg=FEW, shift=3.2, curved=True, to_axis=60, to_detector=70, rows=16)
    flat = upright(rig, rig.project(SMOOTH))
    columns, axis = flat.geometry.columns, flat.geometry.axis_column
    assert columns > rig.columns
    expected = replace(rig, curved=False, columns=columns, shift=axis - (columns - 1) / 2)
    np.testing.assert_allclose(
        flat.data[:][:, 1:-1, 2:-2], expected.project(SMOOTH)[:, 1:-1, 2:-2], atol=1e-4
    )


@pytest.mark.parametrize("binning", [1, 2])
def test_fractional_shifts_of_each_view_are_undone_without_wrapping(binning):
    rig = Rig(angles_deg=FEW)
    moves = np.random.default_rng(0).uniform(-8, 8, (len(FEW), 2))
    warps = np.tile(np.eye(3), (len(FEW), 1, 1))
    warps[:, :2, 2] = moves
    options = {"binning": binning}
    found = upright(rig, rig.project(SMOOTH, moves), scan={"warps": warps}, options=options).data[:]
    expected, edge = upright(rig, rig.project(SMOOTH), options=options).data[:], 12 // binning
    assert np.abs(found - expected)[:, edge:-edge, edge:-edge].max() < 1e-4
    assert np.abs(found - expected).max() < 0.1


def test_mirrored_frames_give_the_same_projections():
    rig = Rig(shift=4.2, tilt_deg=1, raised=5)
    data, level = rig.project(), (rig.rows - 1) / 2
    plain = prepared(rig, data, centre_row=level + 5).subject
    keys = {"flip_rows": True, "flip_columns": True, "centre_row": level - 5}
    mirrored = prepared(rig, data[:, ::-1, ::-1], **keys).subject
    assert mirrored.geometry.axis_column == pytest.approx(plain.geometry.axis_column, abs=0.01)
    assert mirrored.geometry.centre_row == plain.geometry.centre_row
    np.testing.assert_allclose(mirrored.data[:], plain.data[:], atol=2e-3)


@pytest.mark.parametrize("binning", [2, 3])
@pytest.mark.parametrize("flip", [False, True])
def test_binning_keeps_positions_and_values(binning, flip):
    rig = Rig("fan", rows=1, columns=101, shift=2.6)
    data, axis = rig.project(BEADS[1:2]), rig.columns - 1 - rig.axis if flip else rig.axis
    keys = {"flip_columns": flip, "axis_column": axis, "options": {"binning": binning}}
    subject = prepared(rig, data[..., ::-1] if flip else data, **keys).subject
    image, voxel = reconstruct(subject, Backend()).data[:][0], subject.grid.voxel_mm
    x = (np.arange(len(image)) - (len(image) - 1) / 2) * voxel
    image = image * (np.hypot(x - 5, -x[:, None] - 1.5) < 3)
    assert image.sum() * voxel**2 == pytest.approx(0.1 * np.pi * 1.3**2, rel=0.02)
    centre = image.sum(0) @ x / image.sum(), image.sum(1) @ -x / image.sum()
    assert centre == pytest.approx((5, 1.5), abs=0.03)


@pytest.fixture(scope="module")
def raw():
    rig = Rig(shift=2.2, tilt_deg=0.8, raised=3)
    rng = np.random.default_rng(0)
    gains = rng.normal(1, 0.02, (64, 96))
    counts = rng.poisson(2e4 * np.exp(-rig.project()) * gains).astype(np.uint16)
    counts[rng.random(counts.shape) < 1e-3] = 0
    return rig, counts, {"flats": {0: np.full((1, 64, 96), 2e4)}, "centre_row": 34.5}


def test_chosen_slices_equal_those_of_the_whole_and_read_few_rows(raw, monkeypatch):
    rig, counts, keys = raw
    # The geometry check reads a fixed number of pixels, which exceeds so small a scan.
    monkeypatch.setattr("ctfix.prepare.alignment.check_geometry", lambda *_: GeometryCheck())
    whole = prepared(rig, counts, **keys)
    rows_read = np.zeros(counts.shape[:2], bool)

    def read(views, rows):
        rows_read[views, rows] = True
        return counts[views, rows]

    known = {
        "axis_column": whole.settings.keys.axis_column,
        "axis_tilt_deg": whole.settings.keys.axis_tilt_deg,
    }
    options = {"slices": slice(18, 25)}
    part = prepared(rig, Frames(counts.shape, read), options=options, **keys, **known)
    assert (part.first_slice, part.subject.grid.slices) == (18, 7)
    assert rows_read.mean() < 0.8
    found, expected = (reconstruct(each.subject, Backend()).data[:] for each in (part, whole))
    np.testing.assert_allclose(found, expected[18:25], atol=1e-5)


def test_memory_does_not_change_the_result(raw, tmp_path):
    rig, counts, keys = raw
    tight = prepared(rig, counts, backend=Backend(memory_bytes=1, scratch=tmp_path), **keys)
    roomy = prepared(rig, counts, **keys)
    assert tight.measures == roomy.measures
    np.testing.assert_allclose(tight.subject.data[:], roomy.subject.data[:], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "keys", "message"),
    [
        ({"slices": slice(70, 80)}, {}, "slices 0:64"),
        ({"binning": 40}, {}, "too few for --bin 40"),
        ({}, {"voxel_mm": 1e-5}, "limit is 32768"),
    ],
)
def test_impossible_requests_are_refused(raw, options, keys, message):
    with pytest.raises(InputError, match=message):
        prepared(raw[0], raw[1], options=options, **raw[2], **keys)


@pytest.mark.parametrize(
    ("beam", "arc", "is_flagged"),
    [("parallel", 180, False), ("parallel", 150, True), ("fan", 180, True), ("fan", 194, False)],
)
def test_less_than_half_a_turn_plus_the_fan_is_flagged(beam, arc, is_flagged):
    rig = Rig(beam, 350 - np.arange(0, arc, 2.0), rows=1)  # its fan is 13.7 degrees
    findings = prepared(rig, rig.project(), axis_column=rig.axis).findings
    assert any(f"covers {arc}.0 degrees" in finding.text for finding in findings) == is_flagged
