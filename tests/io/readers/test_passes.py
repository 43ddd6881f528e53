import numpy as np
import pytest

from ctfix.compute.backend import Backend
from ctfix.prepare.passes import read_to_array, read_to_store
from ctfix.scan import Frames
from tests.io.readers.opening import ramp


@pytest.mark.parametrize("fill", [read_to_store, read_to_array])
def test_frames_compressed_by_sinogram_are_unpacked_once_in_little_memory(monkeypatch, fill):
    monkeypatch.setattr("ctfix.compute.backend.LARGEST_BLOCK_BYTES", 100_000)
    data, unpacked = ramp((40, 50, 16)), []

    def read(views, rows):
        unpacked.extend(range(50)[rows])
        return data[views, rows]

    result = fill("", Frames(data.shape, read, chunk_frames=40), slice(3, 48), Backend())
    np.testing.assert_array_equal(result[:], data[:, 3:48])
    assert sorted(unpacked) == list(range(3, 48))
