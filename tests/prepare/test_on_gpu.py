"""Preparation on a GPU, against that on the CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from ctfix.compute import gpu as gpu_memory
from ctfix.compute.arrays import to_device, to_numpy
from ctfix.compute.backend import Backend
from ctfix.pipeline.engines import LARGEST_DIFFERENCE
from ctfix.prepare import detector, passes, pixels, self_test
from ctfix.prepare.kernels import FlatField, SignalLimits
from tests.prepare.scenes import Rig, prepared
from tests.pretended_gpu import pretended_gpu

DEVICES = "cuda", "cpu"


def random_shape(rng):
    return rng.integers(1, 5), rng.choice([1, 2, 3, 17]), rng.choice([2, 3, 16, 131])


@pytest.mark.parametrize("seed", range(12))
def test_counts_become_the_same_line_integrals(gpu, seed):
    rng = np.random.default_rng(seed)
    views, rows, columns = shape = random_shape(rng)
    dark = rng.integers(0, 50, (rows + 3, columns)) / 2
    gains = rng.uniform(500, 1500, (3, rows + 3, columns))
    gains[:, rng.random(dark.shape) < 0.03] = np.nan
    block = rng.poisson(1000 * np.exp(-rng.choice([0, 2, 7], (views, 1, 1))), shape) + dark[2:-1]
    faulty = rng.random(shape) < 0.1
    block[faulty] = rng.choice([0, -9, 900, 4095, np.nan, np.inf, -np.inf], faulty.sum())
    per_view = rng.uniform(0, 2, views), rng.uniform(0.8, 1.2, views).astype(np.float32)
    limits = SignalLimits(1.0, 0.5, [4095.0, np.inf][seed % 3 == 0], across_rows=seed % 2 == 0)
    found, expected = (
        pixels.normalise(
            to_device(block, device),
            FlatField(to_device(dark, device), to_device(gains, device), 2, *per_view),
            limits,
        )
        for device in DEVICES
    )
    assert found[1] == expected[1]
    np.testing.assert_allclose(to_numpy(found[0]), expected[0], atol=1e-5)


@pytest.mark.parametrize("share", [0, 0.05, 0.6, 0.97, 1])
@pytest.mark.parametrize("seed", range(6))
def test_gaps_are_filled_alike(gpu, seed, share):
    rng = np.random.default_rng(seed)
    values = rng.random(random_shape(rng))
    values[rng.random(values.shape) < share] = [np.nan, np.inf][seed % 2]
    found, expected = (to_device(values, device) for device in DEVICES)
    assert pixels.fill_gaps(found, 7.0) == pixels.fill_gaps(expected, 7.0)
    np.testing.assert_allclose(to_numpy(found), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_frames_are_resampled_alike(gpu, seed):
    rng = np.random.default_rng(seed)
    block = rng.random(random_shape(rng))
    spread = np.array([[0.05, 0.05, 3], [0.05, 0.05, 3], [1e-4, 1e-4, 0]])
    matrices = np.eye(3) + spread * rng.normal(size=(len(block), 3, 3))
    x, y = np.linspace(-2, block.shape[2] + 1, 77), np.arange(-1.0, block.shape[1] + 1)
    squeeze = rng.uniform(0.9, 1, len(x))
    found, expected = (
        pixels.resample(to_device(block, device), matrices, x, y, squeeze) for device in DEVICES
    )
    np.testing.assert_allclose(to_numpy(found), expected, atol=1e-4)


def test_the_measures_of_stripes_agree(gpu):
    rng = np.random.default_rng(0)
    block, steady = rng.random((30, 3, 20)), rng.random((3, 20), np.float32)
    groups = rng.integers(0, 30, (4, 6))
    loaded, uneven = to_device(block, "cuda"), np.array_split(rng.permutation(30), 4)
    assert pixels.means(loaded, uneven) == pytest.approx(pixels.means(block, uneven), abs=1e-6)
    expected = pixels.jitters(to_device(block, "cpu"), groups, steady)
    assert pixels.jitters(loaded, groups, steady) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_every_stored_type_arrives_whole(gpu, dtype):
    limits = np.finfo("f2") if "f" in dtype else np.iinfo(dtype)
    values = np.array([[[limits.min, 0, 1, limits.max]]] * 2, dtype)[..., ::-1]
    np.testing.assert_array_equal(to_numpy(to_device(values, "cuda")), values.astype(np.float32))


@pytest.mark.parametrize("is_streamed", [False, True], ids=["on the GPU", "streamed"])
@pytest.mark.parametrize("options", [{}, {"slices": slice(4, 9)}, {"binning": 2}], ids=str)
def test_a_whole_scan_agrees(gpu, options, is_streamed, monkeypatch):
    if is_streamed:
        budget = gpu_memory.budget
        monkeypatch.setattr(gpu_memory, "budget", lambda: (0, budget()[1]))
    monkeypatch.setitem(passes.PIECE_BYTES, "cuda", 1 << 17)
    monkeypatch.setattr(gpu_memory, "PIECE_BYTES", 1 << 15)
    rig, rng = Rig(rows=24, angles_deg=np.arange(0, 360, 5.0), tilt_deg=1), np.random.default_rng(0)
    counts = rng.poisson(2e4 * np.exp(-rig.project()) * rng.normal(1, 0.02, (24, 96)))
    counts[rng.random(counts.shape) < 1e-3] = 0
    warps = np.tile(np.eye(3), (len(counts), 1, 1))
    warps[:, :2, 2] = rng.uniform(-2, 2, (len(counts), 2))
    keys = {"axis_column": rig.axis, "axis_tilt_deg": 1, "flip_rows": True, "rings": True}
    keys |= {"flats": {0: np.full((1, 24, 96), 2e4)}, "scan": {"warps": warps}, "options": options}
    found, expected = (
        prepared(rig, counts.astype(np.uint16), backend=Backend(preparation_device=name), **keys)
        for name in ("cuda", "cpu")
    )
    assert found.measures["repaired_pixels"] > 0
    np.testing.assert_allclose(found.subject.data[:], expected.subject.data[:], atol=1e-4)


def test_the_self_test_passes(gpu):
    assert self_test.difference_from_cpu() < 1e-3


@pytest.mark.parametrize(
    ("step", "spoilt"),
    [
        ("fill_gaps", lambda right, block, blank: block.nan_to_num_(0).numel()),
        ("flip", lambda right, block, axes: block),
        ("resample", lambda right, block, m, x, y, s: right(block, m, x + 0.5, y, s)),
        ("normalise", lambda right, b, f, c: right(b, f._replace(flats=0 * f.flats), c)),
        ("means", lambda right, *arguments: 0 * right(*arguments)),
        ("jitters", lambda right, *arguments: 0 * right(*arguments)),
    ],
)
def test_the_self_test_notices_a_fault_in_each_step(gpu, step, spoilt, monkeypatch):
    module = detector if step == "flip" else pixels
    right = getattr(module, step)

    def spoilt_on_the_gpu(block, *rest):
        return right(block, *rest) if isinstance(block, np.ndarray) else spoilt(right, block, *rest)

    monkeypatch.setattr(module, step, spoilt_on_the_gpu)
    assert not self_test.difference_from_cpu() <= LARGEST_DIFFERENCE


def test_all_uploads_reuse_the_same_freed_memory():
    """PyTorch keeps it for each stream apart."""
    streams = []
    with pretended_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "Stream", object)
        patch.setattr(torch.cuda, "stream", lambda stream: nullcontext(streams.append(stream)))
        for _ in range(2):
            gpu_memory.upload(np.ones((1, 1)))
    assert streams[0] is streams[1]


def test_one_row_of_a_tilted_scan_fits_on_a_small_gpu():
    """It is made from all the rows that it crosses."""
    rig = Rig("parallel", np.arange(0, 180, 2.0), rows=160, columns=1024)
    data = np.ones((len(rig.angles_deg), rig.rows, rig.columns), np.float32)
    keys = {"axis_column": rig.axis, "axis_tilt_deg": 9, "rings": False}
    backend = Backend(preparation_device="cuda")
    with pretended_gpu(total_bytes=data.nbytes // 8):
        found = prepared(rig, data, backend=backend, options={"slices": slice(80, 81)}, **keys)
        np.testing.assert_allclose(found.subject.data[:], 1, atol=1e-5)
